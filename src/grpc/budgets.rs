//! The memory for calls in transit. Each kind of use has a budget of its own, so that a caller who
//! fills one cannot stop the others, and each connection has a share of every budget.

use super::method::Priority;
use crate::memory::Budget;

const MIB: usize = 1 << 20;

/// A message up to this size is covered by [`CALL_BYTES`], and needs no other room.
pub const SMALL_MESSAGE: usize = 8 << 10;
/// A small message, the call's task and its HTTP/2 stream.
pub const CALL_BYTES: usize = SMALL_MESSAGE + (4 << 10);

pub struct Budgets {
    /// Calls whose request is still arriving, or whose reply has not been sent.
    pub calls: Budget,
    /// Calls that need no credential, and so must not take room from those that do.
    pub open_calls: Budget,
    /// Large requests that may start work.
    starting_requests: Budget,
    /// Large requests that finish work, such as Commits.
    finishing_requests: Budget,
    /// Large replies that have not been sent.
    replies: Budget,
}

impl Budgets {
    pub fn new() -> Self {
        Self {
            calls: Budget::new(48 * MIB),
            open_calls: Budget::new(48 * MIB),
            starting_requests: Budget::new(48 * MIB),
            finishing_requests: Budget::new(48 * MIB),
            replies: Budget::new(64 * MIB),
        }
    }

    /// The shares of one connection.
    pub fn share(&self) -> Self {
        Self {
            calls: self.calls.share(),
            open_calls: self.open_calls.share(),
            starting_requests: self.starting_requests.share(),
            finishing_requests: self.finishing_requests.share(),
            replies: self.replies.share(),
        }
    }

    pub fn requests(&self, priority: Priority) -> Budget {
        match priority {
            Priority::Starting => self.starting_requests.up_to(32 * MIB),
            Priority::Mixed => self.starting_requests.clone(),
            Priority::Finishing => self.finishing_requests.clone(),
        }
    }

    pub fn replies(&self, priority: Priority) -> Budget {
        match priority {
            Priority::Starting => self.replies.up_to(48 * MIB),
            Priority::Mixed | Priority::Finishing => self.replies.clone(),
        }
    }
}
