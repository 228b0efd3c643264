//! `max_for`, which chooses a rule's maximum by the caller's plan.

use std::collections::BTreeMap;

use super::parts::{MAX_ATTRIBUTE_BYTES, MAX_COUNT, read_attribute_key};
use crate::policy::error::Mistake;
use crate::policy::setting::Setting;

/// A maximum for each value of one attribute.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plans {
    pub attribute: String,
    pub maxima: BTreeMap<String, u64>,
}

impl Plans {
    /// Returns `None` if the attribute is missing, or names no plan.
    pub(super) fn max_for(&self, attributes: &BTreeMap<String, String>) -> Option<u64> {
        self.maxima.get(attributes.get(&self.attribute)?).copied()
    }

    pub(super) fn read(setting: Setting) -> Result<Self, Mistake> {
        const EXPECTED: &str = "must name one attribute, as in { plan = { pro = 100 } }";
        let [attribute] = setting.entries()?[..] else { return Err(setting.mistake(EXPECTED)) };
        let plans = attribute.entries().map_err(|_| setting.mistake(EXPECTED))?;
        let read_plan = |plan: Setting| {
            if !(1..=MAX_ATTRIBUTE_BYTES).contains(&plan.key.len()) {
                let cause = format!("a plan's name must be 1 to {MAX_ATTRIBUTE_BYTES} bytes");
                return Err(plan.key_mistake(cause));
            }
            Ok((plan.key.to_owned(), plan.integer(0..=MAX_COUNT)?))
        };
        Ok(Self {
            attribute: read_attribute_key(attribute, "max_for")?,
            maxima: plans.into_iter().map(read_plan).collect::<Result<_, _>>()?,
        })
    }
}
