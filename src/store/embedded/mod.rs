//! The store in one local file, on redb.

mod damage;
mod data_file;
mod entries;
mod folder;
mod opening;
mod rest;
mod tables;
#[cfg(test)]
pub mod tests;
mod view;
mod watchers;
mod writer;

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Context;
use async_trait::async_trait;
use bytes::Bytes;
use redb::backends::FileBackend;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use self::data_file::DataFile;
use self::folder::Folder;
use self::opening::Mount;
use self::watchers::Watchers;
use self::writer::{Job, Reply};
use super::{Error, Fullness, LeaseId, Seen, Step, StepResult, Store, View, rules};

const QUEUE_PLACES: usize = 1024;
/// A call ends after this long, even if the disk hangs.
const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// Between the parts of a walk, the writer is left to other calls for this long.
const WALK_PAUSE: Duration = Duration::from_millis(10);

pub struct Embedded {
    // Fields drop in order. The queue must close first, or the writer would never end.
    queue: mpsc::Sender<(Job, OwnedSemaphorePermit)>,
    _writer: JoinOnDrop,
    places: Arc<Semaphore>,
    watchers: Arc<Watchers>,
    call_timeout: Duration,
}

struct JoinOnDrop(Option<JoinHandle<()>>);

impl Drop for JoinOnDrop {
    fn drop(&mut self) {
        let _ = self.0.take().map(JoinHandle::join);
    }
}

impl Embedded {
    /// Opens the ledger in this folder, or makes one. This verifies the whole file.
    /// Dropping the store releases the folder.
    pub fn open(dir: &Path) -> anyhow::Result<Self> {
        let mount: Mount = Box::new(|redb, file| redb.create_with_backend(FileBackend::new(file)));
        Self::open_on(dir, mount).with_context(|| format!("cannot open the data folder {dir:?}"))
    }

    /// Whether a ledger was ever made in this folder.
    pub fn exists(dir: &Path) -> bool {
        folder::database_path(dir).exists()
    }

    fn open_on(dir: &Path, mount: Mount) -> anyhow::Result<Self> {
        let watchers = Arc::<Watchers>::default();
        let file = DataFile::open(Folder::claim(dir)?, mount, watchers.clone())?;
        let (queue, jobs) = mpsc::channel();
        let writer =
            thread::Builder::new().name("store".into()).spawn(move || writer::run(file, &jobs))?;
        let places = Arc::new(Semaphore::new(QUEUE_PLACES));
        Ok(Self {
            queue,
            _writer: JoinOnDrop(Some(writer)),
            places,
            watchers,
            call_timeout: CALL_TIMEOUT,
        })
    }

    async fn call<T>(&self, job: impl FnOnce(Reply<T>) -> Job) -> Result<T, Error> {
        let deadline = Instant::now() + self.call_timeout;
        let Ok(Ok(place)) = timeout_at(deadline, self.places.clone().acquire_owned()).await else {
            return Err(Error::Unavailable("too many calls are waiting for the disk".into()));
        };
        let (reply, answer) = oneshot::channel();
        let job = job(reply);
        let unanswered =
            if matches!(job, Job::Change(_)) { Error::Unknown } else { Error::Unavailable };
        if self.queue.send((job, place)).is_err() {
            return Err(Error::Unavailable("its thread has stopped".into()));
        }
        match timeout_at(deadline, answer).await {
            Ok(Ok(answer)) => answer,
            Ok(Err(_)) => Err(unanswered("its thread has stopped".into())),
            Err(_) => Err(unanswered("timed out waiting for the disk".into())),
        }
    }
}

#[async_trait]
impl Store for Embedded {
    async fn apply(&self, steps: &[Step]) -> Result<Vec<StepResult>, Error> {
        rules::check_size(steps)?;
        let job = if rules::only_reads(steps) { Job::read } else { Job::apply };
        self.call(|reply| job(steps.to_vec(), reply)).await
    }

    async fn grant(&self, seconds: u64) -> Result<LeaseId, Error> {
        self.call(|reply| Job::grant(seconds, reply)).await
    }

    async fn revoke(&self, lease: LeaseId) -> Result<(), Error> {
        self.call(|reply| Job::revoke(lease, reply)).await
    }

    async fn changed(&self, key: Bytes, seen: Seen, patience: Duration) {
        let mut watch = self.watchers.watch(key.clone());
        let notice = async {
            if rules::may_have_changed(self, &key, seen).await != Ok(true) {
                watch.changed().await;
            }
        };
        let _ = timeout(patience, notice).await;
    }

    async fn fullness(&self) -> Result<Fullness, Error> {
        self.call(|reply| Job::look(reply, |file| Ok(file.fullness()))).await
    }

    async fn unleased(
        &self,
        prefix: Bytes,
        after: Bytes,
        limit: usize,
    ) -> Result<Vec<Bytes>, Error> {
        loop {
            let (prefix, after) = (prefix.clone(), after.clone());
            let page = move |file: &mut DataFile| file.unleased(&prefix, &after, limit);
            if let Some(keys) = self.call(|reply| Job::look(reply, page)).await? {
                return Ok(keys);
            }
            sleep(WALK_PAUSE).await;
        }
    }

    async fn view(&self) -> Result<Box<dyn View>, Error> {
        Ok(Box::new(self.call(|reply| Job::look(reply, DataFile::view)).await?))
    }
}
