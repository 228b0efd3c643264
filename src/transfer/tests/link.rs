//! A bad link to a store. It can be cut, and it always delays the first batch of deletes.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;

use crate::{
    ledger::layout::IMPORT,
    store::{Error, Fullness, LeaseId, Seen, Step, StepResult, Store, View, Write},
};

pub struct Link {
    store: Arc<dyn Store>,
    is_cut: AtomicBool,
    /// These steps reach the store after each later batch that puts a ledger's key.
    delayed: OnceLock<Vec<Step>>,
}

impl Link {
    pub fn to(store: &Arc<dyn Store>) -> Self {
        Self { store: store.clone(), is_cut: false.into(), delayed: OnceLock::new() }
    }

    pub fn set_cut(&self, is_cut: bool) {
        self.is_cut.store(is_cut, Relaxed);
    }

    pub fn has_delayed_a_delete(&self) -> bool {
        self.delayed.get().is_some()
    }
}

#[async_trait]
impl Store for Link {
    async fn apply(&self, steps: &[Step]) -> Result<Vec<StepResult>, Error> {
        if self.is_cut.load(Relaxed) {
            return Err(Error::Unavailable("the link is cut".into()));
        }
        let first = steps[0].writes.first();
        if matches!(first, Some(Write::Delete { .. })) && self.delayed.set(steps.to_vec()).is_ok() {
            return Err(Error::Unknown("there was no answer".into()));
        }
        let results = self.store.apply(steps).await;
        let is_filling = matches!(first, Some(Write::Put { key, .. }) if *key != IMPORT);
        if let Some(delayed) = self.delayed.get().filter(|_| is_filling) {
            self.store.apply(delayed).await?;
        }
        results
    }

    async fn grant(&self, seconds: u64) -> Result<LeaseId, Error> {
        self.store.grant(seconds).await
    }

    async fn revoke(&self, lease: LeaseId) -> Result<(), Error> {
        self.store.revoke(lease).await
    }

    async fn changed(&self, key: Bytes, seen: Seen, patience: Duration) {
        self.store.changed(key, seen, patience).await;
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

    async fn view(&self) -> Result<Box<dyn View>, Error> {
        self.store.view().await
    }
}
