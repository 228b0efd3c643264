//! Simulated time.

use std::time::Duration;

use crate::ledger::Millis;

/// This long into a run, 15 January 2027 begins in Los Angeles, and with it a new billing month.
pub const MIDNIGHT: Millis = 4000;
/// The true time of day at the start of a run. Fixed windows are aligned to it.
pub const EPOCH: Millis = 1_800_000_000_000 - MIDNIGHT;

pub async fn sleep(length: Millis) {
    tokio::time::sleep(Duration::from_millis(length)).await;
}
