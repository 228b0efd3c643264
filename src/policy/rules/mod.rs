//! The three kinds of rule: limits, quotas and ceilings.

mod calendar;
mod ceiling;
mod limit;
mod parts;
mod plans;
mod quota;

use std::collections::BTreeMap;

pub use self::{
    calendar::{Calendar, Period},
    ceiling::Ceiling,
    limit::{Algorithm, Counts, Limit},
    parts::{MAX_ATTRIBUTE_BYTES, MAX_ATTRIBUTES, MAX_COUNT, SCOPE},
    quota::Quota,
};
use super::{error::Mistake, setting::Table};

/// Refusals, usage and overrides name a rule without saying its kind, so no two may share a name.
pub(super) fn check_names_differ(namespace: &Table) -> Result<(), Mistake> {
    let mut rules = Vec::new();
    for kind in ["limit", "quota", "ceiling"] {
        rules.extend(namespace.entries(kind)?.into_iter().map(|rule| (kind, rule)));
    }
    rules.sort_by_key(|(_, rule)| rule.key_offset);
    let mut kinds = BTreeMap::new();
    for (kind, rule) in rules {
        if let Some(earlier) = kinds.insert(rule.key, kind) {
            return Err(rule.key_mistake(format!(
                "{:?} already names a {earlier}; limits, quotas and ceilings need different names",
                rule.key
            )));
        }
    }
    Ok(())
}
