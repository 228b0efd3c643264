//! One record as the store has it, and the changes that several calls make to it.

use std::{mem, time::Duration};

use bytes::Bytes;

use super::{identity, response};
use crate::{
    ledger::{
        Draft, Error, Keyring, Nonce, RecordId, Saved, Stop, TOMBSTONE_LIFE, Token,
        draft::UNWRITTEN,
        format::{
            codec::DAMAGED,
            keys::{Address, Family, hash},
            stored::{self, Comparison, Stage},
        },
        millis, proto_duration, proto_time,
        quotas::give_back_created,
    },
    policy::Namespace,
    proto::{self, AbandonCause, State},
    store::{Entry, LeaseId, Revision},
};

/// The most endpoints that share one key. Tombstones are cleared to stay within it.
pub const MAX_ENDPOINTS: usize = 64;
/// Only a run of ever shorter Extends makes a record need more than one hold.
const MAX_HOLDS: usize = 8;

pub struct Record {
    pub address: Address,
    /// `None` while only the draft has this version of the record.
    pub revision: Option<Revision>,
    pub lease: Option<LeaseId>,
    pub stored: stored::Record,
}

impl Record {
    pub fn decode(keyring: &Keyring, entry: &Entry) -> Result<Self, Error> {
        let mut stored: stored::Record = keyring.decode(entry)?;
        // Protobuf reads much that is no record as an empty one.
        let is_whole = stored.nonce.len() == size_of::<Nonce>()
            && Stage::try_from(stored.stage).is_ok()
            && Comparison::try_from(stored.fingerprint.comparison).is_ok()
            && (stored.stage() == Stage::Committed) == stored.response.is_some();
        if !is_whole {
            return Err(DAMAGED);
        }
        if stored.fence == 0 && stored.stage() == Stage::Begun {
            stored.fence = entry.revision;
        }
        let address = Address::of_key(&entry.key)?;
        let revision = Some(entry.revision).filter(|revision| *revision != UNWRITTEN);
        Ok(Self { address, revision, lease: entry.lease, stored })
    }

    pub fn at(draft: &mut Draft, address: Address) -> Result<Option<Self>, Error> {
        draft.get(&address.key()).map(|entry| Self::decode(draft.keyring, &entry)).transpose()
    }

    /// All the records of one key, tombstones too.
    pub fn family(draft: &mut Draft, family: Family) -> Result<Vec<Self>, Stop> {
        let entries = draft.list(family.prefix(), 2 * MAX_ENDPOINTS)?;
        entries.iter().map(|entry| Ok(Self::decode(draft.keyring, entry)?)).collect()
    }

    /// The record with this id, which may be a tombstone.
    pub fn with_id(draft: &mut Draft, id: RecordId) -> Result<Self, Stop> {
        let mut family = Self::family(draft, id.family)?.into_iter();
        let record = family.find(|record| record.stored.serial == id.serial);
        Ok(record.ok_or(Error::NoRecord)?.pinned(draft))
    }

    /// Makes the step depend on this record still being there.
    pub fn pinned(self, draft: &mut Draft) -> Self {
        if let Some(revision) = self.revision {
            draft.pin(self.address.key(), revision);
        }
        self
    }

    pub fn id(&self) -> RecordId {
        RecordId { family: self.address.family, serial: self.stored.serial }
    }

    pub fn key_id(&self, namespace: Option<&Namespace>) -> String {
        identity::key_id(namespace, self.address.family, &self.stored)
    }

    pub fn stage(&self) -> Stage {
        self.stored.stage()
    }

    pub fn is_of_attempt(&self, nonce: &Nonce) -> bool {
        self.stored.nonce == nonce[..]
    }

    pub fn hold_leases(&self) -> Vec<LeaseId> {
        self.stored.holds.iter().map(|hold| LeaseId(hold.lease)).collect()
    }

    pub fn state(&self, draft: &mut Draft) -> Result<State, Stop> {
        let is_held = match self.stage() {
            Stage::Begun if self.revision.is_none() && self.stored.abandoned_tick.is_none() => true,
            _ => draft.any_marker(&self.hold_leases())?,
        };
        Ok(self.state_if(is_held))
    }

    pub fn position_of_held(draft: &mut Draft, records: &[Self]) -> Result<Option<usize>, Stop> {
        for (position, record) in records.iter().enumerate() {
            if record.state(draft)? == State::InProgress {
                return Ok(Some(position));
            }
        }
        Ok(None)
    }

    pub fn state_if(&self, is_held: bool) -> State {
        match self.stage() {
            Stage::Committed => State::Committed,
            Stage::Begun if is_held => State::InProgress,
            _ => State::Abandoned,
        }
    }

    pub fn abandon_cause(&self, state: State) -> AbandonCause {
        match (state, self.stage()) {
            (State::Abandoned, Stage::Released) => AbandonCause::Released,
            (State::Abandoned, _) => AbandonCause::HoldLapsed,
            _ => AbandonCause::Unspecified,
        }
    }

    /// Becomes the next attempt. [`Self::hold`] then saves it.
    pub fn begin_attempt(&mut self, draft: &Draft, nonce: &Nonce, attempt_id: Bytes) {
        let stored = &mut self.stored;
        stored.set_stage(Stage::Begun);
        stored.attempt = stored.attempt.saturating_add(1);
        stored.attempt_time = (stored.attempt > 1).then_some(draft.moment.now);
        stored.nonce = Bytes::copy_from_slice(nonce);
        stored.attempt_id = attempt_id;
        stored.fence = UNWRITTEN;
        stored.holds.clear();
        stored.hold_expire_time = 0;
        stored.release_reason.clear();
    }

    /// Saves the record, held for at least `length` from now and no less than it was.
    pub fn hold(&mut self, draft: &mut Draft, length: Duration) -> Result<(), Stop> {
        let holds = &mut self.stored.holds;
        let mut length = millis(length);
        if let Some(shortest) = holds.get(MAX_HOLDS - 1) {
            length = length.max(shortest.millis);
        }
        // With no shared clock, an earlier hold is known to end first only if it was no longer.
        holds.retain(|hold| hold.millis > length);
        let lease = draft.hold(Duration::from_millis(length))?;
        holds.push(stored::HoldLease { lease: lease.0, millis: length });
        draft.surroundings.expect_commit(self.address, Duration::from_millis(length));

        let end = draft.moment.now.saturating_add(length);
        self.stored.hold_expire_time = self.stored.hold_expire_time.max(end);
        self.stored.abandoned_tick = None;
        self.save(draft, None);
        Ok(())
    }

    /// `retention` is today's, where the namespace is still in the policy.
    pub fn commit(
        &mut self,
        draft: &mut Draft,
        response: &stored::Response,
        retention: Option<Duration>,
    ) -> Result<(), Stop> {
        let retention_millis = retention.map_or(self.stored.retention_millis, millis);
        let lease = Some(draft.retention(Duration::from_millis(retention_millis))?);
        self.stored = stored::Record {
            stage: Stage::Committed.into(),
            commit_time: draft.moment.now,
            retention_millis,
            response: Some(response::place(draft, self.id(), response.clone(), lease)),
            fence: 0,
            attempt_id: Bytes::new(),
            holds: Vec::new(),
            hold_expire_time: 0,
            checkpoint: None,
            abandoned_retention_millis: 0,
            abandoned_tick: None,
            release_reason: String::new(),
            ..mem::take(&mut self.stored)
        };
        self.save(draft, lease);
        Ok(())
    }

    pub fn abandon(&mut self, draft: &mut Draft, reason: &str) {
        reason.clone_into(&mut self.stored.release_reason);
        draft.surroundings.expect_no_commit(self.address);
        self.stored.set_stage(Stage::Released);
        self.stored.holds.clear();
        self.stored.hold_expire_time = self.stored.hold_expire_time.min(draft.moment.now);
        self.save(draft, None);
    }

    /// Keeps an attempt whose hold has lapsed from coming back. The record stays abandoned.
    pub fn fence_out(mut self, draft: &mut Draft) {
        if self.stage() == Stage::Begun {
            self.stored.nonce = hash::<16>([&self.stored.nonce]).to_vec().into();
            self.stored.attempt_id.clear();
            self.save(draft, None);
        }
    }

    /// Frees the key of work that had no effect, and so gives its claims back.
    pub fn free(&mut self, draft: &mut Draft) -> Result<(), Stop> {
        self.give_back_claims(draft)?;
        self.bury(draft)
    }

    /// Replaces the record with a tombstone, so that a delayed write cannot bring it back.
    pub fn bury(&mut self, draft: &mut Draft) -> Result<(), Stop> {
        let lease = draft.retention(TOMBSTONE_LIFE)?;
        let stored::Record { serial, nonce, .. } = mem::take(&mut self.stored);
        self.stored =
            stored::Record { stage: Stage::Freed.into(), serial, nonce, ..Default::default() };
        self.save(draft, Some(lease));
        Ok(())
    }

    pub fn give_back_claims(&mut self, draft: &mut Draft) -> Result<(), Stop> {
        give_back_created(draft, &mem::take(&mut self.stored.claims), self.stored.serial)
    }

    pub fn save(&self, draft: &mut Draft, lease: Option<LeaseId>) {
        draft.put(self.address.key(), &self.stored, lease);
    }

    pub fn saved_response(&self) -> Option<Saved> {
        Some(Saved { id: self.id(), response: self.stored.response.clone()? })
    }

    /// For a call that only applies to a committed record.
    pub fn committed_response(&self) -> Result<Saved, Error> {
        self.saved_response().ok_or_else(|| match self.stage() {
            Stage::Freed => Error::NoRecord,
            _ => Error::WrongState("the record is not committed".to_owned()),
        })
    }

    /// Its fence is [`UNWRITTEN`] until the engine knows the revision.
    pub fn reservation(&self, namespace: Option<&Namespace>, hold: Duration) -> proto::Reservation {
        let nonce = self.stored.nonce[..].try_into().expect("checked when decoded");
        let recorded_retention = Duration::from_millis(self.stored.retention_millis);
        proto::Reservation {
            token: Token { address: self.address, nonce }.text(),
            attempt: self.stored.attempt,
            fence: self.stored.fence,
            hold: Some(proto_duration(hold)),
            checkpoint: self.stored.checkpoint.clone(),
            claims: self.claims(),
            record_id: self.id().text(),
            key_id: self.key_id(namespace),
            fingerprint: identity::fingerprint(namespace, self.address.family, &self.stored),
            retention: Some(proto_duration(
                namespace.map_or(recorded_retention, |namespace| namespace.retention),
            )),
        }
    }

    pub fn abandoned_retention_millis(&self, namespace: Option<&Namespace>) -> u64 {
        let todays = namespace.map(|namespace| millis(namespace.abandoned_retention));
        todays.unwrap_or(self.stored.abandoned_retention_millis)
    }

    /// The record as callers see it, without its response.
    pub fn describe(&self, namespace: Option<&Namespace>, state: State) -> proto::Record {
        let stored = &self.stored;
        let is_committed = state == State::Committed;
        let expire_time = if is_committed {
            stored.commit_time.saturating_add(stored.retention_millis)
        } else {
            stored.hold_expire_time.saturating_add(self.abandoned_retention_millis(namespace))
        };
        proto::Record {
            id: self.id().text(),
            state: state.into(),
            key: Some(proto::Key {
                namespace: namespace.map(|namespace| namespace.name.clone()).unwrap_or_default(),
                scope: String::new(),
                value: stored.key.clone(),
                method: stored.method.clone(),
                path: stored.path.clone(),
            }),
            attempt: stored.attempt,
            labels: stored.labels.clone(),
            response: None,
            checkpoint: stored.checkpoint.clone(),
            claims: self.claims(),
            create_time: Some(proto_time(stored.create_time)),
            commit_time: is_committed.then(|| proto_time(stored.commit_time)),
            expire_time: Some(proto_time(expire_time)),
            trace_id: hex::encode(stored.trace.get(..16).unwrap_or_default()),
            attempt_time: Some(proto_time(stored.attempt_time.unwrap_or(stored.create_time))),
            hold_expire_time: (!is_committed).then(|| proto_time(stored.hold_expire_time)),
            key_id: self.key_id(namespace),
            fingerprint: identity::fingerprint(namespace, self.address.family, stored),
            abandon_cause: self.abandon_cause(state).into(),
            release_reason: stored.release_reason.clone(),
        }
    }

    fn claims(&self) -> Vec<proto::Claim> {
        self.stored.claims.iter().map(|held| held.claim.clone()).collect()
    }
}
