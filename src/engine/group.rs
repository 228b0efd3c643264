//! Calls that share a root: decided in order against one draft, and written as one step.
//!
//! The ledger's guarantees rest on three rules that [`Group::plan`] keeps.
//!
//! 1. A call is answered without a write only from a snapshot that was read after the call
//!    arrived. A group takes in no new calls, so its snapshot is newer than all of them.
//! 2. Any other answer waits for a step whose guards cover all that the call relied on.
//! 3. A call's writes are in the step whole, or not at all.

use std::mem;

use bytes::Bytes;
use tokio::time::Instant;

use super::{call::Call, turns::Contest};
use crate::{
    ledger::{Draft, Error, Keyring, Millis, Moment, Snapshot, Stop, Surroundings, most_read},
    memory::{Budget, Room},
    store::{MAX_STEP_WIDTH, Step},
};

#[derive(Default)]
pub struct Group {
    pub calls: Vec<Call>,
    pub roots: Vec<Bytes>,
    pub contest: Contest,
    snapshot: Snapshot,
    snapshot_room: Option<Room>,
}

/// What holds for all the groups of one batch.
pub struct Conditions<'a> {
    pub instant: Instant,
    pub now: Millis,
    pub keyring: &'a Keyring,
    pub nearly_full: bool,
    /// The store refuses writes.
    pub exhausted: bool,
}

/// Where one call stands once it has been decided against the draft.
enum Standing {
    /// The call writes nothing, and all that it read came from the snapshot.
    Settled,
    /// The call must write, and the store is out of space.
    StoreFull,
    /// The call also touches these roots, so it must queue again for them.
    NeedsRoots(Vec<Bytes>),
    /// The call stays in the group.
    Needs(Need),
}

/// What a call needs next, with the most pressing need last. A group serves the most pressing need
/// among its calls.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    /// A lease that has been asked for. The step has nothing to do for this call.
    Lease,
    /// The step, to apply its writes or to confirm its guesses.
    Step,
    /// A read, before it can be decided at all.
    Read,
}

impl Group {
    /// Decides the calls, and answers those that the snapshot alone settles.
    ///
    /// Returns the step that the rest need, or `None` if they must wait for a lease or for a batch
    /// with more `space`. Calls that leave the group are added to `leavers`.
    pub fn plan(
        &mut self,
        conditions: &Conditions,
        surroundings: &mut dyn Surroundings,
        space: Space,
        leavers: &mut Vec<Call>,
    ) -> Option<Step> {
        let mut draft = Draft::new(&self.roots, &self.snapshot, conditions.keyring, surroundings);
        let mut group_need = Need::Lease;

        let calls = mem::take(&mut self.calls).into_iter();
        let mut calls = calls.filter(|call| !call.is_moot(conditions.instant));
        while let Some(mut call) = calls.next() {
            match decide(&mut call, &mut draft, conditions) {
                // Rule 1.
                Standing::Settled => call.decision.answer(None),
                Standing::StoreFull => call.decision.fail(Error::LedgerFull),
                Standing::NeedsRoots(more) => {
                    call.roots.extend(more);
                    leavers.push(call);
                }
                // Rule 2: the call's guards and writes join the step together.
                Standing::Needs(need) if space.fits(&draft, self.calls.is_empty()) => {
                    group_need = group_need.max(need);
                    draft.keep();
                    self.calls.push(call);
                }
                // Not even the first call fits, so the whole group waits for the next batch.
                Standing::Needs(_) if self.calls.is_empty() => {
                    self.calls.extend([call].into_iter().chain(calls));
                    return None;
                }
                // The step is full. The remaining calls leave the group, so that they are not
                // answered when the step is written.
                Standing::Needs(_) => {
                    leavers.extend([call].into_iter().chain(calls));
                    break;
                }
            }
        }

        let mut step = draft.into_step();
        match group_need {
            Need::Lease => return None,
            Need::Step => {}
            // A step that is written returns no reads, so the writes are dropped. All the calls are
            // decided again after the read.
            Need::Read => step.writes.clear(),
        }
        Some(step)
    }

    /// Keeps what a step read, for the next plan.
    pub fn remember(&mut self, snapshot: Snapshot, budget: &Budget) {
        let entries = snapshot.values().flatten();
        let bytes = entries.map(|entry| entry.key.len() + entry.value.len()).sum();
        (self.snapshot, self.snapshot_room) = (snapshot, Some(budget.count(bytes)));
    }

    /// Drops the snapshot. This is always safe, because the next plan guesses or reads again.
    pub fn forget(&mut self) {
        (self.snapshot, self.snapshot_room) = Default::default();
    }
}

/// Leaves the call's guards, reads and writes staged in the draft.
fn decide(call: &mut Call, draft: &mut Draft, conditions: &Conditions) -> Standing {
    let Conditions { now, nearly_full, exhausted, .. } = *conditions;
    draft.begin(Moment { now, arrived: call.arrived, nearly_full, in_doubt: call.in_doubt });
    let mut result = call.decision.decide(draft);
    // A store that is out of space grants no lease either, so the two cases go the same way.
    if exhausted && !draft.staged().writes.is_empty() {
        result = Err(Stop::NoLease);
    }
    // Rule 3: a call that stopped half way leaves no write behind.
    if !matches!(result, Ok(()) | Err(Stop::Again)) {
        draft.drop_staged_writes();
    }
    call.writes = result.is_ok() && !draft.staged().writes.is_empty();

    let is_confirmed = draft.is_confirmed();
    match result {
        Ok(()) if is_confirmed && !call.writes => Standing::Settled,
        Ok(()) | Err(Stop::Again) => Standing::Needs(Need::Step),
        Err(Stop::Roots(more)) => Standing::NeedsRoots(more),
        Err(Stop::Unread) => Standing::Needs(Need::Read),
        // The call wants a lease only because of a guess. A read may find a replay, which needs no
        // lease.
        Err(Stop::NoLease) if !is_confirmed => Standing::Needs(Need::Read),
        Err(Stop::NoLease) if exhausted => Standing::StoreFull,
        Err(Stop::NoLease) => Standing::Needs(Need::Lease),
        Err(Stop::Failed(_)) => unreachable!("a call keeps its error as its answer"),
    }
}

/// The space that is left in a batch.
#[derive(Clone, Copy)]
pub struct Space {
    /// The bytes left in the request.
    pub bytes: usize,
    /// The bytes left in the reply, if every read finds the largest values that it can.
    pub read_bytes: usize,
    /// The batch has no step yet. Its first call is sent whatever its size.
    pub is_empty: bool,
}

impl Space {
    pub fn take(&mut self, step: &Step) {
        self.bytes = self.bytes.saturating_sub(step.bytes());
        self.read_bytes = self.read_bytes.saturating_sub(most_read(&step.reads));
        self.is_empty = false;
    }

    /// Too little is left for an ordinary Reserve.
    pub fn is_used_up(self) -> bool {
        !self.is_empty && (self.bytes < 1 << 10 || self.read_bytes < 256 << 10)
    }

    fn fits(self, draft: &Draft, is_first_of_group: bool) -> bool {
        let (kept, staged) = (draft.kept(), draft.staged());
        // Room for one write is kept, for ending a turn.
        let is_narrow = kept.guards.len() + staged.guards.len() <= MAX_STEP_WIDTH
            && kept.reads.len() + staged.reads.len() <= MAX_STEP_WIDTH
            && kept.writes.len() + staged.writes.len() < MAX_STEP_WIDTH;
        (self.is_empty && is_first_of_group)
            || (is_narrow
                && kept.bytes() + staged.bytes() <= self.bytes
                && most_read(&kept.reads) + most_read(&staged.reads) <= self.read_bytes)
    }
}
