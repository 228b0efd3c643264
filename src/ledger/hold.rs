//! The leases that hold a record or a ticket. Work is held while any of their markers exists.

use std::time::Duration;

use super::{Draft, Stop, format::stored::HoldLease, millis};
use crate::store::LeaseId;

/// Work needs more than one lease only if each Extend asks for less time than the one before.
const MAX_LEASES: usize = 8;

/// Returns leases that last for at least `length` from now, and no less long than `holds` do. The
/// newest lease is the last.
pub fn extended(
    draft: &mut Draft,
    holds: &[HoldLease],
    length: Duration,
) -> Result<Vec<HoldLease>, Stop> {
    let length =
        holds.get(MAX_LEASES - 1).map_or(0, |shortest| shortest.millis).max(millis(length));
    let lease = draft.hold(Duration::from_millis(length))?;
    // Replicas share no clock, so an earlier hold that was longer may still end after this one.
    let longer = holds.iter().filter(|hold| hold.millis > length).cloned();
    Ok(longer.chain([HoldLease { lease: lease.0, millis: length }]).collect())
}

/// The length that the latest Reserve, Admit or Extend was given.
pub fn latest_length(holds: &[HoldLease]) -> Option<Duration> {
    holds.last().map(|hold| Duration::from_millis(hold.millis))
}

pub fn leases(holds: &[HoldLease]) -> Vec<LeaseId> {
    holds.iter().map(|hold| LeaseId(hold.lease)).collect()
}
