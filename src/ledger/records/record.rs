//! One record as the store has it, and the changes that several calls make to it.

use std::{mem, time::Duration};

use bytes::Bytes;

use super::response;
use crate::{
    ledger::{
        Draft, Error, Keyring, Nonce, RecordId, Saved, Stop, TOMBSTONE_LIFE,
        draft::UNWRITTEN,
        format::{
            codec::DAMAGED,
            keys::{Address, Family, hash},
            stored::{self, Comparison, Stage},
        },
        hold,
        limits::{TrueCosts, keep_places},
        millis,
        quotas::give_back_created,
    },
    policy::Namespace,
    proto::State,
    store::{Entry, LeaseId, Revision},
};

/// The most endpoints that one key can be used on. A new record may replace a tombstone to fit.
pub const MAX_ENDPOINTS: usize = 64;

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
        // Protobuf decodes many damaged values without an error, as records with missing fields.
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

    pub fn stage(&self) -> Stage {
        self.stored.stage()
    }

    pub fn is_of_attempt(&self, nonce: &Nonce) -> bool {
        self.stored.nonce == nonce[..]
    }

    pub fn hold_leases(&self) -> Vec<LeaseId> {
        hold::leases(&self.stored.holds)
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

    /// Becomes the next attempt, which has no hold and no charges yet.
    pub fn begin_attempt(&mut self, draft: &Draft, nonce: &Nonce, attempt_id: Bytes) {
        let stored = &mut self.stored;
        stored.set_stage(Stage::Begun);
        stored.attempt = stored.attempt.saturating_add(1);
        stored.attempt_time = (stored.attempt > 1).then_some(draft.moment.now);
        stored.nonce = Bytes::copy_from_slice(nonce);
        stored.attempt_id = attempt_id;
        stored.fence = UNWRITTEN;
        stored.holds.clear();
        stored.charges.clear();
        stored.hold_expire_time = 0;
        stored.release_reason.clear();
    }

    /// Holds the record and its places for at least `length` from now. The hold never gets shorter.
    /// The record must then be saved. If this fails, the record is unchanged.
    pub fn hold(&mut self, draft: &mut Draft, length: Duration) -> Result<(), Stop> {
        let stored = &mut self.stored;
        let holds = hold::extended(draft, &stored.holds, length)?;
        stored.charges = keep_places(draft, &stored.charges, &stored.holds, &holds)?;
        stored.holds = holds;

        let length = hold::latest_length(&stored.holds).unwrap_or(length);
        draft.surroundings.expect_commit(self.address, length);
        let end = draft.moment.now.saturating_add(millis(length));
        stored.hold_expire_time = stored.hold_expire_time.max(end);
        stored.abandoned_tick = None;
        Ok(())
    }

    /// Settles the latest attempt, which must end in the same step.
    pub fn settle(&self, draft: &mut Draft, costs: &TrueCosts) -> Result<(), Stop> {
        costs.settle(draft, &self.stored.charges, &self.stored.holds)
    }

    /// `retention` is today's. It is `None` if the namespace has left the policy, and the record
    /// is then kept for the retention that it was made with.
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
            charges: Vec::new(),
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

    pub fn abandoned_retention_millis(&self, namespace: Option<&Namespace>) -> u64 {
        let todays = namespace.map(|namespace| millis(namespace.abandoned_retention));
        todays.unwrap_or(self.stored.abandoned_retention_millis)
    }
}
