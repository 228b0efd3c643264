//! A quota, as the policy declares it.

use std::collections::BTreeMap;

use super::parts::{MAX_COUNT, read_per};
use super::plans::Plans;
use crate::policy::error::Mistake;
use crate::policy::setting::Setting;
use crate::policy::wording::Wording;

/// The most resources that may be claimed at once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Quota {
    pub name: String,
    pub max: u64,
    pub plans: Option<Plans>,
    /// The sorted names of the attributes that it counts by. With none, all claims share one count.
    pub per: Vec<String>,
    pub wording: Wording,
}

impl Quota {
    /// The maximum of the caller's plan. A missing or unknown plan gets `max`.
    pub fn max_for(&self, attributes: &BTreeMap<String, String>) -> u64 {
        self.plans.as_ref().and_then(|plans| plans.max_for(attributes)).unwrap_or(self.max)
    }

    pub(in crate::policy) fn keeps_counts_of(&self, old: &Self) -> bool {
        (&self.name, &self.per) == (&old.name, &old.per)
    }

    pub(in crate::policy) fn read(setting: Setting) -> Result<Self, Mistake> {
        let name = setting.name()?;
        let table =
            setting.table(&["max", "max_for", "per", "status", "code", "message", "type"])?;
        // The message states no maximum, because an override can change the maximum.
        let message = format!("The {name} quota is used up; free some of it, or ask for more.");
        Ok(Self {
            name,
            max: table.required("max")?.integer(0..=MAX_COUNT)?,
            plans: table.optional("max_for", Plans::read)?,
            per: table.optional("per", |value| read_per(value, None))?.unwrap_or_default(),
            wording: Wording::new(400, "quota_exceeded", &message).amended(&table)?,
        })
    }
}
