//! What the checks have decided about the calls in doubt.

use std::collections::HashMap;

use super::operation::{Call, Operation, Serial};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    /// Nothing explains the history without it.
    Applied,
    /// Nothing explains the history with it.
    NotApplied,
    Undecidable,
}

#[derive(Default)]
pub struct Fates {
    calls: HashMap<Serial, Fate>,
    unseen_attempts: HashMap<Serial, Fate>,
}

impl Fates {
    pub fn of(&self, operation: &Operation) -> Fate {
        self.calls.get(&operation.serial).copied().unwrap_or(Fate::Undecidable)
    }

    /// Whether the call began work that no caller was given. A Reserve can be applied without
    /// that, because a caller that sends it again is given the same attempt.
    pub fn of_unseen_work(&self, operation: &Operation) -> Fate {
        match operation.call {
            _ if !operation.is_in_doubt() => Fate::NotApplied,
            Call::Reserve(..) => {
                self.unseen_attempts.get(&operation.serial).copied().unwrap_or(Fate::Undecidable)
            }
            _ => self.of(operation),
        }
    }

    pub fn decide(&mut self, serial: Serial, fate: Fate) {
        if fate != Fate::Undecidable {
            self.calls.entry(serial).or_insert(fate);
        }
    }

    pub fn decide_unseen_attempt(&mut self, serial: Serial, fate: Fate) {
        self.unseen_attempts.insert(serial, fate);
    }

    /// The problem, and then a line for each operation that bears on it.
    pub fn report(&self, mut problem: String, operations: &[&Operation]) -> String {
        for operation in operations {
            let Operation { serial, call, answer, start, end, replica, route } = operation;
            problem += &format!(
                "\n  {serial}, {start:.3?} to {end:.3?}, replica {replica}, {route:?}: {call:?} -> {answer:?}"
            );
            if operation.is_in_doubt() {
                problem += &format!(", in doubt: {:?}", self.of(operation));
            }
        }
        problem
    }
}
