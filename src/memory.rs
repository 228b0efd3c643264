//! Bounds on memory. Whoever keeps bytes on a caller's behalf first takes room from a budget.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use bytes::Bytes;
use tokio::sync::Notify;

/// So many bytes, for many users to share. Clones are the same budget.
#[derive(Clone)]
pub struct Budget {
    pool: Arc<Pool>,
    bound: usize,
}

#[derive(Default)]
struct Pool {
    used: AtomicUsize,
    freed: Notify,
}

/// A part of a budget, given back when it is dropped.
pub struct Room {
    budget: Budget,
    bytes: usize,
}

impl Budget {
    pub fn new(bytes: usize) -> Self {
        Self { pool: Arc::default(), bound: bytes }
    }

    /// The same budget with a lower bound, which leaves the rest to more important work.
    pub fn up_to(&self, bytes: usize) -> Self {
        Self { pool: self.pool.clone(), bound: bytes.min(self.bound) }
    }

    pub fn used(&self) -> usize {
        self.pool.used.load(SeqCst)
    }

    pub fn is_spent(&self) -> bool {
        self.used() >= self.bound
    }

    /// Room for nothing yet, which can grow.
    pub fn empty_room(&self) -> Room {
        Room { budget: self.clone(), bytes: 0 }
    }

    pub fn take(&self, bytes: usize) -> Option<Room> {
        let mut room = self.empty_room();
        room.resize(bytes).then_some(room)
    }

    pub async fn wait_for(&self, bytes: usize) -> Room {
        let mut room = self.empty_room();
        room.wait_to_resize(bytes).await;
        room
    }

    /// Counts bytes that are already in memory, even past the bound.
    pub fn count(&self, bytes: usize) -> Room {
        self.pool.used.fetch_add(bytes, SeqCst);
        Room { budget: self.clone(), bytes }
    }
}

impl Room {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Returns false, and stays as it is, if the budget is spent.
    ///
    /// The last growth may cross the bound, or a stream of small users would starve a large one.
    #[must_use]
    pub fn resize(&mut self, bytes: usize) -> bool {
        let Budget { pool, bound } = &self.budget;
        if bytes > self.bytes {
            let grow = |used| (used < *bound).then_some(used + bytes - self.bytes);
            if pool.used.try_update(SeqCst, SeqCst, grow).is_err() {
                return false;
            }
        } else if bytes < self.bytes {
            pool.used.fetch_sub(self.bytes - bytes, SeqCst);
            pool.freed.notify_one();
        }
        self.bytes = bytes;
        true
    }

    pub async fn wait_to_resize(&mut self, bytes: usize) {
        while !self.resize(bytes) {
            self.budget.pool.freed.notified().await;
        }
        // What was freed may be enough for the next in line too.
        self.budget.pool.freed.notify_one();
    }

    /// Ties the room to its content. It is given back when the last copy has been sent or dropped.
    pub fn fill<Content: AsRef<[u8]> + Send + 'static>(self, content: Content) -> Bytes {
        struct Filled<Content> {
            content: Content,
            _room: Room,
        }

        impl<Content: AsRef<[u8]>> AsRef<[u8]> for Filled<Content> {
            fn as_ref(&self) -> &[u8] {
                self.content.as_ref()
            }
        }

        Bytes::from_owner(Filled { content, _room: self })
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        let _ = self.resize(0);
    }
}
