//! A ceiling, as the policy declares it.

use std::collections::BTreeMap;

use super::parts::{read_attribute_name, read_some_routes, read_when};
use crate::policy::decimal::Decimal;
use crate::policy::error::Mistake;
use crate::policy::paths::Paths;
use crate::policy::routes::Routes;
use crate::policy::setting::Setting;
use crate::policy::wording::Wording;

/// The highest value that one attribute of a request may have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ceiling {
    pub name: String,
    pub routes: Routes,
    pub attribute: String,
    pub max: Decimal,
    pub when: BTreeMap<String, String>,
    pub wording: Wording,
}

impl Ceiling {
    pub(in crate::policy) fn read(setting: Setting, paths: &Paths) -> Result<Self, Mistake> {
        let name = setting.name()?;
        let table = setting.table(&[
            "routes",
            "attribute",
            "max",
            "when",
            "status",
            "code",
            "message",
            "type",
        ])?;
        let routes = read_some_routes(table.required("routes")?, paths)?;
        let attribute = read_attribute_name(table.required("attribute")?)?;
        let max = read_decimal(table.required("max")?)?;
        let message = format!("Send {attribute} as a decimal number of at most {max}.");
        let wording = Wording::new(400, "ceiling_exceeded", &message).amended(&table)?;
        Ok(Self { name, routes, attribute, max, when: read_when(&table)?, wording })
    }
}

fn read_decimal(setting: Setting) -> Result<Decimal, Mistake> {
    const EXPECTED: &str = r#"a decimal in quotes, such as "2500.00""#;
    let text = setting.string_as(EXPECTED)?;
    text.parse().map_err(|_| setting.mistake(format!("must be {EXPECTED}, not {text:?}")))
}
