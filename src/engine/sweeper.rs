//! Removes what leases alone would keep for ever.
//!
//! A restart of etcd or a new leader gives every lease its full time again, so a long one may
//! never end; and an uncommitted record has no lease. Every replica sweeps, and none needs to.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;

use super::{context::Context, scan::Scan, shared::Shared};
use crate::{
    ledger::{Error, Sweep, Ticks, keys},
    store::{Entry, Guard, Read, Seen, Step, Write},
};

const LEASES_AT_ONCE: usize = 256;
/// A pass over a million records takes about seven minutes.
const SCAN_PAGE: usize = 500;
const SCAN_PAUSE: Duration = Duration::from_millis(200);
const PASSES_PER_TICK: u32 = 12;

/// Raises the count of ticks once it has stood still for a period, and revokes overdue leases.
pub async fn tick(shared: Arc<Shared>) {
    loop {
        if let Err(error) = tick_once(&shared).await {
            tracing::debug!(%error, "the sweeper could not tick");
            sleep(shared.ticks.period / PASSES_PER_TICK).await;
        }
    }
}

async fn tick_once(shared: &Shared) -> Result<(), Error> {
    let seen = shared.store.read(Read::Key(keys::TICKS)).await?.pop();
    let period = sleep(shared.ticks.period);
    let tick = Ticks::decode(seen.as_ref())?;
    if let Err(error) = revoke_overdue(shared, tick).await {
        tracing::debug!(%error, "the sweeper could not revoke overdue leases");
    }
    period.await;

    let raise = Step {
        guards: vec![Guard::Unchanged { key: keys::TICKS, seen: Seen::of(seen.as_ref()) }],
        writes: vec![Write::Put { key: keys::TICKS, value: Ticks::encode(tick + 1), lease: None }],
        reads: Vec::new(),
    };
    shared.store.apply(&[raise]).await?;
    Ok(())
}

async fn revoke_overdue(shared: &Shared, tick: u64) -> Result<(), Error> {
    loop {
        let (start, end) = (keys::DUES, keys::due_after(tick));
        let overdue = shared
            .store
            .read(Read::Range { start, end, limit: LEASES_AT_ONCE, keys_only: false })
            .await?;
        let leases: Vec<_> = overdue.iter().filter_map(|entry| entry.lease).collect();
        for lease in &leases {
            shared.store.revoke(*lease).await?;
        }
        if leases.len() < LEASES_AT_ONCE {
            return Ok(());
        }
    }
}

/// Slowly walks all records, counts the abandoned ones and removes those past their retention.
pub async fn scan(shared: Arc<Shared>) {
    let pause = shared.ticks.period / PASSES_PER_TICK;
    loop {
        let (mut scan, mut abandoned) = (Scan::new(keys::RECORDS), 0);
        while !scan.is_done() {
            match scan.page(&*shared.store, SCAN_PAGE, true).await {
                Ok(entries) => {
                    abandoned += sweep(&shared, &entries).await;
                    sleep(SCAN_PAUSE.mul_f64(entries.len() as f64 / SCAN_PAGE as f64)).await;
                }
                Err(_) => sleep(pause).await,
            }
        }
        shared.metrics.counted_abandoned(abandoned);
        sleep(pause).await;
    }
}

async fn sweep(shared: &Shared, entries: &[Entry]) -> u64 {
    let namespaces = shared.namespaces();
    let uncommitted = entries.iter().filter(|entry| entry.lease.is_none());
    let admitted = uncommitted.filter_map(|entry| {
        shared
            .admit(Sweep::new(&namespaces, &entry.key, shared.ticks).ok()?, &Context::default())
            .ok()
    });
    let (calls, replies): (Vec<_>, Vec<_>) = admitted.unzip();
    shared.inbox.send(calls);

    let mut abandoned = 0;
    for pending in replies {
        match pending.reply().await {
            Ok((is_abandoned, _)) => abandoned += u64::from(is_abandoned),
            Err(error) => tracing::debug!(%error, "the sweeper passed over a record"),
        }
    }
    abandoned
}
