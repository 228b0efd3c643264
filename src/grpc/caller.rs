//! One caller, and what it may do.

use std::sync::Arc;

use crate::ledger::NamespaceId;

#[derive(Debug)]
pub struct Caller {
    pub(super) name: String,
    /// `None` allows every namespace.
    pub(super) namespaces: Option<Vec<NamespaceId>>,
    pub(super) admin: bool,
}

impl Caller {
    /// Where there is no clients file, whoever is let in may do everything.
    pub(super) fn unrestricted(name: &str) -> Arc<Self> {
        Arc::new(Self { name: name.to_owned(), namespaces: None, admin: true })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn may_use(&self, namespace: NamespaceId) -> bool {
        self.namespaces.as_ref().is_none_or(|allowed| allowed.contains(&namespace))
    }

    pub fn is_admin(&self) -> bool {
        self.admin
    }
}
