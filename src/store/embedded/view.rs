//! Reads the file as it was at one commit, without holding up the writer.

use std::sync::Arc;

use async_trait::async_trait;
use redb::ReadTransaction;

use super::damage::catch_panic;
use super::entries::{ROUND_BYTES, Recent};
use super::tables::{self, Uptime};
use crate::store::{Entry, Error, LeaseId, Read, Revision, View};

pub struct FileView(Arc<Frozen>);

struct Frozen {
    txn: ReadTransaction,
    recent: Recent,
    revision: Revision,
    uptime: Uptime,
}

impl FileView {
    pub fn new(txn: ReadTransaction, uptime: Uptime) -> Result<Self, redb::Error> {
        let recent = Recent::load(&txn, ROUND_BYTES)?;
        let revision = tables::summary(&txn)?.totals.revision;
        Ok(Self(Arc::new(Frozen { txn, recent, revision, uptime })))
    }

    async fn look<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Frozen) -> Result<T, redb::Error> + Send + 'static,
    ) -> Result<T, Error> {
        let frozen = self.0.clone();
        let answer = tokio::task::spawn_blocking(move || catch_panic(|| look(&frozen))).await;
        let answer = answer.map_err(|error| Error::Unavailable(error.to_string()))?;
        answer.map_err(|error| Error::Unavailable(error.to_string()))
    }
}

#[async_trait]
impl View for FileView {
    fn revision(&self) -> Revision {
        self.0.revision
    }

    async fn read(&self, read: Read) -> Result<Vec<Entry>, Error> {
        self.look(move |frozen| tables::read_one(&frozen.txn, &frozen.recent, &read)).await
    }

    async fn seconds_left(&self, lease: LeaseId) -> Result<u64, Error> {
        let ending = self.look(move |frozen| tables::ending(&frozen.txn, lease)).await?;
        Ok(ending.map_or(0, |ending| ending.saturating_sub(self.0.uptime).div_ceil(1000)))
    }
}
