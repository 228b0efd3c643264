//! Bounds the calls that a client has in flight.
//!
//! Calls past the bound queue here, in order, and a call's timeout starts only when it leaves the
//! queue. If calls queued inside the connection instead, a long queue would make every call time
//! out and be sent again, and the queue would never get shorter.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

/// A replica takes 2,048 calls at once on one connection. Fewer keep each call's wait short.
const MAX_CALLS: usize = 1664;

/// Reserves leave some places free, or duplicates that wait for a key would keep out the very
/// Commit that they wait for. This also keeps new work from starting faster than it is committed.
const MAX_RESERVES: usize = 1408;

/// Only so many of those Reserves may wait for another attempt, or duplicates would keep out every
/// other key. The rest are sent without a wait, so a duplicate among them gets IN_PROGRESS at once.
const MAX_WAITERS: usize = 1024;

pub(super) struct Places {
    calls: Semaphore,
    reserves: Semaphore,
    waiters: Arc<Semaphore>,
}

impl Places {
    pub fn new() -> Self {
        Self {
            calls: Semaphore::new(MAX_CALLS),
            reserves: Semaphore::new(MAX_RESERVES),
            waiters: Arc::new(Semaphore::new(MAX_WAITERS)),
        }
    }

    pub fn try_to_wait(&self) -> Option<OwnedSemaphorePermit> {
        self.waiters.clone().try_acquire_owned().ok()
    }

    pub async fn take(&self, is_reserve: bool) -> [Option<SemaphorePermit<'_>>; 2] {
        let of_reserves = if is_reserve { self.reserves.acquire().await.ok() } else { None };
        [of_reserves, self.calls.acquire().await.ok()]
    }
}
