//! Bounds the memory of calls in transit, across all connections.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::method::Priority;

const MIB: usize = 1 << 20;

/// A message up to this size fits the buffer that every call has, and is not charged apart.
pub const SMALL_MESSAGE: usize = 8 << 10;
/// That buffer, the call's task and its HTTP/2 stream.
const CALL_OVERHEAD: usize = SMALL_MESSAGE + (4 << 10);

/// Calls to the API, and their requests.
static CALLS: Budget = Budget::new();
/// Large replies that have not been sent. They are counted apart, so that a caller who reads
/// slowly cannot stop Commits.
static REPLIES: Budget = Budget::new();
/// Calls that need no credential, which therefore must not take room from those that do.
static OPEN_CALLS: Budget = Budget::new();

/// Room for one call to the API, until its reply is sent.
pub fn call(priority: Priority) -> Option<Charge> {
    request(priority, CALL_OVERHEAD)
}

/// Room for a large request, until it is answered.
pub fn request(priority: Priority, bytes: usize) -> Option<Charge> {
    let bound = match priority {
        Priority::Starting => 48 * MIB,
        Priority::Mixed => 56 * MIB,
        Priority::Finishing => 72 * MIB,
    };
    CALLS.charge(bytes, bound)
}

/// Room for a large reply, until it is sent.
pub fn reply(priority: Priority, bytes: usize) -> Option<Charge> {
    REPLIES.charge(bytes, if priority == Priority::Starting { 48 * MIB } else { 64 * MIB })
}

/// Room for one call to health or reflection.
pub fn open_call() -> Option<Charge> {
    OPEN_CALLS.charge(CALL_OVERHEAD, 48 * MIB)
}

/// No call to the API is being received, decided or answered.
pub fn is_idle() -> bool {
    CALLS.used.load(Relaxed) == 0
}

struct Budget {
    used: AtomicUsize,
}

impl Budget {
    const fn new() -> Self {
        Self { used: AtomicUsize::new(0) }
    }

    /// The last charge may cross the bound. Otherwise small messages would starve large ones.
    fn charge(&'static self, bytes: usize, bound: usize) -> Option<Charge> {
        let add = |used| (used < bound).then_some(used + bytes);
        self.used.try_update(Relaxed, Relaxed, add).ok()?;
        Some(Charge { budget: self, bytes })
    }
}

/// Gives its bytes back when dropped.
pub struct Charge {
    budget: &'static Budget,
    bytes: usize,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.bytes, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use super::*;

    #[test]
    fn finishing_calls_have_room_after_starting_ones_are_refused() {
        let starting: Vec<_> = iter::from_fn(|| call(Priority::Starting)).collect();
        assert!(call(Priority::Mixed).is_some());
        let finishing: Vec<_> = iter::from_fn(|| request(Priority::Finishing, 4 * MIB)).collect();
        assert_eq!((starting.len(), finishing.len()), (4096, 6));

        drop((starting, finishing));
        assert!(is_idle());
        assert!(call(Priority::Starting).is_some());
    }
}
