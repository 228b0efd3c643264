//! The memory for calls in transit. Each kind of use has a budget of its own, so that a caller who
//! fills one budget cannot stop other kinds of call. Each connection has a share of every budget.

use super::method::Priority;
use crate::memory::Budget;

const MIB: usize = 1 << 20;

/// A message up to this size is covered by [`CALL_BYTES`], and needs no other room.
pub const SMALL_MESSAGE: usize = 8 << 10;
/// A small message, the call's task and its HTTP/2 stream.
pub const CALL_BYTES: usize = SMALL_MESSAGE + (4 << 10);
/// A call on a stream, which has no task or HTTP/2 stream of its own. The engine counts the rest.
pub const STREAMED_CALL_BYTES: usize = 2 << 10;
/// An open stream: its task, the frame and the small call that it is reading, and a few answers.
pub const STREAM_BYTES: usize = 32 << 10;
/// The most bytes that a client can send on one HTTP/2 stream before the service has read them.
pub const STREAM_WINDOW_BYTES: usize = 256 << 10;

pub struct Budgets {
    /// For calls that may start work.
    starting: InTransit,
    /// For calls that finish work, such as Commits.
    finishing: InTransit,
    /// Calls that need no credential, and so must not take room from those that do.
    pub open_calls: Budget,
    /// Open streams, apart from their calls.
    pub streams: Budget,
    /// Large replies that have not been sent.
    replies: Budget,
}

pub struct InTransit {
    /// Calls whose request is still arriving or whose reply is unsent, and all calls on streams.
    pub calls: Budget,
    /// What has arrived of large requests.
    pub requests: Budget,
}

impl InTransit {
    fn new() -> Self {
        Self { calls: Budget::new(32 * MIB), requests: Budget::new(48 * MIB) }
    }

    fn share(&self) -> Self {
        Self { calls: self.calls.share(), requests: self.requests.share() }
    }

    pub fn is_short(&self) -> bool {
        self.calls.is_nearly_spent() || self.requests.is_nearly_spent()
    }
}

impl Budgets {
    pub fn new() -> Self {
        Self {
            starting: InTransit::new(),
            finishing: InTransit::new(),
            open_calls: Budget::new(48 * MIB),
            streams: Budget::new(64 * MIB),
            replies: Budget::new(64 * MIB),
        }
    }

    /// The shares of one connection.
    pub fn share(&self) -> Self {
        Self {
            starting: self.starting.share(),
            finishing: self.finishing.share(),
            open_calls: self.open_calls.share(),
            streams: self.streams.share(),
            replies: self.replies.share(),
        }
    }

    pub fn in_transit(&self, priority: Priority) -> &InTransit {
        if priority == Priority::Finishing { &self.finishing } else { &self.starting }
    }

    pub fn replies(&self, priority: Priority) -> Budget {
        match priority {
            Priority::Starting => self.replies.up_to(48 * MIB),
            Priority::Mixed | Priority::Finishing => self.replies.clone(),
        }
    }

    pub fn refuses_calls(&self) -> bool {
        self.starting.calls.is_spent() || self.finishing.calls.is_spent()
    }

    pub fn has_calls(&self) -> bool {
        self.starting.calls.used() + self.finishing.calls.used() > 0
    }
}
