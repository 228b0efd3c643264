//! Checks that each key's operations are linearizable: that the model gives all their answers in
//! some order, in which none comes before one that had ended when it began.

use std::collections::{BTreeMap, HashSet};

use super::{
    model::State,
    operation::{Answer, Call, Finish, Operation},
};

pub fn violations(operations: &[Operation]) -> Vec<String> {
    let mut keys = BTreeMap::<_, Vec<_>>::new();
    for operation in operations {
        operation.key().into_iter().for_each(|key| keys.entry(key).or_default().push(operation));
    }
    let describe = |(key, operations): (_, Vec<_>)| {
        let lines = operations.iter().map(|operation| format!("\n  {operation:?}"));
        format!("key {key} is not linearizable:{}", lines.collect::<String>())
    };
    keys.into_iter().filter(|(_, operations)| !is_linearizable(operations)).map(describe).collect()
}

/// A depth-first search. An operation of unknown outcome may apply at any time after it began:
/// never, once, or again, since a replica that is in doubt decides it again.
fn is_linearizable(operations: &[&Operation]) -> bool {
    let known: Vec<_> = operations.iter().filter(|it| it.answer != Answer::Unknown).collect();
    let doubtful: Vec<_> = operations.iter().filter_map(|it| it.in_doubt()).collect();
    // The attempts that nobody was told of are all alike, which keeps the search finite.
    let untold_attempt = 2 + known.iter().map(|it| it.answer.attempt()).max().unwrap_or(0);
    let first_end = |left: &[usize]| left.iter().map(|n| known[*n].end).min();

    let mut paths = vec![(State::default(), (0..known.len()).collect::<Vec<_>>())];
    let mut seen = HashSet::new();
    while let Some((mut state, mut left)) = paths.pop() {
        state.attempt = state.attempt.min(untold_attempt);
        // An operation that only looks does best to go as soon as it fits, so that is no choice.
        let horizon = loop {
            let (Some(horizon), count) = (first_end(&left), left.len()) else { return true };
            left.retain(|n| known[*n].start > horizon || !only_looks(known[*n], &state));
            if left.len() == count {
                break horizon;
            }
        };
        if horizon < state.time || !seen.insert((state.clone(), left.clone())) {
            continue;
        }
        let step = |it: &Operation| if it.start <= horizon { state.step(it) } else { None };
        paths.extend(doubtful.iter().filter_map(step).map(|next| (next, left.clone())));
        for &chosen in left.iter().rev() {
            let rest = || left.iter().copied().filter(|n| *n != chosen).collect();
            paths.extend(step(known[chosen]).map(|next| (next, rest())));
        }
    }
    false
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
    use std::time::Duration;

    use super::{super::operation::Reserve, *};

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

    /// Each takes 10 ms from the time given, after attempt 1 has acquired at time 0.
    fn passes<const N: usize>(history: [(u64, Call, Answer); N]) -> bool {
        let operation = |(millis, call, answer)| {
            let [start, end] = [millis, millis + 10].map(Duration::from_millis);
            Operation { call, answer, start, end }
        };
        let history = [(0, reserve(1), acquired(1))].into_iter().chain(history);
        violations(&history.map(operation).collect::<Vec<_>>()).is_empty()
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
}
