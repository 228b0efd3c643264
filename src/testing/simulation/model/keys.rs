//! Guarantees 1 to 4, one key at a time.
//!
//! Fences put a key's attempts in order, so no search for an order is needed. A call may take
//! effect at any time after it was sent, but an acknowledged call took effect before it ended.

use std::collections::BTreeMap;

use super::{Findings, Promise::*};
use crate::{
    ledger::{Error, Millis},
    testing::simulation::{
        history::{Attempt, Call, History, Name, Reply, Request, Verdict},
        scenario::{HOLD, RETENTION},
    },
};

const LOST: Reply = Reply::Failed(Error::ReservationLost);
const ABSENT: Reply = Reply::Failed(Error::NoRecord);

struct Key<'a> {
    history: &'a History,
    calls: Vec<&'a Call>,
}

pub fn check(history: &History, findings: &mut Findings) {
    let mut keys = BTreeMap::<_, Vec<_>>::new();
    for call in &history.calls {
        call.key().into_iter().for_each(|key| keys.entry(key).or_default().push(call));
    }
    for calls in keys.into_values() {
        let key = Key { history, calls };
        for (grant, attempt) in key.grants() {
            key.attempts_are_distinct_and_ordered(grant, attempt, findings);
            key.only_the_latest_attempt_acts(grant, attempt, findings);
            key.a_record_goes_only_for_a_reason(grant, attempt, findings);
            key.others_are_told_the_truth(grant, attempt, findings);
        }
        for call in &key.calls {
            key.a_hold_lasts(call, findings);
            key.a_result_stands(call, findings);
        }
    }
}

impl Key<'_> {
    fn attempts_are_distinct_and_ordered(&self, grant: &Call, ours: Attempt, to: &mut Findings) {
        let may_be_granted = ours.number == 1 || grant.ask().is_none_or(|ask| ask.resume);
        to.require(may_be_granted, NoSilentRerun, "it did not resume", &[grant]);
        for (other, theirs) in self.grants().filter(|(other, _)| !std::ptr::eq(*other, grant)) {
            let both = &[grant, other];
            let same_record = ours.record == theirs.record;
            if same_record && ours.number == theirs.number {
                let has_id = grant.ask().is_some_and(|ask| ask.attempt_id.is_some());
                let is_resend = has_id && grant.request == other.request;
                to.require(is_resend && ours == theirs, OneHolder, "granted twice", both);
                continue;
            }
            to.require(ours.token != theirs.token, Fencing, "two attempts share a token", both);
            let is_later = grant.precedes(other) || (same_record && ours.number < theirs.number);
            let grows = ours.fence < theirs.fence || (!is_later && ours.fence > theirs.fence);
            to.require(grows, Fencing, "the fence did not grow", both);
        }
    }

    fn only_the_latest_attempt_acts(&self, grant: &Call, ours: Attempt, to: &mut Findings) {
        for call in self.calls.iter().filter(|call| call.reply == Reply::Done) {
            let Some(by) = call.by() else { continue };
            let is_stale = by.fence < ours.fence && grant.precedes(call);
            to.require(!is_stale, Fencing, "it had been taken over", &[grant, call]);

            if by == ours && !is_release(call) {
                let mut releases = self.sent_by(ours).filter(|it| is_release(it));
                let released = releases.any(|it| it.reply == Reply::Done && it.precedes(call));
                to.require(!released, Fencing, "it had released", &[call]);
            }
            if let Request::Extend { checkpoint: saved, .. } = call.request
                && let Reply::Acquired { checkpoint: inherited, .. } = grant.reply
                && by.record == ours.record
                && by.number < ours.number
            {
                to.require(saved <= inherited, NoSilentRerun, "checkpoint lost", &[call, grant]);
            }
        }
    }

    fn a_hold_lasts(&self, promise: &Call, to: &mut Findings) {
        let Some((ours, until)) = held_until(promise) else { return };
        let asked = match promise.request {
            Request::Reserve(ask) => ask.hold,
            Request::Resolve { .. } => HOLD,
            _ => 0,
        };
        to.require(until >= promise.sent + asked, OneHolder, "less than asked", &[promise]);
        for call in self.calls.iter().filter(|call| call.ended < until) {
            let shows_it_gone = match call.reply {
                Reply::Acquired { attempt, .. } => attempt.fence > ours.fence,
                Reply::Unresolved { .. } => promise.precedes(call),
                ABSENT => shows_absent(call, ours.record) && promise.precedes(call),
                Reply::Done => resolves(call, ours),
                LOST => call.by() == Some(ours) && promise.precedes(call),
                _ => false,
            };
            let gave_up = |it: &Call| (is_release(it) || is_commit(it)) && it.sent <= call.ended;
            let holds = !shows_it_gone
                || self.sent_by(ours).any(gave_up)
                || self.history.dropped_a_lease(promise.sent, call.ended);
            to.require(holds, OneHolder, "the hold ended early", &[promise, call]);
        }
    }

    fn a_result_stands(&self, proof: &Call, to: &mut Findings) {
        let Some((record, response)) = proof.result() else { return };
        let is_garbled = matches!(proof.reply, Reply::Replayed { response: None, .. });
        let agrees = |other: Option<u32>| response.zip(other).is_none_or(|(a, b)| a == b);
        let commits = self.calls.iter().filter(|call| call.may_have_applied_by(proof));
        let commits = commits.filter_map(|call| Some((call, call.commits()?)));
        let commits = commits.filter(|(_, it)| it.record == record && agrees(Some(it.response)));
        let last_number = commits.clone().map(|(_, it)| it.number).max();
        let Some((commit, _)) = commits.min_by_key(|(it, _)| it.sent).filter(|_| !is_garbled)
        else {
            return to.require(false, OneResult, "nobody committed that", &[proof]);
        };
        let is_forget = |call: &Call| matches!(call.request, Request::Forget { .. });
        for call in &self.calls {
            let may_be_gone = || {
                !proof.precedes(call)
                    || call.ended >= commit.sent + RETENTION
                    || self.history.dropped_a_lease(commit.sent, call.ended)
                    || self.operations_by(call, record).any(is_forget)
            };
            let stands = match (call.result(), &call.reply) {
                (Some((same, other)), _) if same == record => agrees(other),
                (_, Reply::Acquired { attempt, .. }) if attempt.record == record => {
                    Some(attempt.number) <= last_number && !proof.precedes(call)
                }
                (_, Reply::Conflict { record: met }) => *met == record || may_be_gone(),
                (_, Reply::RateLimited | Reply::Failed(Error::WrongState(_))) => true,
                (_, &ABSENT) if !shows_absent(call, record) => true,
                (_, reply) if call.by().is_some() => {
                    // Only the response tells which attempt committed.
                    (response.is_none() || call.by() != commit.by())
                        || !matches!(*reply, Reply::Done | LOST)
                        || may_be_gone()
                }
                _ => call.is_unanswered() || may_be_gone(),
            };
            to.require(stands, OneResult, "it was committed", &[proof, call]);
        }
    }

    fn a_record_goes_only_for_a_reason(&self, grant: &Call, ours: Attempt, to: &mut Findings) {
        if self.grants().any(|(_, it)| it.record == ours.record && it.number > ours.number) {
            return;
        }
        let began = self.history.first_sent(grant);
        let holds = self.calls.iter().filter_map(|call| held_until(call));
        let lapse = holds.filter(|(it, _)| *it == ours).map(|(_, until)| until).max().unwrap();
        let checkpoint = self.sent_by(ours).find(|call| {
            matches!(call.request, Request::Extend { checkpoint: Some(_), .. })
                && call.reply == Reply::Done
        });
        let frees = |call: &Call| {
            matches!(call.request, Request::Release { no_effect: true, .. })
                && ours.number == 1
                && checkpoint.is_none()
        };

        for call in &self.calls {
            let shows_it_gone = match call.acquired() {
                Some(theirs) => theirs.record != ours.record && theirs.fence > ours.fence,
                None if shows_absent(call, ours.record) => grant.precedes(call),
                // An Extend also fails if the hold has lapsed and its place has been taken.
                None if is_extend(call) && grant.price().is_some() => false,
                None => call.reply == LOST && call.by() == Some(ours) && self.none_resumed(call),
            };
            if !shows_it_gone {
                continue;
            }
            let dropped = self.history.dropped_a_lease(began, call.ended);
            let has_expired = |since: Millis| since + RETENTION <= call.ended;
            let has_reason = has_expired(if dropped { began } else { lapse })
                || self.sent_by(ours).filter(|it| it.sent <= call.ended).any(|it| {
                    frees(it)
                        || (is_release(it) && (call.reply == LOST || has_expired(it.sent)))
                        || (is_commit(it) && (dropped || has_expired(it.sent)))
                })
                || self.operations_by(call, ours.record).any(|it| match it.request {
                    Request::Forget { .. }
                    | Request::Resolve { verdict: Verdict::NoEffect, .. } => true,
                    _ => it.commits().is_some() && (dropped || has_expired(it.sent)),
                });
            to.require(has_reason, NoSilentRerun, "the record vanished", &[grant, call]);
        }
    }

    fn others_are_told_the_truth(&self, grant: &Call, ours: Attempt, to: &mut Findings) {
        let asks = self.calls.iter().filter_map(|call| Some((call, call.ask()?, grant.ask()?)));
        for (call, ask, first) in asks {
            let is_true = match call.reply {
                Reply::Conflict { record } => record != ours.record || ask.body != first.body,
                Reply::Acquired { attempt: Attempt { record, .. }, .. }
                | Reply::NotReplayable { record }
                | Reply::Replayed { record, .. } => record != ours.record || ask.body == first.body,
                Reply::InProgress { record, number } => {
                    let is_resend = ask == first
                        && ask.attempt_id.is_some()
                        && !self.history.repeats_a_key_of_its_batch(call);
                    record != ours.record
                        || (ask.body == first.body && !(is_resend && number == ours.number))
                }
                Reply::Unresolved { record, .. } => {
                    !ask.resume && (record != ours.record || ask.body == first.body)
                }
                _ => true,
            };
            to.require(is_true, TrueAnswers, "that is another row's outcome", &[grant, call]);
        }
        for call in
            self.sent_by(ours).filter(|it| it.reply == Reply::Failed(Error::AlreadyCommitted))
        {
            let mut others = self.sent_by(ours).filter(|it| it.request != call.request);
            let is_true = others.any(|it| is_commit(it) && it.sent <= call.ended);
            to.require(is_true, TrueAnswers, "it had not committed", &[call]);
        }
    }

    fn grants(&self) -> impl Iterator<Item = (&Call, Attempt)> {
        self.calls.iter().filter_map(|call| Some((*call, call.acquired()?)))
    }

    fn sent_by(&self, attempt: Attempt) -> impl Iterator<Item = &Call> {
        self.calls.iter().copied().filter(move |call| call.by() == Some(attempt))
    }

    /// The operator's calls on a record that may have taken effect before `call` ended.
    fn operations_by(&self, call: &Call, record: Name) -> impl Iterator<Item = &Call> {
        self.calls.iter().copied().filter(move |it| {
            it.target().is_some_and(|on| on.record == record) && it.may_have_applied_by(call)
        })
    }

    /// Whether it is certain that no other call took over the attempt that sent `call`.
    fn none_resumed(&self, call: &Call) -> bool {
        let ours = call.by().unwrap();
        let is_resumed = self.calls.iter().any(|it| {
            it.sent <= call.ended
                && it.ask().is_some_and(|ask| ask.resume)
                && (it.is_in_doubt() || it.acquired().is_some_and(|won| won != ours))
        });
        !is_resumed && !self.operations_by(call, ours.record).any(|it| resolves(it, ours))
    }
}

fn held_until(call: &Call) -> Option<(Attempt, Millis)> {
    match (call.request, &call.reply) {
        (_, &Reply::Acquired { attempt: by, hold, .. })
        | (Request::Extend { by, hold, .. }, &Reply::Done) => Some((by, call.sent + hold)),
        _ => None,
    }
}

/// An operator's call shows only that the record which it names is absent.
fn shows_absent(call: &Call, record: Name) -> bool {
    call.reply == ABSENT && call.target().is_none_or(|on| on.record == record)
}

fn resolves(call: &Call, attempt: Attempt) -> bool {
    matches!(call.request, Request::Resolve { on, number, .. }
        if (on.record, number) == (attempt.record, attempt.number))
}

fn is_commit(call: &Call) -> bool {
    matches!(call.request, Request::Commit { .. })
}

fn is_extend(call: &Call) -> bool {
    matches!(call.request, Request::Extend { .. })
}

fn is_release(call: &Call) -> bool {
    matches!(call.request, Request::Release { .. })
}
