//! Writes out a ledger as it was at one instant.

use anyhow::{Result, ensure};
use foldhash::{HashMap, HashSet};
use futures_util::future::try_join_all;
use tokio::io::AsyncWrite;

use super::{
    file::{Item, Lease, Progress, Totals, Writer},
    import_mark::{ImportMark, UNFINISHED},
    own_keys::OwnKeys,
    patiently,
};
use crate::{
    ledger::layout::{IMPORT, Role},
    store::{Entry, Error, LeaseId, Read, Store, View},
};

const LEASES_AT_ONCE: usize = 64;

/// Memory does not grow with the ledger, but for a few bytes for each lease.
pub async fn export(
    store: &dyn Store,
    output: impl AsyncWrite + Unpin,
    progress: Progress<'_>,
) -> Result<Totals> {
    let view = store.view().await?;
    let mark = ImportMark::of(view.read(Read::Key(IMPORT)).await?.first())?;
    ensure!(!mark.unfinished, UNFINISHED);

    let mut writer = Writer::begin(output, view.revision() + mark.offset, progress).await?;
    let mut keys = OwnKeys::new(&*view, &[Role::Contents, Role::Timing]);
    let mut seconds_left = HashMap::default();
    while let Some(page) = keys.page().await? {
        time_new_leases(&*view, &page, &mut seconds_left).await?;
        for Entry { key, value, lease, .. } in page {
            let lease = lease.map(|id| Lease { id: id.0, seconds_left: seconds_left[&id] });
            // If a lease has ended since the view was taken, all its keys have expired.
            if lease.is_none_or(|lease| lease.seconds_left > 0) {
                writer.push(Item { key, value, lease }).await?;
            }
        }
    }
    writer.finish().await
}

/// Even when all its records have expired, a ledger keeps its count of ticks or its import's mark.
pub async fn has_held_a_ledger(store: &dyn Store) -> Result<bool, Error> {
    let view = store.view().await?;
    let mut keys = OwnKeys::new(&*view, &[Role::Contents, Role::Timing, Role::Local]);
    Ok(keys.page().await?.is_some())
}

/// Asks about each lease only once, so that its keys are exported all together or not at all.
async fn time_new_leases(
    view: &dyn View,
    page: &[Entry],
    seconds_left: &mut HashMap<LeaseId, u64>,
) -> Result<(), Error> {
    let leases = page.iter().filter_map(|entry| entry.lease);
    let new: HashSet<_> = leases.filter(|lease| !seconds_left.contains_key(lease)).collect();
    for leases in Vec::from_iter(new).chunks(LEASES_AT_ONCE) {
        let asked: Vec<_> =
            leases.iter().map(|&it| patiently(move || view.seconds_left(it))).collect();
        seconds_left.extend(leases.iter().copied().zip(try_join_all(asked).await?));
    }
    Ok(())
}
