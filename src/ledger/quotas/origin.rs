//! The note in a counter that says which quota its claims were taken under.

use crate::{
    ledger::format::{keys::hash, stored::Origin},
    policy::Namespace,
};

impl Origin {
    /// The names in `per` must be sorted.
    pub fn new<'a>(
        namespace: &str,
        quota: &str,
        per: impl IntoIterator<Item = &'a String>,
    ) -> Self {
        Self { namespace: digest([namespace]), quota: quota.to_owned(), per: digest(per) }
    }

    pub fn is_in(&self, namespace: &str) -> bool {
        self.namespace == digest([namespace])
    }

    /// Whether calls in this namespace can still reach the claims.
    pub fn is_quota_of(&self, namespace: &Namespace) -> bool {
        let mut named = namespace.quotas.iter().filter(|quota| quota.name == self.quota);
        named.any(|quota| digest(&quota.per) == self.per)
    }
}

fn digest(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> u64 {
    u64::from_be_bytes(hash(parts))
}
