//! Simulated time.

use std::time::Duration;

use crate::ledger::Millis;

/// The true time of day at the start of a run. Fixed windows are aligned to it.
pub const EPOCH: Millis = 1_800_000_000_000;

pub async fn sleep(length: Millis) {
    tokio::time::sleep(Duration::from_millis(length)).await;
}
