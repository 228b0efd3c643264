//! The memory for responses, in which room follows the bytes and nobody waits for ever.

use std::time::Duration;

use tokio::time::timeout;

use crate::memory::{Budget, Room};

/// A response this small never waits for room: it is part of what its request counts for.
pub const SMALL_RESPONSE_BYTES: usize = 16 << 10;

const ROOM_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct ResponseBudget {
    whole: Budget,
    /// The part in which a response takes room as its bytes arrive. Responses that each held some
    /// room could wait for one another for ever, so the rest of the budget goes only to a response
    /// that takes at once all that it can need.
    gradual: Budget,
}

impl ResponseBudget {
    pub fn new(bytes: usize) -> Self {
        let whole = Budget::new(bytes);
        Self { gradual: whole.up_to(bytes / 4 * 3), whole }
    }

    /// Responses are about to wait for room.
    pub fn is_short(&self) -> bool {
        self.gradual.is_spent()
    }

    pub fn empty_room(&self) -> Room {
        self.gradual.empty_room()
    }

    /// Makes room for the `bytes` so far of a response that can reach `most`. Returns false if no
    /// room came in time.
    pub async fn grow(&self, room: &mut Room, bytes: usize, most: usize) -> bool {
        if bytes <= room.bytes().max(SMALL_RESPONSE_BYTES) || room.resize(bytes) {
            return true;
        }
        let enough = timeout(ROOM_PATIENCE, self.whole.wait_for(most)).await;
        enough.map(|enough| *room = enough).is_ok()
    }

    /// Room for a response that has been read, and that must be sent whatever the budget says.
    pub fn count(&self, bytes: usize) -> Room {
        self.whole.count(bytes)
    }

    /// Room for a response that has been read, and that the client can ask for again.
    pub fn take(&self, bytes: usize) -> Option<Room> {
        if bytes <= SMALL_RESPONSE_BYTES { Some(self.count(bytes)) } else { self.whole.take(bytes) }
    }
}
