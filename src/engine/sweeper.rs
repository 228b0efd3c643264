//! Removes what leases alone would keep for ever.
//!
//! A restart of etcd or a new leader gives every lease its full time again, so a long lease may
//! never end. An uncommitted record has no lease at all. Every replica sweeps, so that no replica
//! has to be chosen for the job.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::time::sleep;

use super::{context::Context, shared::Shared};
use crate::{
    ledger::{Error, Sweep, Ticks, keys, layout},
    store::{self, Guard, Read, Seen, Step, Write},
};

const LEASES_AT_ONCE: usize = 256;
/// At this pace, a pass over a million uncommitted records takes about seven minutes.
const SWEEP_PAGE: usize = 500;
const SWEEP_PAUSE: Duration = Duration::from_millis(200);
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
    let Some(seen) = shared.store.read(Read::Key(keys::TICKS)).await?.pop() else {
        // The first count is written without waiting, because an export recognises a nested ledger
        // by this key.
        return set_ticks(shared, Seen::Absent, 0).await;
    };
    let period = sleep(shared.ticks.period);
    let tick = Ticks::decode(Some(&seen))?;
    if let Err(error) = revoke_overdue(shared, tick).await {
        tracing::debug!(%error, "the sweeper could not revoke overdue leases");
    }
    period.await;
    set_ticks(shared, Seen::At(seen.revision), tick.saturating_add(1)).await
}

/// Does nothing if another replica has written the count since it was seen.
async fn set_ticks(shared: &Shared, seen: Seen, tick: u64) -> Result<(), Error> {
    let step = Step {
        guards: vec![Guard::Unchanged { key: keys::TICKS, seen }],
        writes: vec![Write::Put { key: keys::TICKS, value: Ticks::encode(tick), lease: None }],
        reads: Vec::new(),
    };
    shared.store.apply(&[step]).await?;
    Ok(())
}

async fn revoke_overdue(shared: &Shared, tick: u64) -> Result<(), Error> {
    loop {
        let (start, end) = (keys::DUES, keys::due_after(tick));
        let overdue = shared
            .store
            .read(Read::Range { start, end, limit: LEASES_AT_ONCE, keys_only: false })
            .await?;
        let dues = overdue.iter().filter(|entry| layout::is_well_formed(&entry.key));
        let leases: Vec<_> = dues.filter_map(|entry| entry.lease).collect();
        for lease in &leases {
            shared.store.revoke(*lease).await?;
        }
        if leases.len() < LEASES_AT_ONCE {
            return Ok(());
        }
    }
}

/// Goes through the uncommitted records again and again. It counts the abandoned ones, and removes
/// those that are past their retention.
pub async fn scan(shared: Arc<Shared>) {
    loop {
        match count_and_sweep(&shared).await {
            Ok(abandoned) => shared.metrics.counted_abandoned(abandoned),
            Err(error) => tracing::debug!(%error, "the sweeper could not list uncommitted records"),
        }
        sleep(shared.ticks.period / PASSES_PER_TICK).await;
    }
}

async fn count_and_sweep(shared: &Shared) -> Result<u64, store::Error> {
    let (mut after, mut abandoned) = (Bytes::new(), 0);
    loop {
        // A record has no lease exactly while it is uncommitted.
        let mut page = shared.store.unleased(keys::RECORDS, after, SWEEP_PAGE).await?;
        abandoned += sweep(shared, &page).await;
        if page.len() < SWEEP_PAGE {
            return Ok(abandoned);
        }
        after = page.pop().expect("the page is full");
        sleep(SWEEP_PAUSE).await;
    }
}

/// Returns how many of these records are abandoned and stay.
async fn sweep(shared: &Shared, records: &[Bytes]) -> u64 {
    let namespaces = shared.namespaces();
    let admitted = records.iter().filter_map(|key| {
        shared.admit(Sweep::new(&namespaces, key, shared.ticks).ok()?, &Context::default()).ok()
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
