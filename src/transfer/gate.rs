//! Stands between a replica and its store, and applies what an import left there.
//!
//! It refuses every call while an import is unfinished. After an import it adds an offset to every
//! revision, because a fence is a revision and etcd cannot be told to raise its own.

use std::{
    sync::{Arc, Mutex, PoisonError, Weak},
    time::Duration,
};

use anyhow::ensure;
use async_trait::async_trait;
use bytes::Bytes;
use tokio::time::{Instant, sleep, timeout};

use super::import_mark::{ImportMark, UNFINISHED};
use crate::store::{
    Error, Fullness, Guard, LeaseId, Revision, Seen, Step, StepResult, Store, View,
};

/// How soon a running replica notices that an import has begun or finished.
pub const LOOK_EVERY: Duration = Duration::from_millis(500);
/// For how long a replica trusts the mark that it has read. An import waits this long to begin.
pub const TRUSTED_FOR: Duration = LOOK_EVERY.saturating_mul(2);
/// A replica starts even if its store does not answer in this time. It then stays unready.
const FIRST_LOOK: Duration = Duration::from_secs(1);

pub struct Gate {
    store: Arc<dyn Store>,
    /// This is `None` until the store has answered once.
    latest: Mutex<Option<Look>>,
}

#[derive(Clone, Copy)]
struct Look {
    began: Instant,
    mark: ImportMark,
}

impl Gate {
    /// Fails if the store says at once that its import is unfinished.
    pub async fn open(store: Arc<dyn Store>) -> anyhow::Result<Arc<Self>> {
        let gate = Arc::new(Self { store, latest: Mutex::default() });
        if let Ok(Ok(mark)) = timeout(FIRST_LOOK, gate.look()).await {
            ensure!(!mark.unfinished, UNFINISHED);
        }
        tokio::spawn(keep_looking(Arc::downgrade(&gate)));
        Ok(gate)
    }

    async fn look(&self) -> Result<ImportMark, Error> {
        let began = Instant::now();
        let mark = ImportMark::read(&*self.store).await?;
        let mut latest = self.latest();
        // Answers can arrive out of order.
        let newer = latest.filter(|look| look.began > began);
        Ok(latest.insert(newer.unwrap_or(Look { began, mark })).mark)
    }

    async fn offset(&self) -> Result<Revision, Error> {
        // A replica that was frozen or cut off may have missed an import.
        let trusted = self.latest().filter(|look| look.began.elapsed() < TRUSTED_FOR);
        let mark = match trusted {
            Some(look) => look.mark,
            None => self.look().await?,
        };
        if mark.unfinished { Err(Error::Unavailable(UNFINISHED.into())) } else { Ok(mark.offset) }
    }

    fn latest(&self) -> std::sync::MutexGuard<'_, Option<Look>> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn keep_looking(gate: Weak<Gate>) {
    loop {
        sleep(LOOK_EVERY).await;
        let Some(gate) = gate.upgrade() else { return };
        let _ = gate.look().await;
    }
}

/// A revision that a replica remembers from before the import becomes one that no key has.
fn lowered(seen: Seen, offset: Revision) -> Seen {
    match seen {
        Seen::At(revision) if revision > offset => Seen::At(revision - offset),
        Seen::At(_) => Seen::At(-1),
        Seen::Absent => Seen::Absent,
    }
}

#[async_trait]
impl Store for Gate {
    async fn apply(&self, steps: &[Step]) -> Result<Vec<StepResult>, Error> {
        let offset = self.offset().await?;
        if offset == 0 {
            return self.store.apply(steps).await;
        }
        let mut steps = steps.to_vec();
        for guard in steps.iter_mut().flat_map(|step| &mut step.guards) {
            match guard {
                Guard::Unchanged { seen, .. } => *seen = lowered(*seen, offset),
                Guard::NothingNewer { revision, .. } => *revision = (*revision - offset).max(0),
            }
        }
        let mut results = self.store.apply(&steps).await?;
        for result in &mut results {
            match result {
                StepResult::Written(revision) => *revision += offset,
                StepResult::Read(found) => {
                    found.iter_mut().flatten().for_each(|entry| entry.revision += offset);
                }
            }
        }
        Ok(results)
    }

    async fn grant(&self, seconds: u64) -> Result<LeaseId, Error> {
        self.store.grant(seconds).await
    }

    async fn revoke(&self, lease: LeaseId) -> Result<(), Error> {
        self.offset().await?;
        self.store.revoke(lease).await
    }

    async fn changed(&self, key: Bytes, seen: Seen, patience: Duration) {
        let offset = self.latest().map_or(0, |look| look.mark.offset);
        self.store.changed(key, lowered(seen, offset), patience).await;
    }

    async fn fullness(&self) -> Result<Fullness, Error> {
        self.store.fullness().await
    }

    async fn unleased(
        &self,
        prefix: Bytes,
        after: Bytes,
        limit: usize,
    ) -> Result<Vec<Bytes>, Error> {
        self.store.unleased(prefix, after, limit).await
    }

    /// A view keeps the store's own revisions. An export reads the offset from the view itself.
    async fn view(&self) -> Result<Box<dyn View>, Error> {
        self.store.view().await
    }
}
