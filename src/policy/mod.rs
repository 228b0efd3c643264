//! The policy file, parsed once into checked types.

mod aliases;
mod decimal;
mod error;
mod exemptions;
mod ignored;
mod key;
mod namespace;
mod paths;
mod routes;
mod rules;
mod setting;
mod spelling;
#[cfg(test)]
mod tests;
mod wording;

use std::collections::BTreeMap;
use std::sync::Arc;

use toml::de::DeTable;

pub use decimal::Decimal;
use error::Mistake;
pub use error::PolicyError;
pub use ignored::Ignored;
pub use key::{KeyPer, KeyUnit};
pub use namespace::{FingerprintMode, HOLD_RANGE, MAX_RESPONSE_BYTES, MAX_WAIT, Namespace};
pub use paths::{Paths, Target};
pub use routes::Routes;
pub use rules::{
    Algorithm, Calendar, Ceiling, Counts, Limit, MAX_ATTRIBUTE_BYTES, MAX_ATTRIBUTES, MAX_COUNT,
    Period, Quota, SCOPE,
};
pub use setting::MAX_NAME_BYTES;
use setting::Table;
pub use wording::{ErrorFormat, Errors, Wording};

/// Every namespace that the service serves.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    namespaces: BTreeMap<String, Arc<Namespace>>,
}

impl Default for Policy {
    /// The one namespace "default", with every setting at its default.
    fn default() -> Self {
        Self::of([Namespace::named("default")])
    }
}

impl Policy {
    /// Checks the text of a policy file.
    pub fn parse(text: &str) -> Result<Self, PolicyError> {
        // An editor does not count a byte-order mark as a column.
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        Self::read(text).map_err(|mistake| mistake.located_in(text))
    }

    /// The namespaces, in order of name.
    pub fn namespaces(&self) -> impl Iterator<Item = &Arc<Namespace>> {
        self.namespaces.values()
    }

    pub fn namespace(&self, name: &str) -> Option<&Arc<Namespace>> {
        self.namespaces.get(name)
    }

    /// The rules, each as "namespace.rule", whose counts start from zero when this policy
    /// replaces `old`.
    pub fn rules_restarted_since(&self, old: &Policy) -> Vec<String> {
        let mut restarted = Vec::new();
        for namespace in self.namespaces() {
            let (old_limits, old_quotas) = match old.namespace(&namespace.name) {
                Some(old) => (&old.limits[..], &old.quotas[..]),
                None => Default::default(),
            };
            let limits = (namespace.limits.iter())
                .filter(|limit| !old_limits.iter().any(|old| limit.keeps_counts_of(old)))
                .map(|limit| &limit.name);
            let quotas = (namespace.quotas.iter())
                .filter(|quota| !old_quotas.iter().any(|old| quota.keeps_counts_of(old)))
                .map(|quota| &quota.name);
            restarted.extend(limits.chain(quotas).map(|rule| format!("{}.{rule}", namespace.name)));
        }
        restarted
    }

    fn read(text: &str) -> Result<Self, Mistake> {
        let document = DeTable::parse(text)?;
        let declared = Table::root(document.get_ref(), &["namespace"])?.entries("namespace")?;
        if declared.is_empty() {
            let cause = "the policy has no namespace: declare one, such as [namespace.default]";
            return Err(Mistake::new(0, cause));
        }
        Ok(Self::of(declared.iter().map(Namespace::read).collect::<Result<Vec<_>, _>>()?))
    }

    fn of(namespaces: impl IntoIterator<Item = Namespace>) -> Self {
        let by_name = |namespace: Namespace| (namespace.name.clone(), Arc::new(namespace));
        Self { namespaces: namespaces.into_iter().map(by_name).collect() }
    }
}
