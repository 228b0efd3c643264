//! What Resolve, Redact and Forget promise, one record at a time. `keys.rs` checks that they keep the
//! guarantees: an operator's response stands like any other, and a takeover is an attempt.

use std::{collections::BTreeMap, ptr};

use super::{Findings, Promise::*};
use crate::{
    ledger::Error,
    testing::simulation::history::{Call, History, Reply, Request, Verdict},
};

/// The calls that named one record, or were told of it.
struct Record<'a> {
    history: &'a History,
    calls: Vec<&'a Call>,
}

pub fn check(history: &History, findings: &mut Findings) {
    let mut records = BTreeMap::<_, Vec<_>>::new();
    for call in &history.calls {
        if let Some(record) = call.record_named().or(call.record_shown()) {
            records.entry(record).or_default().push(call);
        }
    }
    for calls in records.into_values() {
        let record = Record { history, calls };
        for call in &record.calls {
            match call.request {
                Request::Resolve { number, verdict, .. } if call.has_succeeded() => {
                    record.the_attempt_is_fenced_out(call, number, findings);
                    record.the_verdict_is_final(call, number, verdict, findings);
                }
                Request::Forget { .. } if call.has_succeeded() => record.it_is_gone(call, findings),
                _ => {}
            }
            record.only_redact_erases_and_for_good(call, findings);
            record.the_state_was_wrong(call, findings);
        }
    }
}

impl Record<'_> {
    fn the_attempt_is_fenced_out(&self, resolve: &Call, number: u32, to: &mut Findings) {
        for call in self.others(resolve) {
            let is_fenced = match (call.by(), call.number_shown()) {
                // A Commit before the Resolve would have left nothing to resolve.
                (Some(by), _) if by.number <= number => {
                    let is_refused = call.reply == Reply::Failed(Error::ReservationLost);
                    (is_refused || call.is_unanswered() || !resolve.precedes(call))
                        && !(call.commits().is_some() && call.has_succeeded())
                }
                (_, Some(shown)) => shown > number || !resolve.precedes(call),
                _ => true,
            };
            to.require(is_fenced, Fencing, "the attempt had been resolved", &[resolve, call]);
        }
    }

    fn the_verdict_is_final(
        &self,
        resolve: &Call,
        number: u32,
        verdict: Verdict,
        to: &mut Findings,
    ) {
        for call in self.others(resolve) {
            let both = &[resolve, call];
            let is_later = call.number_shown().is_some_and(|shown| shown > number);
            let may_be_later = verdict == Verdict::TakeOver && !call.precedes(resolve);
            to.require(!is_later || may_be_later, Fencing, "it was not the last attempt", both);

            let is_rival = call.request != resolve.request
                && matches!(call.request, Request::Resolve { number: same, .. } if same == number);
            to.require(!(is_rival && call.has_succeeded()), OneResult, "it has two verdicts", both);

            let is_freed = verdict == Verdict::NoEffect;
            to.require(!(is_freed && call.result().is_some()), OneResult, "it was freed", both);
        }
        match verdict {
            Verdict::NoEffect => self.it_is_gone(resolve, to),
            Verdict::TakeOver => {
                let is_next = resolve.record_shown() == resolve.record_named()
                    && resolve.number_shown() == Some(number + 1);
                to.require(is_next, Fencing, "it is not the next attempt", &[resolve]);
            }
            Verdict::Happened { .. } => {}
        }
    }

    fn it_is_gone(&self, removal: &Call, to: &mut Findings) {
        for call in self.others(removal) {
            let is_gone =
                matches!(call.reply, Reply::Failed(Error::NoRecord | Error::ReservationLost));
            let is_right = if removal.precedes(call) {
                is_gone || call.is_unanswered()
            } else {
                !(call.request == removal.request && call.has_succeeded())
            };
            to.require(is_right, TrueAnswers, "the record had been removed", &[removal, call]);
        }
    }

    fn only_redact_erases_and_for_good(&self, proof: &Call, to: &mut Findings) {
        let is_redact = |call: &Call| matches!(call.request, Request::Redact { .. });
        let shows_no_body =
            matches!(proof.reply, Reply::NotReplayable { .. } | Reply::Redacted { .. });
        if !(shows_no_body || (is_redact(proof) && proof.has_succeeded())) {
            return;
        }
        let has_cause = self.calls.iter().any(|it| is_redact(it) && it.may_have_applied_by(proof));
        to.require(has_cause, OneResult, "nobody redacted that", &[proof]);
        for call in self.calls.iter().filter(|call| proof.precedes(call)) {
            let is_back = matches!(call.reply, Reply::Replayed { .. });
            to.require(!is_back, Secrecy, "a redacted response came back", &[proof, call]);
        }
    }

    /// WRONG_STATE is untrue if an earlier call showed the right state, and nothing can have changed it.
    fn the_state_was_wrong(&self, refused: &Call, to: &mut Findings) {
        if !matches!(refused.reply, Reply::Failed(Error::WrongState(_))) {
            return;
        }
        for proof in self.calls.iter().filter(|proof| proof.precedes(refused)) {
            let may_have_changed_it = |it: &Call| {
                it.key() == refused.key()
                    && !matches!(it.request, Request::Get { .. })
                    && it.may_have_applied_by(refused)
                    && (it.is_in_doubt() || !it.precedes(proof))
            };
            let was_right = match refused.request {
                Request::Resolve { on, number, .. } => {
                    proof.reply == Reply::Unresolved { record: on.record, number }
                        && !self.history.calls.iter().any(may_have_changed_it)
                }
                _ => proof.result().is_some(),
            };
            to.require(!was_right, TrueAnswers, "the state was right", &[proof, refused]);
        }
    }

    fn others(&self, call: &Call) -> impl Iterator<Item = &Call> {
        self.calls.iter().copied().filter(move |other| !ptr::eq(*other, call))
    }
}
