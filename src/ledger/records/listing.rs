//! The filters of ListRecords.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;

use super::record::Record;
use crate::{
    ledger::{
        Error, Keyring, Millis, Namespaces,
        format::{
            keys::{self, Family},
            stored::Stage,
        },
        request::check::{self, Attributes},
    },
    policy::{Namespace, Routes},
    proto::{self, AbandonCause, State},
    store::Entry,
};

pub struct RecordsListing {
    namespace: Arc<Namespace>,
    pub prefix: Bytes,
    filter: Filter,
}

/// What a record under the prefix must be like. Each field's default lets every record pass.
#[derive(Default, PartialEq)]
struct Filter {
    /// A key that was given without a scope, so that no prefix can select it.
    key: Option<String>,
    state: State,
    created: Option<Range<Millis>>,
    labels: Attributes,
    endpoint: Option<Routes>,
    abandon_cause: AbandonCause,
    release_reason: String,
}

/// A listed record whose state is not known until its markers have been read.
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
        check::labels(&request.labels)?;
        check::text("release_reason", &request.release_reason)?;
        check::path("endpoint", &request.endpoint)?;
        let (prefix, key) = match (request.scope.as_str(), request.key.as_str()) {
            ("", "") => (id.records(), None),
            ("", key) => (id.records(), Some(key.to_owned())),
            (scope, "") => (id.records_of_scope(scope), None),
            (scope, key) => (Family::of(id, scope, key).prefix(), None),
        };
        let endpoint = (!request.endpoint.is_empty())
            .then(|| Routes::parse(&request.endpoint, &namespace.paths))
            .transpose()
            .map_err(|why| Error::bad("endpoint", format!("is not a route: {why}")))?;
        let filter = Filter {
            key,
            state: (request.state.try_into()).map_err(|_| Error::bad("state", "is not a State"))?,
            created: created(request)?,
            labels: request.labels.clone(),
            endpoint,
            abandon_cause: (request.abandon_cause.try_into())
                .map_err(|_| Error::bad("abandon_cause", "is not an AbandonCause"))?,
            release_reason: request.release_reason.clone(),
        };
        Ok(Self { namespace: namespace.clone(), prefix, filter })
    }

    /// Whether some records under the prefix are passed over.
    pub fn filters(&self) -> bool {
        self.filter != Filter::default()
    }

    pub fn read(&self, keyring: &Keyring, entry: &Entry) -> Result<Listed, Error> {
        Record::decode(keyring, entry).map(Listed)
    }

    /// Returns `None` for a record that the filters pass over.
    pub fn describe(&self, Listed(record): &Listed, is_held: bool) -> Option<proto::Record> {
        let (filter, stored, state) = (&self.filter, &record.stored, record.state_if(is_held));
        let target = || self.namespace.paths.exact_target(&stored.method, &stored.path);
        let is_wanted = record.stage() != Stage::Freed
            && filter.key.as_ref().is_none_or(|key| *key == stored.key)
            && [State::Unspecified, state].contains(&filter.state)
            && filter.created.as_ref().is_none_or(|span| span.contains(&stored.create_time))
            && filter.labels.iter().all(|(name, value)| stored.labels.get(name) == Some(value))
            && filter.endpoint.as_ref().is_none_or(|route| route.surely_match(&target()))
            && [AbandonCause::Unspecified, record.abandon_cause(state)]
                .contains(&filter.abandon_cause)
            && stored.release_reason.contains(&filter.release_reason);
        is_wanted.then(|| record.describe(Some(&self.namespace), state))
    }
}

fn created(request: &proto::ListRecordsRequest) -> Result<Option<Range<Millis>>, Error> {
    let in_millis = |field, time: prost_types::Timestamp| {
        check::timestamp(field, &time)?;
        Ok::<_, Error>(time.seconds as Millis * 1000 + time.nanos as Millis / 1_000_000)
    };
    let since = request.since.map(|time| in_millis("since", time)).transpose()?;
    let until = request.until.map(|time| in_millis("until", time)).transpose()?;
    let span = since.unwrap_or(0)..until.unwrap_or(Millis::MAX);
    if span.start > span.end {
        return Err(Error::bad("until", "is earlier than since"));
    }
    Ok(since.or(until).map(|_| span))
}
