//! Watches whether the store answers, and how full it is.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use tokio::time::{Instant, sleep};

use super::Shared;
use crate::{
    ledger::keys,
    store::{Fullness, Read},
};

const PERIOD: Duration = Duration::from_millis(500);
/// Longer than a failover, which would otherwise make every replica unready at once.
const GRACE: Duration = Duration::from_secs(3);

pub async fn watch(shared: Arc<Shared>, full_at: f64) {
    let mut last_answer: Option<Instant> = None;
    let mut has_warned = false;
    loop {
        // Unlike the store's size, a read needs its quorum.
        match shared.store.read(Read::Key(keys::TICKS)).await {
            Ok(_) => {
                last_answer = Some(Instant::now());
                match shared.store.fullness().await {
                    Ok(fullness) => note_fullness(&shared, fullness, full_at).await,
                    Err(error) => tracing::debug!(%error, "the store's size is unknown"),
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
        // A lease is one that leaves no history.
        (true, true) if !exhausted => drop(shared.store.grant(1).await),
        _ => {}
    }
}
