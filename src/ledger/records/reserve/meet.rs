//! What a Reserve's key calls for, given the records that the key already has.
//!
//! These are rows 6 to 9 of the table in `docs/reference/api.md`.

use std::time::Duration;

use bytes::Bytes;

use super::{
    call::{Reserved, Try},
    checked::Keyed,
};
use crate::{
    ledger::{
        Draft, Stop,
        format::stored::Stage,
        limits::NewTicket,
        records::record::{MAX_ENDPOINTS, Record},
        refusal::Refusal,
    },
    proto::{Outcome, State},
    store::Guard,
};

/// What the key and the payload alone call for, before limits and quotas have their say.
pub(super) enum Course<'a> {
    Refuse(Outcome, Refusal<'a>),
    Replay,
    Exempt(&'a NewTicket),
    /// Makes a record. If the key has no room for another, this tombstone is deleted.
    Create(&'a Keyed, Option<Bytes>),
    /// Becomes the next attempt of the record. The list has the other abandoned records of the
    /// same request, which a new alias has put on the same endpoint.
    TakeOver(&'a Keyed, Box<Record>, Vec<Record>),
}

impl Try {
    pub(super) fn meet<'a>(
        &'a self,
        draft: &mut Draft,
        keyed: &'a Keyed,
        family: Vec<Record>,
        reserved: &mut Reserved,
    ) -> Result<Course<'a>, Stop> {
        let namespace = &*self.reserve.namespace;
        let errors = &namespace.errors;
        let address = keyed.family.address(&keyed.endpoint.method, &keyed.endpoint.path);
        let is_crowded = family.len() >= MAX_ENDPOINTS;
        let (tombstones, records): (Vec<_>, Vec<_>) =
            family.into_iter().partition(|record| record.stage() == Stage::Freed);

        let is_full = records.len() >= MAX_ENDPOINTS;
        let (mut sharing, mut elsewhere): (Vec<_>, Vec<_>) =
            records.into_iter().partition(|record| {
                record.address == address
                    || keyed.endpoint.shares_key_with(namespace, &record.stored)
            });
        // A change of policy can make several records share a key. The one that is most like the
        // request speaks for them all, and of equals a committed one does.
        sharing.sort_by_cached_key(|record| {
            let differs = self.differences(keyed, record);
            (differs.contains(&"endpoint"), differs.len(), record.stage() != Stage::Committed)
        });
        sharing.reverse();
        let Some(record) = sharing.pop().or_else(|| elsewhere.pop().filter(|_| is_full)) else {
            if !self.may_acquire {
                wait_for_earlier_calls(draft, keyed)?;
            }
            let reuses_one = tombstones.iter().any(|tombstone| tombstone.address == address);
            let cleared = tombstones.first().filter(|_| is_crowded && !reuses_one);
            let create = Course::Create(keyed, cleared.map(|tombstone| tombstone.address.key()));
            let course = if self.may_acquire { create } else { self.in_progress() };
            return Ok(self.under_ceilings(course));
        };

        let differs = self.differences(keyed, &record);
        let (mut state, mut record) = (record.state(draft)?, record);
        // While any of those records is held, the key has a holder, and must not get a second.
        if differs.is_empty()
            && state == State::Abandoned
            && let Some(held) = Record::position_of_held(draft, &sharing)?
        {
            (state, record) = (State::InProgress, sharing.swap_remove(held));
        }
        let record = record.pinned(draft);
        reserved.answer.record = Some(record.describe(Some(namespace), state));
        reserved.first_trace = record.stored.trace.clone();
        Ok(match (state, record.saved_response()) {
            _ if !differs.is_empty() => Course::Refuse(
                Outcome::Conflict,
                Refusal { differs, ..Refusal::new(&errors.conflict) },
            ),
            (_, Some(saved)) if saved.response.body_omitted => {
                Course::Refuse(Outcome::NotReplayable, Refusal::new(&errors.not_replayable))
            }
            (_, Some(saved)) => {
                reserved.saved = Some(saved);
                Course::Replay
            }
            (State::InProgress, None) => {
                reserved.held = Some((record.address.key(), record.revision));
                self.in_progress()
            }
            _ if !keyed.resume => {
                Course::Refuse(Outcome::Unresolved, Refusal::new(&errors.unresolved))
            }
            _ if !self.may_acquire => self.in_progress(),
            _ => {
                sharing.retain(|other| self.differences(keyed, other).is_empty());
                Course::TakeOver(keyed, Box::new(record), sharing)
            }
        })
    }

    pub(super) fn differences(&self, keyed: &Keyed, record: &Record) -> Vec<&'static str> {
        let mut differs = keyed.fingerprint.differences(&record.stored.fingerprint);
        if !keyed.endpoint.matches(&self.reserve.namespace, &record.stored) {
            differs.insert(0, "endpoint");
        }
        differs
    }

    pub(super) fn under_ceilings<'a>(&'a self, course: Course<'a>) -> Course<'a> {
        let refusal = self.reserve.ceiling_refusal();
        refusal.map_or(course, |refusal| Course::Refuse(Outcome::Invalid, refusal))
    }

    fn in_progress(&self) -> Course<'_> {
        let refusal = Refusal::new(&self.reserve.namespace.errors.in_progress);
        Course::Refuse(
            Outcome::InProgress,
            Refusal { retry_after: Some(Duration::from_secs(1)), ..refusal },
        )
    }
}

/// Stops while an earlier call in this draft has looked at the same key and has no answer yet.
///
/// The first Reserve of a key in a batch may be waiting for a lease or a read. A later Reserve must
/// not overtake it, because only the first one's record can show that the two conflict.
fn wait_for_earlier_calls(draft: &Draft, keyed: &Keyed) -> Result<(), Stop> {
    let (family, kept) = (keyed.family.prefix(), draft.kept());
    let is_on_family =
        |guard: &Guard| matches!(guard, Guard::NothingNewer { prefix, .. } if *prefix == family);
    if !kept.guards.iter().any(is_on_family) {
        return Ok(());
    }
    // Their writes must go first. If they have none, there is nothing to do until a lease comes.
    Err(if kept.writes.is_empty() { Stop::NoLease } else { Stop::Again })
}
