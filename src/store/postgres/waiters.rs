//! Calls that wait for a key to change.
//!
//! A pooler does not carry LISTEN, so this polls: one query for all the replica's waiters, and
//! none while nobody waits.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep};
use tokio_postgres::types::Type;

use super::pool::Pool;
use crate::store::{Revision, Seen};

const SHORTEST_PAUSE: Duration = Duration::from_millis(15);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Waiters {
    arrived: Mutex<Vec<Waiter>>,
    arrival: Notify,
}

struct Waiter {
    key: Bytes,
    seen: Seen,
    wake: oneshot::Sender<()>,
}

impl Waiters {
    pub async fn changed(&self, key: Bytes, seen: Seen) {
        let (wake, woken) = oneshot::channel();
        self.arrived().push(Waiter { key, seen, wake });
        self.arrival.notify_one();
        let _ = woken.await;
    }

    pub async fn poll(&self, pool: &Pool) {
        let mut waiting = Vec::new();
        loop {
            waiting.append(&mut self.arrived());
            waiting.retain(|waiter| !waiter.wake.is_closed());
            if waiting.is_empty() {
                self.arrival.notified().await;
                continue;
            }
            let began = Instant::now();
            let Some(revisions) = revisions(pool, &waiting).await else {
                sleep(LONGEST_PAUSE).await;
                continue;
            };
            let has_changed = |waiter: &mut Waiter| match (revisions[&waiter.key], waiter.seen) {
                (0, seen) => seen != Seen::Absent,
                (_, Seen::Absent) => true,
                (revision, Seen::At(seen)) => revision > seen,
            };
            waiting.extract_if(.., has_changed).for_each(|waiter| _ = waiter.wake.send(()));
            // Many waiters make a slow query, which then runs less often.
            sleep((4 * began.elapsed()).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        }
    }

    fn arrived(&self) -> MutexGuard<'_, Vec<Waiter>> {
        self.arrived.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// An absent key has the revision 0.
async fn revisions(pool: &Pool, waiters: &[Waiter]) -> Option<HashMap<Bytes, Revision>> {
    let keys: HashSet<_> = waiters.iter().map(|waiter| &waiter.key).collect();
    let list: Vec<_> = keys.iter().map(|key| &key[..]).collect();
    let rows = pool.query("select semel.revisions_of($1)", &[(&list, Type::BYTEA_ARRAY)]).await;
    let revisions: Vec<Revision> = rows.ok()?[0].get(0);
    Some(keys.into_iter().cloned().zip(revisions).collect())
}
