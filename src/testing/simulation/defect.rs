//! Faults planted in the simulated store, or in calls on their way to an engine, to show that the
//! model notices them.

use std::sync::Arc;

use bytes::Bytes;

use super::{
    history::{Ask, Request, Verdict},
    scenario::{SECOND, Scenario},
    time::sleep,
};
use crate::{
    ledger::{Millis, keys, layout::LARGE_RESPONSES},
    store::{Error, Guard, Seen, Step, StepResult, Write},
    testing::{memory_store::MemoryStore, metering::Price},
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
    /// Every caller is treated as if it were on this plan.
    OnePlanForAll(&'static str),
    /// The true cost that a call reports is dropped.
    EstimatesStand,
    /// Settle is acknowledged, but keeps the work's place.
    PlacesAreKept,
    /// A batch's items are sent as single calls.
    BatchesAreSplit,
    /// A Resolve that does not take over is acknowledged, and changes nothing.
    ResolveDoesNothing,
    /// A Resolve that gives a response frees the key.
    ResolveAlwaysFrees,
    RedactDoesNothing,
    RedactForgets,
    ForgetRedacts,
    /// A response that is stored apart from its record is never deleted.
    LargeResponsesStay,
    /// The replicas are given no encryption keys.
    NothingIsSealed,
    /// A replica seals with the new key before the others have it.
    KeysRotateInOneStep,
}

impl Defect {
    /// Lets a test pass over the runs that never make the call with the defect.
    pub fn can_show_in(self, scenario: &Scenario) -> bool {
        match self {
            Self::BatchesAreSplit => scenario.has_batches,
            Self::ResolveDoesNothing
            | Self::ResolveAlwaysFrees
            | Self::RedactDoesNothing
            | Self::RedactForgets
            | Self::ForgetRedacts
            | Self::LargeResponsesStay => scenario.operators > 0,
            Self::NothingIsSealed | Self::KeysRotateInOneStep => scenario.is_encrypted,
            _ => true,
        }
    }

    pub fn lease_length(self, length: Millis) -> Millis {
        match self {
            Self::LeasesEndEarly => length / 4,
            Self::LeasesEndLate => length * 2,
            _ => length,
        }
    }

    /// The request that the engine gets in place of the one that the client sent.
    pub fn garble(self, mut request: Request) -> Request {
        use Request::{Begin, Commit, Forget, Keep, Redact, Release, Reserve, Resolve, Settle};
        match (self, &mut request) {
            (
                Self::OnePlanForAll(only),
                Begin { price: Price { plan, .. }, .. }
                | Reserve(Ask { price: Some(Price { plan, .. }), .. }),
            ) => *plan = only,
            (
                Self::EstimatesStand,
                Commit { cost, .. } | Release { cost, .. } | Settle { cost, .. },
            ) => {
                *cost = None;
            }
            (Self::PlacesAreKept, &mut Settle { ticket, .. }) => {
                return Keep { ticket, hold: SECOND };
            }
            (Self::ResolveAlwaysFrees, Resolve { verdict: it @ Verdict::Happened { .. }, .. }) => {
                *it = Verdict::NoEffect;
            }
            (Self::RedactForgets, &mut Redact { on }) => return Forget { on },
            (Self::ForgetRedacts, &mut Forget { on }) => return Redact { on },
            _ => {}
        }
        request
    }

    /// Whether the request is acknowledged without reaching an engine.
    pub fn swallows(self, request: Request) -> bool {
        match (self, request) {
            (Self::ResolveDoesNothing, Request::Resolve { verdict, .. }) => {
                verdict != Verdict::TakeOver
            }
            (Self::RedactDoesNothing, Request::Redact { .. }) => true,
            _ => false,
        }
    }

    pub fn apply(
        self,
        store: &Arc<MemoryStore>,
        mut steps: Vec<Step>,
    ) -> Result<Vec<StepResult>, Error> {
        for (index, step) in steps.iter_mut().enumerate() {
            step.guards.retain(|guard| !self.ignores(guard));
            if self == Self::LargeResponsesStay {
                step.writes
                    .retain(|it| !matches!(it, Write::Delete { key } if key[0] == LARGE_RESPONSES));
            }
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
