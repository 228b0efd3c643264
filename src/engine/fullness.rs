//! Watches whether the store answers, and how full it is.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use tokio::time::{Instant, sleep};

use super::{headroom::Measure, loads::Loads, shared::Shared};
use crate::{
    ledger::keys,
    policy::MAX_RESPONSE_BYTES,
    store::{self, Fullness, Read},
};

const PERIOD: Duration = Duration::from_millis(500);
/// How long the store may be silent before the replica is unready. This outlasts a failover, which
/// would otherwise make every replica unready at once.
const GRACE: Duration = Duration::from_secs(3);
/// Refusals that are closer together than this are logged once.
const QUIET: Duration = Duration::from_secs(60);

pub async fn watch(shared: Arc<Shared>, full_at: f64) {
    let mut last_answer: Option<Instant> = None;
    let mut has_warned = false;
    let mut gauge = Gauge { full_at, loads: Loads::new(), last_refusal: None };
    loop {
        // The probe is a read, because a store can report its size even without a quorum.
        match shared.store.read(Read::Key(keys::TICKS)).await {
            Ok(_) => {
                last_answer = Some(Instant::now());
                if let Err(error) = gauge.measure(&shared).await {
                    tracing::debug!(%error, "the store's size is unknown");
                }
                shared.ready.send_if_modified(|ready| !std::mem::replace(ready, true));
                if std::mem::take(&mut has_warned) {
                    tracing::info!("the store answers");
                }
            }
            Err(error) if !has_warned && last_answer.is_none_or(|last| last.elapsed() > GRACE) => {
                has_warned = true;
                shared.ready.send_replace(false);
                tracing::warn!(%error, "not ready, until the store answers");
            }
            Err(_) => {}
        }
        sleep(PERIOD).await;
    }
}

struct Gauge {
    full_at: f64,
    loads: Loads,
    /// When a new key was last refused to keep space for the Commits of granted work.
    last_refusal: Option<Instant>,
}

impl Gauge {
    async fn measure(&mut self, shared: &Shared) -> Result<(), store::Error> {
        // A Commit moves bytes from a replica's load into the store. Reading the loads before the
        // store's size may count such bytes twice, but the other order could miss them.
        let others = self.loads.of_others(shared).await?;
        let (own, written) = {
            let mut headroom = shared.headroom();
            headroom.age(Instant::now());
            (headroom.own(), headroom.written())
        };
        let fullness = shared.store.fullness().await?;
        note_fullness(shared, fullness, self.full_at).await;

        let limit = fullness.quota.map(|quota| (quota as f64 * self.full_at) as u64);
        let free = limit.map(|limit| limit.saturating_sub(fullness.used));
        let measure = free.map(|free| Measure { free, others, written, own });
        let has_refused = shared.headroom().measured(measure);
        if has_refused
            && self.last_refusal.replace(Instant::now()).is_none_or(|last| last.elapsed() > QUIET)
        {
            tracing::warn!(
                holds = own.plus(others).holds,
                free,
                "refusing new keys to keep space for the Commits of work in progress: raise the \
                 store's quota, or lower max_response_bytes"
            );
        }

        let need = own.need(MAX_RESPONSE_BYTES as u64);
        let needs_over =
            |parts| !fullness.exhausted && free.is_some_and(|free| need > free / parts);
        self.loads.publish(shared, needs_over(16).then_some(own)).await?;
        if needs_over(4) || has_refused {
            self.loads.forget_committed(shared).await?;
        }
        Ok(())
    }
}

async fn note_fullness(shared: &Shared, fullness: Fullness, full_at: f64) {
    shared.metrics.measured(fullness);
    let Fullness { used, quota, exhausted } = fullness;
    let is_full = exhausted || quota.is_some_and(|quota| used as f64 >= quota as f64 * full_at);
    match (shared.nearly_full.swap(is_full, Ordering::Relaxed), is_full) {
        (false, true) => {
            tracing::error!(used, quota, exhausted, "the store is full: refusing new keys")
        }
        (true, false) => tracing::info!(used, quota, "the store has room: accepting new keys"),
        // etcd measures itself only as it writes, and refusing new keys may have ended all writes.
        // Granting a lease is a write that leaves no history.
        (true, true) if !exhausted => drop(shared.store.grant(1).await),
        _ => {}
    }
}
