//! Counts what became of the calls of one history, or of many.

use std::{collections::BTreeMap, fmt, iter::Sum};

use super::{
    fates::{Fate, Fates},
    operation::{Answer, Call, Finish, History, LeftOut, Operation, Route},
};

#[derive(Default)]
pub struct Tally {
    counts: BTreeMap<&'static str, usize>,
    /// How many times each answer was given.
    answers: BTreeMap<String, usize>,
}

/// Each group of counts is printed after its sum.
const GROUPS: [(&str, &[&str]); 3] = [
    ("answered", &["unary alone", "in a unary Batch", "on a stream"]),
    ("left out", &["never sent", "OVERLOADED", "unanswered reads"]),
    ("unknown", &["decided as applied", "decided as not applied", "undecidable"]),
];

impl Tally {
    /// The final readings are not counted.
    pub fn of(history: &History, fates: &Fates, faults: usize) -> Self {
        let LeftOut { never_sent, overloaded, unanswered_reads } = history.left_out;
        let counts = BTreeMap::from([
            ("histories", 1),
            ("faults", faults),
            ("never sent", never_sent),
            ("OVERLOADED", overloaded),
            ("unanswered reads", unanswered_reads),
        ]);
        let mut tally = Self { counts, answers: BTreeMap::new() };
        for operation in history.operations.iter().filter(|it| it.start < history.drained_by) {
            let count = match (&operation.answer, operation.route) {
                (Answer::Unknown, _) => match fates.of(operation) {
                    Fate::Applied => "decided as applied",
                    Fate::NotApplied => "decided as not applied",
                    Fate::Undecidable => "undecidable",
                },
                (_, Route::Alone) => "unary alone",
                (_, Route::Batch) => "in a unary Batch",
                (_, Route::Stream) => "on a stream",
            };
            *tally.counts.entry(count).or_default() += 1;
            *tally.answers.entry(name_of_answer(operation)).or_default() += 1;
        }
        tally
    }

    pub fn assert_variety(&self) {
        let refusals = ["RateLimited", "OutOfTokens", "Busy", "QuotaExceeded"];
        let others = ["Unknown", "taken over", "Replayed", "ReservationLost", "settled"];
        for answer in others.into_iter().chain(refusals) {
            let was_given = self.answers.contains_key(answer);
            assert!(was_given, "the history shows little: nothing was {answer}");
        }
        assert!(self.count("on a stream") > 0, "no stream carried a call");
    }

    fn count(&self, name: &str) -> usize {
        self.counts.get(name).copied().unwrap_or(0)
    }
}

impl<'a> Sum<&'a Self> for Tally {
    fn sum<I: Iterator<Item = &'a Self>>(tallies: I) -> Self {
        let mut sum = Self::default();
        for Self { counts, answers } in tallies {
            counts.iter().for_each(|(name, n)| *sum.counts.entry(name).or_default() += n);
            answers.iter().for_each(|(name, n)| *sum.answers.entry(name.clone()).or_default() += n);
        }
        sum
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "  histories: {}, faults: {}", self.count("histories"), self.count("faults"))?;
        for (group, names) in GROUPS {
            let sum: usize = names.iter().map(|name| self.count(name)).sum();
            let parts: Vec<_> = names.iter().map(|it| format!("{} {it}", self.count(it))).collect();
            writeln!(f, "  {group}: {sum} ({})", parts.join(", "))?;
        }
        write!(f, "  answers: {:?}", self.answers)
    }
}

fn name_of_answer(Operation { call, answer, .. }: &Operation) -> String {
    match (call, answer) {
        (_, Answer::Acquired { attempt: 1, .. }) => "Acquired".into(),
        (_, Answer::Acquired { .. }) => "taken over".into(),
        (Call::Finish(_, _, Finish::Commit { .. }), Answer::Done) => "committed".into(),
        (Call::Settle(..), Answer::Done) => "settled".into(),
        (_, Answer::Begun(_)) => "Begun".into(),
        (_, Answer::Found(_)) => "Found".into(),
        (_, Answer::Usage { .. }) => "Usage".into(),
        (_, Answer::Replayed(_)) => "Replayed".into(),
        (_, Answer::Unexpected(_)) => "Unexpected".into(),
        (_, other) => format!("{other:?}"),
    }
}
