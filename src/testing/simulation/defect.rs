//! Faults planted in the simulated store, to show that the model notices them.

use std::sync::Arc;

use bytes::Bytes;

use super::time::sleep;
use crate::{
    ledger::{Millis, keys},
    store::{Error, Guard, Seen, Step, StepResult, Write},
    testing::memory_store::MemoryStore,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Defect {
    /// A record is written whatever its revision has become.
    NoFencingCompare,
    /// A record is created whatever its key already has.
    NoAbsenceCompare,
    /// A counter is written whatever its revision has become.
    NoCounterCompare,
    /// Commit is acknowledged a little before it is written.
    EarlyAcknowledgement,
    LeasesEndEarly,
    LeasesEndLate,
}

impl Defect {
    pub fn lease_length(self, length: Millis) -> Millis {
        match self {
            Self::LeasesEndEarly => length / 4,
            Self::LeasesEndLate => length * 2,
            _ => length,
        }
    }

    pub fn apply(
        self,
        store: &Arc<MemoryStore>,
        mut steps: Vec<Step>,
    ) -> Result<Vec<StepResult>, Error> {
        for (index, step) in steps.iter_mut().enumerate() {
            step.guards.retain(|guard| !self.ignores(guard));
            if self == Self::EarlyAcknowledgement && step.writes.iter().any(retains_a_record) {
                let (store, postponed) = (store.clone(), step.clone());
                tokio::spawn(async move {
                    sleep(200).await;
                    store.apply_now(&[postponed])
                });
                step.writes = vec![Write::Delete { key: Bytes::from(format!("nothing {index}")) }];
            }
        }
        store.apply_now(&steps)
    }

    fn ignores(self, guard: &Guard) -> bool {
        match (self, guard) {
            // A guard on a record's absence is kept, because dropping it would be another defect.
            (Self::NoFencingCompare, Guard::Unchanged { key, seen }) => {
                key.starts_with(&keys::RECORDS) && *seen != Seen::Absent
            }
            (Self::NoAbsenceCompare, Guard::NothingNewer { .. }) => true,
            (Self::NoCounterCompare, Guard::Unchanged { key, .. }) => keys::is_counter(key),
            _ => false,
        }
    }
}

fn retains_a_record(write: &Write) -> bool {
    matches!(write, Write::Put { key, lease: Some(_), .. } if key.starts_with(&keys::RECORDS))
}
