//! Histories that are written by hand, to show what the checks accept and what they reject.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use super::operation::{Answer, Call, History, LeftOut, Operation, Route};

/// A call, which takes 10 ms from the time given in milliseconds.
pub type Line = (u64, Call, Answer);

/// The time of the final readings.
pub const END: u64 = 10_000;

/// Numbers the operations from 0. Every hold must have lapsed after 5 s.
pub fn history(lines: impl IntoIterator<Item = Line>) -> History {
    let operation = |(serial, (millis, call, answer))| {
        let [start, end] = [millis, millis + 10].map(Duration::from_millis);
        Operation { serial, call, answer, start, end, replica: 0, route: Route::Alone }
    };
    History {
        operations: lines.into_iter().enumerate().map(operation).collect(),
        left_out: LeftOut::default(),
        claims: BTreeMap::new(),
        began: SystemTime::UNIX_EPOCH,
        drained_by: Duration::from_millis(END),
        lapsed_by: Duration::from_secs(5),
    }
}
