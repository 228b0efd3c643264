//! An operator's changes to a record: Resolve and Redact.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;

use super::{record::Record, response};
use crate::{
    ledger::{
        Decision, Draft, Error, Namespaces, Nonce, RecordId, Stop,
        format::stored::{self, Stage},
    },
    policy::{MAX_RESPONSE_BYTES, Namespace},
    proto::{self, State, resolve_request},
};

/// For a takeover in a namespace that has left the policy.
const DEFAULT_HOLD: Duration = Duration::from_secs(30);

pub struct Resolve {
    id: RecordId,
    attempt: u32,
    verdict: Verdict,
    namespace: Option<Arc<Namespace>>,
    /// Replaces the attempt's, which fences that attempt out.
    nonce: Nonce,
}

enum Verdict {
    Happened(stored::Response),
    NoEffect,
    TakeOver,
}

impl Resolve {
    pub fn new(
        namespaces: &Namespaces,
        request: proto::ResolveRequest,
        nonce: Nonce,
    ) -> Result<Self, Error> {
        let id = RecordId::parse(&request.record_id)?;
        let namespace = namespaces.with_id(id.namespace()).cloned();
        let max_bytes =
            namespace.as_ref().map_or(MAX_RESPONSE_BYTES, |found| found.max_response_bytes);
        let verdict = match request.verdict {
            Some(resolve_request::Verdict::Response(response)) => {
                Verdict::Happened(response::pack(response, max_bytes))
            }
            Some(resolve_request::Verdict::NoEffect(true)) => Verdict::NoEffect,
            Some(resolve_request::Verdict::TakeOver(true)) => Verdict::TakeOver,
            _ => {
                return Err(Error::bad(
                    "verdict",
                    "must be a response, or no_effect or take_over set to true",
                ));
            }
        };
        Ok(Self { id, attempt: request.attempt, verdict, namespace, nonce })
    }

    fn check(&self, draft: &mut Draft, record: &Record) -> Result<(), Stop> {
        if record.stage() == Stage::Freed {
            return Err(Error::NoRecord.into());
        }
        let problem = match (record.state(draft)?, record.stored.attempt) {
            (State::Committed, _) => "the record is committed, not abandoned".to_owned(),
            (State::InProgress, _) => "the record is in progress, not abandoned".to_owned(),
            (_, attempt) if attempt == self.attempt => return Ok(()),
            (_, attempt) => format!("the record is at attempt {attempt}, not {}", self.attempt),
        };
        Err(Error::WrongState(problem).into())
    }
}

impl Decision for Resolve {
    type Answer = proto::ResolveResponse;
    const FINISHES: bool = true;

    fn roots(&self) -> Vec<Bytes> {
        vec![self.id.family.prefix()]
    }

    fn weight(&self) -> usize {
        if let Verdict::Happened(response) = &self.verdict { response.length as usize } else { 0 }
    }

    fn decide(&self, draft: &mut Draft) -> Result<Self::Answer, Stop> {
        let namespace = self.namespace.as_deref();
        let hold = namespace.map_or(DEFAULT_HOLD, |found| found.hold);
        let mut record = Record::with_id(draft, self.id)?;
        if !record.is_of_attempt(&self.nonce) {
            self.check(draft, &record)?;
            record.stored.nonce = Bytes::copy_from_slice(&self.nonce);
            match &self.verdict {
                Verdict::Happened(response) => {
                    record.commit(draft, response, namespace.map(|found| found.retention))?;
                }
                Verdict::NoEffect => record.free(draft)?,
                Verdict::TakeOver => {
                    record.begin_attempt(draft, &self.nonce, Bytes::new());
                    record.hold(draft, hold)?;
                }
            }
        }
        let reservation =
            matches!(self.verdict, Verdict::TakeOver).then(|| record.reservation(hold));
        Ok(proto::ResolveResponse { reservation })
    }
}

pub struct Redact(RecordId);

impl Redact {
    pub fn new(request: &proto::RedactRequest) -> Result<Self, Error> {
        RecordId::parse(&request.record_id).map(Self)
    }
}

impl Decision for Redact {
    type Answer = proto::RedactResponse;
    const FINISHES: bool = true;

    fn roots(&self) -> Vec<Bytes> {
        vec![self.0.family.prefix()]
    }

    fn weight(&self) -> usize {
        MAX_RESPONSE_BYTES
    }

    fn decide(&self, draft: &mut Draft) -> Result<Self::Answer, Stop> {
        let mut record = Record::with_id(draft, self.0)?;
        let saved = record.saved_response().ok_or_else(|| match record.stage() {
            Stage::Freed => Error::NoRecord,
            _ => Error::WrongState("the record is not committed".to_owned()),
        })?;
        let digest = saved.response.digest;
        let mut apart = None;
        if let Some(key) = saved.key_apart() {
            apart = draft.fetch(&key)?;
            draft.delete(key);
        }
        let whole = saved.unpack(draft.keyring, apart.as_ref())?;
        let erased = proto::Response { body: Bytes::new(), body_omitted: true, ..whole };
        let erased = stored::Response { digest, ..response::pack(erased, MAX_RESPONSE_BYTES) };

        record.stored.response = Some(response::place(draft, self.0, erased, record.lease));
        record.stored.labels.clear();
        record.save(draft, record.lease);
        Ok(proto::RedactResponse {})
    }
}
