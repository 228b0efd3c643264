//! Get, which reads one record.

use std::sync::Arc;

use bytes::Bytes;

use super::record::Record;
use crate::{
    ledger::{
        Decision, Draft, Error, Namespaces, RecordId, Saved, Stop,
        format::{keys::Family, stored::Stage},
        request::{Endpoint, check},
    },
    policy::Namespace,
    proto::{self, get_request},
};

pub struct Get {
    namespace: Option<Arc<Namespace>>,
    family: Family,
    wanted: Wanted,
}

enum Wanted {
    Id(RecordId),
    Endpoint(Endpoint),
    TheOnlyOne,
}

impl Get {
    pub fn new(namespaces: &Namespaces, request: proto::GetRequest) -> Result<Self, Error> {
        match request.record.ok_or_else(|| Error::bad("key", "or record_id is required"))? {
            get_request::Record::RecordId(id) => {
                let id = RecordId::parse(&id)?;
                let namespace = namespaces.with_id(id.namespace()).cloned();
                Ok(Self { namespace, family: id.family, wanted: Wanted::Id(id) })
            }
            get_request::Record::Key(key) => {
                let key = check::key(Some(key))?;
                let (id, namespace) = namespaces.named(&key.namespace)?;
                if key.value.is_empty() {
                    return Err(check::missing("key.value"));
                }
                let wanted = match (key.method.as_str(), key.path.as_str()) {
                    ("", "") => Wanted::TheOnlyOne,
                    (method, path) => Wanted::Endpoint(Endpoint::of(namespace, method, path).0),
                };
                let family = Family::of(id, &key.scope, &key.value);
                Ok(Self { namespace: Some(namespace.clone()), family, wanted })
            }
        }
    }

    fn choose(&self, mut records: Vec<Record>) -> Result<Record, Error> {
        // An alias can put two records on one endpoint. Like Reserve, prefer the committed one.
        records.sort_by_key(|record| record.stage() != Stage::Committed);
        let position = |is_wanted: &dyn Fn(&Record) -> bool| records.iter().position(is_wanted);
        let index = match (&self.wanted, &self.namespace) {
            (Wanted::Id(id), _) => position(&|record| record.stored.serial == id.serial),
            (Wanted::Endpoint(endpoint), Some(namespace)) => position(&|record| {
                endpoint.matches(namespace, &record.stored)
            })
            .or_else(|| position(&|record| endpoint.shares_key_with(namespace, &record.stored))),
            _ if records.len() <= 1 => position(&|_| true),
            _ => {
                let event = position(&|record| record.address == self.family.address("", ""));
                let problem = "is required, with key.method: the key was used on several endpoints";
                Some(event.ok_or_else(|| Error::bad("key.path", problem))?)
            }
        };
        Ok(records.swap_remove(index.ok_or(Error::NoRecord)?))
    }
}

impl Decision for Get {
    type Answer = (proto::Record, Option<Saved>);

    fn roots(&self) -> Vec<Bytes> {
        vec![self.family.prefix()]
    }

    fn decide(&self, draft: &mut Draft) -> Result<Self::Answer, Stop> {
        let mut records = Record::family(draft, self.family)?;
        records.retain(|record| record.stage() != Stage::Freed);
        let record = self.choose(records)?.pinned(draft);
        let state = record.state(draft)?;
        Ok((record.describe(self.namespace.as_deref(), state), record.saved_response()))
    }
}
