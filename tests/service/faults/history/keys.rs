//! Checks that each key's operations are linearizable: that the model gives all their answers in
//! some order, in which none comes before one that had ended when it began.

use std::{collections::HashMap, time::Duration};

use super::{
    fates::{Fate, Fates},
    model::State,
    operation::{Answer, Call, Finish, History, Operation},
    orders::{Event, Orders},
};

/// Bounds the search for further orders, in points times calls in doubt.
const MAX_EFFORT: usize = 20_000;

/// Also decides which of the calls in doubt were applied.
pub fn violations(history: &History, fates: &mut Fates) -> Vec<String> {
    let mut violations = Vec::new();
    for (key, operations) in history.grouped(Operation::key) {
        let as_unknown = |operation: &&Operation| Operation {
            answer: Answer::Unknown,
            end: Duration::MAX,
            ..(*operation).clone()
        };
        let doubtful: Vec<_> =
            operations.iter().filter(|it| it.is_in_doubt()).map(as_unknown).collect();
        let Some(orders) = search(&operations, &doubtful) else { continue };
        match orders.fates() {
            Some(found) => doubtful.iter().for_each(|it| decide(it, &found, fates)),
            None => {
                violations
                    .push(fates.report(format!("key {key} is not linearizable"), &operations));
            }
        }
    }
    violations
}

fn decide(operation: &Operation, found: &HashMap<Event, Fate>, fates: &mut Fates) {
    let fate = |event| found.get(&event).copied().unwrap_or(Fate::NotApplied);
    let serial = operation.serial;
    match (&operation.call, fate(Event::Applied(serial))) {
        // The search ends at the final reading, which looks the same after one more Extend.
        (Call::Finish(_, _, Finish::Extend), Fate::NotApplied) => {}
        (_, applied) => fates.decide(serial, applied),
    }
    fates.decide_unseen_attempt(serial, fate(Event::Unseen(serial)));
}

/// A depth-first search for the orders that fit. It finds them all if any call is in doubt. Such a
/// call may apply at any time between its start and the final reading: never, once, or again, since
/// a replica that is in doubt decides it again.
///
/// Returns `None` if some order fits and there is nothing to decide, or too much to search.
fn search(operations: &[&Operation], doubtful: &[Operation]) -> Option<Orders> {
    let known: Vec<_> = operations.iter().filter(|it| it.answer != Answer::Unknown).collect();
    let first_end = |left: &[usize]| left.iter().map(|n| known[*n].end).min();
    // A record that is past its first attempt is never freed, so the final reading shows it.
    let last_attempt = known.iter().map(|it| it.answer.attempt()).max().unwrap_or(0);
    let lasting_creator = known.iter().find_map(|it| match it.answer {
        Answer::Found(record) if record.attempt > 1 => Some(record.creator),
        _ => None,
    });
    let is_hopeless = |state: &State| {
        state.attempt > 1
            && (state.attempt > last_attempt
                || lasting_creator.is_some_and(|creator| creator != state.creator))
    };

    let (mut orders, mut points) = (Orders::default(), HashMap::new());
    let all: Vec<_> = (0..known.len()).collect();
    let mut paths = vec![(Orders::START, Vec::new(), State::default(), all)];
    while let Some((from, mut events, state, mut left)) = paths.pop() {
        if orders.has_any() && (doubtful.is_empty() || points.len() * doubtful.len() > MAX_EFFORT) {
            return None;
        }
        // An operation that only looks does best to go as soon as it fits, so that is no choice.
        let horizon = loop {
            let (Some(horizon), count) = (first_end(&left), left.len()) else { break None };
            left.retain(|n| known[*n].start > horizon || !only_looks(known[*n], &state));
            if left.len() == count {
                break Some(horizon);
            }
        };
        let Some(horizon) = horizon else {
            events.extend(state.unseen.map(Event::Unseen));
            orders.join(from, Orders::END, events);
            continue;
        };
        if horizon < state.time {
            continue;
        }
        let unused = Orders::END + 1 + points.len();
        let point = *points.entry((state.clone(), left.clone())).or_insert(unused);
        orders.join(from, point, events);
        if point != unused {
            continue;
        }

        let step = |it: &Operation| {
            let next = if it.start <= horizon { state.step(it)? } else { return None };
            (!is_hopeless(&next)).then(|| (events_of(it, &state, &next), next))
        };
        let steps = doubtful.iter().filter_map(step).filter(|(_, next)| *next != state);
        paths.extend(steps.map(|(events, next)| (point, events, next, left.clone())));
        for &chosen in left.iter().rev() {
            let rest = || left.iter().copied().filter(|n| *n != chosen).collect();
            paths.extend(step(known[chosen]).map(|(events, next)| (point, events, next, rest())));
        }
    }
    Some(orders)
}

/// A Reserve counts as applied only if it begins an attempt, and not if it renews its own hold.
fn events_of(operation: &Operation, before: &State, after: &State) -> Vec<Event> {
    let begins = after.has_newer_attempt_than(before);
    let is_applied = operation.answer == Answer::Unknown
        && (begins || matches!(operation.call, Call::Finish(..)));
    let unseen = before.unseen.filter(|_| begins).map(Event::Unseen);
    unseen.into_iter().chain(is_applied.then_some(Event::Applied(operation.serial))).collect()
}

/// Whether it fits now and changes nothing, and could change nothing later.
fn only_looks(operation: &Operation, state: &State) -> bool {
    let renews = matches!(
        (&operation.call, &operation.answer),
        (_, Answer::Acquired { .. }) | (Call::Finish(_, _, Finish::Extend), Answer::Done)
    );
    !renews && state.step(operation).as_ref() == Some(state)
}

mod tests {
    use super::{
        super::{
            operation::{Record, Reserve, Standing},
            short::{END, Line, history},
        },
        *,
    };

    /// A Reserve that resumes, by this caller.
    fn reserve(attempt_id: u64) -> Call {
        Call::Reserve(0, Reserve { attempt_id, resume: true, ..Reserve::default() })
    }

    fn acquired(attempt: u32) -> Answer {
        Answer::Acquired { token: attempt.to_string().into(), attempt, fence: attempt.into() }
    }

    fn commit(attempt: u32) -> Call {
        Call::Finish(
            0,
            attempt.to_string().into(),
            Finish::Commit { response: attempt.into(), cost: None },
        )
    }

    fn release(attempt: u32) -> Call {
        Call::Finish(
            0,
            attempt.to_string().into(),
            Finish::Release { no_effect: false, cost: None },
        )
    }

    fn in_the_end(creator: usize, attempt: u32, standing: Standing) -> Line {
        (END, Call::Get(0), Answer::Found(Record { creator, attempt, standing }))
    }

    /// The fates of the lines, which follow operation 0, in which attempt 1 acquires at time 0.
    fn fates<const N: usize>(lines: [Line; N]) -> Option<Vec<Fate>> {
        let history = history([(0, reserve(1), acquired(1))].into_iter().chain(lines));
        let mut fates = Fates::default();
        let passes = violations(&history, &mut fates).is_empty();
        let unknown = history.operations.iter().filter(|it| it.answer == Answer::Unknown);
        passes.then(|| unknown.map(|it| fates.of(it)).collect())
    }

    fn passes<const N: usize>(lines: [Line; N]) -> bool {
        fates(lines).is_some()
    }

    #[test]
    fn a_takeover_must_wait_for_the_hold_and_fences_its_holder() {
        assert!(!passes([(900, reserve(2), acquired(2))]));
        let takeover = || (1100, reserve(2), acquired(2));
        assert!(passes([takeover(), (1200, commit(1), Answer::ReservationLost)]));
        assert!(!passes([takeover(), (1200, commit(1), Answer::Done)]));
    }

    #[test]
    fn a_commit_is_seen_by_every_later_call_but_not_by_every_concurrent_one() {
        let done = || (100, commit(1), Answer::Done);
        assert!(passes([done(), (105, reserve(2), Answer::InProgress)]));
        assert!(!passes([done(), (120, reserve(2), Answer::InProgress)]));
        assert!(!passes([
            done(),
            (50, reserve(2), Answer::Unknown),
            (5000, reserve(3), acquired(2))
        ]));
    }

    #[test]
    fn a_commit_in_doubt_may_apply_late_or_never_but_is_not_undone() {
        let doubt = || (100, commit(1), Answer::Unknown);
        let [replay, takeover] = [Answer::Replayed(1), acquired(2)];
        assert!(passes([
            doubt(),
            (200, reserve(2), Answer::InProgress),
            (300, reserve(3), replay.clone())
        ]));
        assert!(passes([doubt(), (2000, reserve(2), takeover.clone())]));
        assert!(!passes([doubt(), (200, reserve(2), replay), (2000, reserve(3), takeover)]));
    }

    #[test]
    fn the_final_record_must_be_one_that_the_calls_could_have_left() {
        let doubt = || (1500, reserve(2), Answer::Unknown);
        assert!(passes([doubt(), in_the_end(0, 2, Standing::Lapsed)]));
        assert!(!passes([doubt(), in_the_end(0, 3, Standing::Lapsed)]));
        // The record was lost, and the Reserve in doubt made another.
        assert!(!passes([doubt(), in_the_end(1, 1, Standing::Lapsed)]));
        // The Release was lost, and the hold lapsed.
        assert!(!passes([(100, release(1), Answer::Done), in_the_end(0, 1, Standing::Lapsed)]));
        // An attempt that had been taken over released the key.
        let stale = (1600, release(1), Answer::Unknown);
        assert!(!passes([doubt(), stale, in_the_end(0, 2, Standing::Released(2))]));
    }

    #[test]
    fn the_final_record_decides_the_calls_that_it_can() {
        let ended = |standing| {
            let doubts = [commit(1), release(1)].map(|call| (100, call, Answer::Unknown));
            let [commit, release] = doubts;
            fates([commit, release, in_the_end(0, 1, standing)]).unwrap()
        };
        assert_eq!(ended(Standing::Committed(1)), [Fate::Applied, Fate::NotApplied]);
        assert_eq!(ended(Standing::Released(2)), [Fate::NotApplied, Fate::Applied]);
        assert_eq!(ended(Standing::Lapsed), [Fate::NotApplied; 2]);

        let overwritten = fates([
            (100, release(1), Answer::Unknown),
            (2000, reserve(2), acquired(2)),
            in_the_end(0, 2, Standing::Lapsed),
        ]);
        assert_eq!(overwritten.unwrap(), [Fate::Undecidable]);
    }
}
