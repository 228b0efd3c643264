//! Finds a namespace's policy, by its name or by the id in a token.

use std::sync::Arc;

use foldhash::HashMap;

use super::check;
use crate::{
    ledger::{Error, NamespaceId},
    policy::{Namespace, Policy},
};

pub struct Namespaces {
    by_id: HashMap<NamespaceId, Arc<Namespace>>,
    /// In order of name.
    ids: Vec<NamespaceId>,
}

impl Namespaces {
    pub fn new(policy: &Policy) -> Self {
        let ids: Vec<_> = policy.namespaces().map(|found| NamespaceId::of(&found.name)).collect();
        Self { by_id: ids.iter().copied().zip(policy.namespaces().cloned()).collect(), ids }
    }

    /// Every namespace's id and name, in order of name.
    pub fn names(&self) -> impl Iterator<Item = (NamespaceId, &str)> {
        self.ids.iter().map(|id| (*id, self.by_id[id].name.as_str()))
    }

    pub fn named(&self, name: &str) -> Result<(NamespaceId, &Arc<Namespace>), Error> {
        check::text("namespace", name)?;
        let id = NamespaceId::of(name);
        let unknown = || Error::UnknownNamespace(NamespaceId::full_name(name).to_owned());
        Ok((id, self.with_id(id).ok_or_else(unknown)?))
    }

    /// Returns `None` if the namespace has left the policy. Work that began in it can still finish.
    pub fn with_id(&self, id: NamespaceId) -> Option<&Arc<Namespace>> {
        self.by_id.get(&id)
    }
}
