//! Shared leases, granted ahead of need and never renewed.
//!
//! A lease lasts at least its time to live, counted from when its grant was sent. Any hold or
//! record that may end shortly before the lease does can share it. Only the monotonic clock is
//! used, so a wrong time of day cannot end anything early.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::time::{Instant, sleep};

use super::shared::{RETRY_PAUSE, Shared};
use crate::{
    ledger::{Marker, Snapshot, Ticks, keys},
    store::{self, Guard, LeaseId, Read, Revision, Seen, Step, StepResult, Write},
};

const SECOND: Duration = Duration::from_secs(1);
/// The most keys that one call puts on leases, with room to spare.
const MIN_KEYS_PER_LEASE: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Hold,
    Retention,
}

impl Purpose {
    /// How much longer than `length` a lease may last. New keys can join it for that long.
    fn slack(self, length: Duration) -> Duration {
        match self {
            // A hold may end up to 3 s or 10% late. etcd can be a second late itself, so we use
            // a second less.
            Self::Hold => (length / 10).max(3 * SECOND) - SECOND,
            Self::Retention => (length / 20).clamp(2 * SECOND, 60 * SECOND),
        }
    }
}

struct Lease {
    /// Matches the lease with its grant, when that comes back.
    number: u64,
    purpose: Purpose,
    /// The lease's id and the revision of its own key, once that key is written.
    granted: Option<Marker>,
    end: Instant,
    /// After this time, less of the lease is left than the length that it was granted for.
    shared_until: Instant,
    keys_left: usize,
}

pub struct Leases {
    shared: Arc<Shared>,
    keys_per_lease: usize,
    /// Oldest first.
    leases: Vec<Lease>,
    grants: FuturesUnordered<BoxFuture<'static, Grant>>,
    granted_so_far: u64,
    /// Extra slack for a slow store, whose leases would otherwise be too old when they arrive.
    lag: Duration,
    /// No lease is asked for until then, because the store is out of space.
    exhausted_until: Option<Instant>,
}

struct Grant {
    number: u64,
    took: Duration,
    result: Result<Marker, store::Error>,
}

impl Leases {
    pub fn new(shared: Arc<Shared>, keys_per_lease: usize) -> Self {
        Self {
            shared,
            // The lease's own key takes one of the places.
            keys_per_lease: keys_per_lease.max(MIN_KEYS_PER_LEASE) - 1,
            leases: Vec::new(),
            grants: FuturesUnordered::new(),
            granted_so_far: 0,
            lag: Duration::ZERO,
            exhausted_until: None,
        }
    }

    pub fn hold(&mut self, length: Duration, now: Instant) -> Option<Marker> {
        self.find(Purpose::Hold, length, now)?.granted
    }

    pub fn retention(&mut self, length: Duration, now: Instant) -> Option<LeaseId> {
        // Retention counts from the write, which is still to come.
        let lease = self.find(Purpose::Retention, length + SECOND, now)?;
        lease.keys_left -= 1;
        lease.granted.map(|marker| marker.lease)
    }

    /// Waits for the next grant to succeed or fail. Returns `None` at once if no grant is under
    /// way.
    pub async fn next_grant(&mut self) -> Option<()> {
        let Grant { number, took, result } = self.grants.next().await?;
        let index = self.leases.iter().position(|lease| lease.number == number);
        match (result, index) {
            (Ok(marker), index) => {
                self.lag = if took > SECOND / 2 { took.min(4 * SECOND) } else { Duration::ZERO };
                index.into_iter().for_each(|index| self.leases[index].granted = Some(marker));
            }
            (Err(error), _) => {
                self.leases.retain(|lease| lease.number != number);
                if error == store::Error::Full {
                    self.note_exhausted();
                }
            }
        }
        Some(())
    }

    pub fn note_exhausted(&mut self) {
        self.exhausted_until = Some(Instant::now() + SECOND);
    }

    pub fn is_exhausted(&self, now: Instant) -> bool {
        self.exhausted_until.is_some_and(|until| now < until)
    }

    /// Forgets each lease for holds whose marker a read found to be gone.
    pub fn check_markers(&mut self, snapshot: &Snapshot) {
        self.leases.retain(|lease| {
            let marker = lease.granted.filter(|_| lease.purpose == Purpose::Hold);
            marker.is_none_or(|Marker { lease, revision }| {
                let found = snapshot.get(&Read::Key(keys::marker(lease)));
                found.is_none_or(|found| found.iter().any(|entry| entry.revision == revision))
            })
        });
    }

    /// Forgets every granted lease, because the store does not say which one has ended.
    pub fn forget_all(&mut self) {
        self.leases.retain(|lease| lease.granted.is_none());
    }

    /// Finds a granted lease that fits. Also asks for a new lease if those that fit are running
    /// out.
    fn find(&mut self, purpose: Purpose, length: Duration, now: Instant) -> Option<&mut Lease> {
        self.leases.retain(|lease| lease.keys_left > 0 && lease.shared_until >= now);
        let slack = purpose.slack(length) + self.lag;
        let serves_until = |lease: &Lease, until: Instant| {
            lease.purpose == purpose && (until + length..=now + length + slack).contains(&lease.end)
        };

        let soon = now + (slack / 4).min(SECOND).min(purpose.slack(length) - SECOND);
        let lasting = self
            .leases
            .iter()
            .filter(|lease| serves_until(lease, soon) && lease.shared_until >= soon);
        let is_short =
            lasting.map(|lease| lease.keys_left).sum::<usize>() < self.keys_per_lease * 3 / 4;
        if is_short && !self.is_exhausted(now) {
            self.ask(purpose, length, (length + slack).as_secs(), now);
        }
        self.leases.iter_mut().find(|lease| lease.granted.is_some() && serves_until(lease, now))
    }

    fn ask(&mut self, purpose: Purpose, length: Duration, seconds: u64, now: Instant) {
        self.granted_so_far += 1;
        let (number, shared) = (self.granted_so_far, self.shared.clone());
        let end = now + Duration::from_secs(seconds);
        let (shared_until, keys_left) = (end - length, self.keys_per_lease);
        self.leases.push(Lease { number, purpose, granted: None, end, shared_until, keys_left });
        self.grants.push(Box::pin(async move {
            let result = grant(&shared, purpose, seconds).await;
            if result.as_ref().is_err_and(|error| *error != store::Error::Full) {
                sleep(RETRY_PAUSE).await;
            }
            Grant { number, took: now.elapsed(), result }
        }));
    }
}

/// Grants a lease and writes the lease's own key. For holds, that key is the marker. For retention,
/// the key says when the lease is due, so that the sweeper can revoke a lease that restarts of the
/// store have kept alive.
async fn grant(shared: &Shared, purpose: Purpose, seconds: u64) -> Result<Marker, store::Error> {
    let lease = shared.store.grant(seconds).await?;
    let key = match purpose {
        Purpose::Hold => keys::marker(lease),
        Purpose::Retention => {
            let ticks = shared.store.read(Read::Key(keys::TICKS)).await?;
            // If the count is unreadable, the lease is never overdue, so nothing goes early.
            let tick = Ticks::decode(ticks.first()).unwrap_or(u64::MAX);
            keys::due(shared.ticks.after(tick, Duration::from_secs(seconds)), lease)
        }
    };
    let step = Step {
        guards: vec![Guard::Unchanged { key: key.clone(), seen: Seen::Absent }],
        writes: vec![Write::Put { key: key.clone(), value: Bytes::new(), lease: Some(lease) }],
        reads: vec![Read::Key(key)],
    };
    let revision: Option<Revision> = match shared.store.apply(&[step]).await?.pop() {
        Some(StepResult::Written(revision)) => Some(revision),
        Some(StepResult::Read(found)) => found.iter().flatten().next().map(|entry| entry.revision),
        None => None,
    };
    Ok(Marker { lease, revision: revision.ok_or(store::Error::LeaseEnded)? })
}
