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
    /// What one user has taken, if this is a [`Budget::share`].
    own: Option<Arc<AtomicUsize>>,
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
        Self { pool: Arc::default(), bound: bytes, own: None }
    }

    /// The same budget with a lower bound, which leaves the rest to more important work.
    pub fn up_to(&self, bytes: usize) -> Self {
        Self { bound: bytes.min(self.bound), ..self.clone() }
    }

    /// The same budget for one user, such as a connection or a namespace.
    ///
    /// A share must leave free a quarter as much as it holds. So one user gets at most four fifths
    /// of the budget, and a user who holds little finds room beside it.
    pub fn share(&self) -> Self {
        Self { own: Some(Arc::default()), ..self.clone() }
    }

    pub fn used(&self) -> usize {
        self.pool.used.load(SeqCst)
    }

    pub fn is_spent(&self) -> bool {
        self.used() >= self.limit()
    }

    /// More is used than any one share can take, so users that are idle should give way.
    pub fn is_nearly_spent(&self) -> bool {
        self.used() >= self.bound / 10 * 9
    }

    /// Whether this share alone holds half of the budget.
    pub fn holds_half(&self) -> bool {
        self.held() >= self.bound / 2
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
        let mut room = self.empty_room();
        room.note(bytes);
        room
    }

    /// The use of the whole pool from which this budget refuses more.
    fn limit(&self) -> usize {
        self.bound.saturating_sub(self.held() / 4)
    }

    fn held(&self) -> usize {
        self.own.as_ref().map_or(0, |own| own.load(SeqCst))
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
        let (pool, limit) = (&self.budget.pool, self.budget.limit());
        if bytes > self.bytes {
            let grow = |used| (used < limit).then_some(used + bytes - self.bytes);
            if pool.used.try_update(SeqCst, SeqCst, grow).is_err() {
                return false;
            }
        } else if bytes < self.bytes {
            pool.used.fetch_sub(self.bytes - bytes, SeqCst);
            pool.freed.notify_one();
        }
        self.note(bytes);
        true
    }

    fn note(&mut self, bytes: usize) {
        if let Some(own) = &self.budget.own {
            // Atomic sums wrap, so this subtracts when the room shrinks.
            own.fetch_add(bytes.wrapping_sub(self.bytes), SeqCst);
        }
        self.bytes = bytes;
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

#[cfg(test)]
mod tests {
    use std::iter;

    use super::*;

    fn take_all(budget: &Budget) -> Vec<Room> {
        iter::from_fn(|| budget.take(1)).collect()
    }

    #[test]
    fn a_lower_bound_leaves_the_rest_and_dropping_gives_all_back() {
        let budget = Budget::new(100);
        let rooms = [take_all(&budget.up_to(60)), take_all(&budget)];
        assert_eq!(rooms.each_ref().map(Vec::len), [60, 40]);
        drop(rooms);
        assert_eq!(budget.used(), 0);
    }

    #[test]
    fn greedy_shares_leave_room_for_a_light_one() {
        let budget = Budget::new(10_000);
        let greedy = [budget.share(), budget.share(), budget.share()];
        let rooms = greedy.each_ref().map(take_all);
        assert_eq!(rooms[0].len(), 8000);
        assert!(budget.share().take(1).is_some());
        drop(rooms);
        assert_eq!(take_all(&greedy[0]).len(), 8000);
    }
}
