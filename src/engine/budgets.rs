//! The memory for calls inside the engine. Each namespace has a share of it, so that a flood in
//! one namespace leaves room for the others.

use std::sync::Mutex;

use foldhash::HashMap;

use crate::{
    ledger::{Error, NamespaceId},
    memory::{Budget, Room},
};

const MIB: usize = 1 << 20;

/// What any call is reckoned to cost, with its answer.
pub const ITEM_BYTES: usize = 4 << 10;
/// What a call costs if it is not part of a Batch, and so has a task and a stream of its own.
pub const CALL_BYTES: usize = ITEM_BYTES + (8 << 10);

/// What a call takes room for. Each purpose has a budget of its own.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// To start work, or only to read.
    Starting,
    /// To finish work that was granted, which would otherwise be abandoned.
    Finishing,
    /// To wait for another attempt's hold to end.
    Waiting,
}

pub struct Budgets {
    by_purpose: [Budget; 3],
    shares: Mutex<HashMap<Option<NamespaceId>, [Budget; 3]>>,
    /// Large responses on their way out of the store.
    pub replays: Budget,
    /// Pages of listings on their way out of the store.
    pub listings: Budget,
    /// The snapshots that groups have read. A group keeps its snapshot until it is sent again or
    /// ends.
    pub snapshots: Budget,
}

impl Budgets {
    pub fn new() -> Self {
        Self {
            by_purpose: [48 * MIB, 48 * MIB, 16 * MIB].map(Budget::new),
            shares: Mutex::default(),
            replays: Budget::new(32 * MIB),
            listings: Budget::new(32 * MIB),
            snapshots: Budget::new(32 * MIB),
        }
    }

    /// The namespace must be one from the policy, or callers could make shares without end.
    pub fn take(
        &self,
        namespace: Option<NamespaceId>,
        purpose: Purpose,
        bytes: usize,
    ) -> Result<Room, Error> {
        let mut shares = self.shares.lock().expect("never poisoned");
        let new_shares = || self.by_purpose.each_ref().map(Budget::share);
        let shares = shares.entry(namespace).or_insert_with(new_shares);
        // A namespace whose Commits are piling up must not start work that adds to them.
        if purpose == Purpose::Starting && shares[Purpose::Finishing as usize].holds_half() {
            return Err(Error::Overloaded);
        }
        shares[purpose as usize].take(bytes).ok_or(Error::Overloaded)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commits_that_pile_up_hold_back_only_their_own_namespaces_new_work() {
        let budgets = Budgets::new();
        let [busy, other] = ["busy", "other"].map(|name| Some(NamespaceId::of(name)));
        let commits = budgets.take(busy, Purpose::Finishing, 24 * MIB).unwrap();
        assert!(budgets.take(busy, Purpose::Starting, CALL_BYTES).is_err());
        assert!(budgets.take(busy, Purpose::Finishing, CALL_BYTES).is_ok());
        assert!(budgets.take(other, Purpose::Starting, CALL_BYTES).is_ok());
        drop(commits);
        assert!(budgets.take(busy, Purpose::Starting, CALL_BYTES).is_ok());
    }
}
