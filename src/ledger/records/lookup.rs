//! Reading records: Get, and the filters of ListRecords.

use std::sync::Arc;

use bytes::Bytes;

use super::record::Record;
use crate::{
    ledger::{
        Decision, Draft, Error, Keyring, Namespaces, RecordId, Saved, Stop,
        format::{
            keys::{self, Family},
            stored::Stage,
        },
        request::{Endpoint, check},
    },
    policy::{KeyPer, Namespace},
    proto::{self, State, get_request},
    store::Entry,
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
        // Of two that an alias has joined, Reserve too prefers the committed one.
        records.sort_by_key(|record| record.stage() != Stage::Committed);
        let position = |is_wanted: &dyn Fn(&Record) -> bool| records.iter().position(is_wanted);
        let index = match (&self.wanted, &self.namespace) {
            (Wanted::Id(id), _) => position(&|record| record.stored.serial == id.serial),
            (Wanted::Endpoint(endpoint), Some(namespace)) => {
                position(&|record| endpoint.matches(namespace, &record.stored))
                    .or_else(|| position(&|_| namespace.key.per == KeyPer::Scope))
            }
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

pub struct RecordsListing {
    namespace: Arc<Namespace>,
    pub prefix: Bytes,
    /// A key without a scope, which no prefix can select.
    key: Option<String>,
    state: Option<State>,
}

/// A listed record whose state may depend on markers.
pub struct Listed(Record);

impl Listed {
    pub fn markers(&self) -> impl Iterator<Item = Bytes> + use<> {
        self.0.hold_leases().into_iter().map(keys::marker)
    }
}

impl RecordsListing {
    pub fn new(
        namespaces: &Namespaces,
        request: &proto::ListRecordsRequest,
    ) -> Result<Self, Error> {
        let (id, namespace) = namespaces.named(&request.namespace)?;
        check::text("scope", &request.scope)?;
        let state =
            State::try_from(request.state).map_err(|_| Error::bad("state", "is not a State"))?;
        let (prefix, key) = match (request.scope.as_str(), request.key.as_str()) {
            ("", "") => (id.records(), None),
            ("", key) => (id.records(), Some(key.to_owned())),
            (scope, "") => (id.records_of_scope(scope), None),
            (scope, key) => (Family::of(id, scope, key).prefix(), None),
        };
        let state = Some(state).filter(|state| *state != State::Unspecified);
        Ok(Self { namespace: namespace.clone(), prefix, key, state })
    }

    /// Whether some records under the prefix are passed over.
    pub fn filters(&self) -> bool {
        self.key.is_some() || self.state.is_some()
    }

    pub fn read(&self, keyring: &Keyring, entry: &Entry) -> Result<Listed, Error> {
        Record::decode(keyring, entry).map(Listed)
    }

    /// `None` if the filters pass it over.
    pub fn describe(&self, Listed(record): &Listed, is_held: bool) -> Option<proto::Record> {
        let state = record.state_if(is_held);
        let is_wanted = record.stage() != Stage::Freed
            && self.key.as_ref().is_none_or(|key| *key == record.stored.key)
            && self.state.is_none_or(|wanted| wanted == state);
        is_wanted.then(|| record.describe(Some(&self.namespace), state))
    }
}
