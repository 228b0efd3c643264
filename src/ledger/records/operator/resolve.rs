//! Resolve, which ends the doubt about an abandoned record.

use std::{mem, sync::Arc, time::Duration};

use bytes::Bytes;

use crate::{
    ledger::{
        Decision, Draft, Error, Namespaces, Nonce, RecordId, Stop,
        format::stored::{self, Stage},
        limits::without_estimates,
        records::{record::Record, response},
        request::Endpoint,
    },
    policy::{MAX_RESPONSE_BYTES, Namespace},
    proto::{self, State, resolve_request},
};

/// The hold of a takeover in a namespace that has left the policy.
const DEFAULT_HOLD: Duration = Duration::from_secs(30);

pub struct Resolve {
    id: RecordId,
    attempt: u32,
    verdict: Verdict,
    namespace: Option<Arc<Namespace>>,
    /// It replaces the abandoned attempt's nonce, so that attempt's token stops working.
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

    /// A change of policy can make this record share its key with another, which may be held.
    fn check_no_holder(&self, draft: &mut Draft, record: &Record) -> Result<(), Stop> {
        let Some(namespace) = &self.namespace else { return Ok(()) };
        let (endpoint, _) = Endpoint::of(namespace, &record.stored.method, &record.stored.path);
        let mut sharing = Record::family(draft, self.id.family)?;
        sharing.retain(|other| endpoint.shares_key_with(namespace, &other.stored));
        let Some(held) = Record::position_of_held(draft, &sharing)? else { return Ok(()) };
        let problem = format!("the record {} holds the same key", sharing[held].id().text());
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
                    self.check_no_holder(draft, &record)?;
                    let charges = without_estimates(mem::take(&mut record.stored.charges));
                    record.begin_attempt(draft, &self.nonce, Bytes::new());
                    record.hold(draft, hold)?;
                    record.stored.charges = charges;
                    record.save(draft, None);
                }
            }
        }
        let reservation =
            matches!(self.verdict, Verdict::TakeOver).then(|| record.reservation(namespace, hold));
        Ok(proto::ResolveResponse { reservation })
    }
}
