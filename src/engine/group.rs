//! Calls that share a root: decided in order against one draft, and written as one step.

use std::mem;

use bytes::Bytes;
use tokio::time::Instant;

use super::{call::Call, turns::Contest};
use crate::{
    ledger::{Draft, Error, Keyring, Millis, Moment, Snapshot, Stop, Surroundings},
    store::{MAX_STEP_WIDTH, Step},
};

/// A group takes in no new calls, so its snapshot is newer than all of them, and a trickle of
/// wrong guesses cannot keep it failing.
#[derive(Default)]
pub struct Group {
    pub calls: Vec<Call>,
    pub roots: Vec<Bytes>,
    pub snapshot: Snapshot,
    pub contest: Contest,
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
        let Conditions { instant, now, keyring, nearly_full, exhausted } = *conditions;
        let mut draft = Draft::new(&self.roots, &self.snapshot, keyring, surroundings);
        let (mut must_read, mut has_work) = (false, false);

        let mut calls =
            mem::take(&mut self.calls).into_iter().filter(|call| !call.is_moot(instant));
        while let Some(mut call) = calls.next() {
            draft.begin(Moment {
                now,
                arrived: call.arrived,
                nearly_full,
                in_doubt: call.in_doubt,
            });
            let mut result = call.decision.decide(&mut draft);
            if exhausted && !draft.staged().writes.is_empty() {
                result = Err(Stop::NoLease);
            }
            if !matches!(result, Ok(()) | Err(Stop::Again)) {
                draft.drop_staged_writes();
            }
            call.writes = result.is_ok() && !draft.staged().writes.is_empty();

            match result {
                Ok(()) if draft.is_confirmed() && !call.writes => call.decision.answer(None),
                Err(Stop::NoLease) if draft.is_confirmed() && exhausted => {
                    call.decision.fail(Error::LedgerFull);
                }
                Err(Stop::Roots(more)) => {
                    call.roots.extend(more);
                    leavers.push(call);
                }
                _ if !space.fits(&draft, self.calls.is_empty()) => {
                    let rest = [call].into_iter().chain(calls);
                    if self.calls.is_empty() {
                        self.calls.extend(rest);
                        return None;
                    }
                    leavers.extend(rest);
                    break;
                }
                _ => {
                    // Without a lease it reads first, since a replay would need none.
                    let lacks = matches!(result, Err(Stop::Unread | Stop::NoLease));
                    must_read |= lacks && !draft.is_confirmed();
                    has_work |= !lacks;
                    draft.keep();
                    self.calls.push(call);
                }
            }
        }

        let mut step = draft.into_step();
        if must_read {
            step.writes.clear();
        }
        (must_read || has_work).then_some(step)
    }
}

/// What is left of a batch.
#[derive(Clone, Copy)]
pub struct Space {
    pub bytes: usize,
    /// The first call of a batch goes whatever its size.
    pub is_empty: bool,
}

impl Space {
    fn fits(self, draft: &Draft, is_first_of_group: bool) -> bool {
        let (kept, staged) = (draft.kept(), draft.staged());
        // One write is left for ending a turn.
        let is_narrow = kept.guards.len() + staged.guards.len() <= MAX_STEP_WIDTH
            && kept.reads.len() + staged.reads.len() <= MAX_STEP_WIDTH
            && kept.writes.len() + staged.writes.len() < MAX_STEP_WIDTH;
        (self.is_empty && is_first_of_group)
            || (is_narrow && kept.bytes() + staged.bytes() <= self.bytes)
    }
}
