//! Finds a namespace's policy, by its name or by the id in a token.

use std::sync::Arc;

use foldhash::HashMap;

use super::check;
use crate::{
    ledger::{Error, NamespaceId},
    policy::{Namespace, Policy},
};

pub struct Namespaces(HashMap<NamespaceId, Arc<Namespace>>);

impl Namespaces {
    pub fn new(policy: &Policy) -> Self {
        Self(
            policy
                .namespaces()
                .map(|found| (NamespaceId::of(&found.name), found.clone()))
                .collect(),
        )
    }

    pub fn named(&self, name: &str) -> Result<(NamespaceId, &Arc<Namespace>), Error> {
        check::text("namespace", name)?;
        let id = NamespaceId::of(name);
        let unknown = || Error::UnknownNamespace(NamespaceId::full_name(name).to_owned());
        Ok((id, self.with_id(id).ok_or_else(unknown)?))
    }

    /// `None` once the namespace has left the policy. Work that began in it can still finish.
    pub fn with_id(&self, id: NamespaceId) -> Option<&Arc<Namespace>> {
        self.0.get(&id)
    }
}
