//! The open database: commits, its clock, and getting over a failing disk.

use std::fs::File;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::ensure;
use redb::{Builder, Database, DatabaseError, ReadableDatabase};

use super::entries::{ROUND_BYTES, Recent};
use super::folder::Folder;
use super::tables::{self, Edit, FORMAT, Summary, Uptime};
use super::watchers::Watchers;
use crate::store::{Error, Fullness, Step, StepResult};

const CACHE_BYTES: usize = 32 << 20;
/// How often an idle store with leases saves its uptime, and so the most that a crash adds to them.
const UPTIME_SAVED_EVERY: Uptime = 5_000;
/// Bounds how long calls wait behind leases that end together.
const EXPIRED_KEYS_PER_COMMIT: usize = 2_000;
const SHORTEST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(60);

/// Puts a database on a file. Tests put a failing disk in between.
pub type Mount = Box<dyn Fn(&Builder, File) -> Result<Database, DatabaseError> + Send>;

pub struct DataFile {
    /// Absent from a failure until reopening works. Declared before `folder`, so that it closes
    /// before the lock goes.
    database: Option<Database>,
    folder: Folder,
    mount: Mount,
    watchers: Arc<Watchers>,
    summary: Summary,
    recent: Recent,
    opened: (Instant, Uptime),
    rest: Option<Rest>,
}

/// After a failure redb must be reopened, which reads the whole file. Writes are refused untried
/// for a while, so that most of the time goes to serving reads.
struct Rest {
    until: Instant,
    refusal: Error,
}

impl DataFile {
    pub fn open(folder: Folder, mount: Mount, watchers: Arc<Watchers>) -> anyhow::Result<Self> {
        let database = open_database(&folder, &mount)?;
        let format = tables::format(&database.begin_read()?)?;
        if let Some(format) = format {
            ensure!(
                format <= FORMAT,
                "it has format {format}, from a newer Semel; this one reads up to format {FORMAT}"
            );
        } else {
            let txn = database.begin_write()?;
            tables::create(&txn)?;
            txn.commit()?;
        }
        let summary = tables::summary(&database.begin_read()?)?;
        let recent = Recent::load(&database.begin_read()?, ROUND_BYTES)?;
        let opened = (Instant::now(), summary.totals.uptime);
        Ok(Self {
            database: Some(database),
            folder,
            mount,
            watchers,
            summary,
            recent,
            opened,
            rest: None,
        })
    }

    pub fn read(&mut self, steps: &[Step]) -> Result<Vec<StepResult>, Error> {
        let Some(database) = &self.database else {
            return Err(Error::Unavailable("the data file cannot be reopened".into()));
        };
        let read = || tables::read(&database.begin_read()?, &self.recent, steps);
        read().map_err(|error| {
            if self.rest.is_none() {
                self.recover(&error);
            }
            Error::Unavailable(error.to_string())
        })
    }

    /// Makes the changes durable with one fsync, or with none if there are none.
    pub fn write<T>(
        &mut self,
        change: impl FnOnce(&mut Edit) -> Result<T, redb::Error>,
    ) -> Result<T, Error> {
        if let Some(rest) = &self.rest {
            return Err(rest.refusal.clone());
        }
        self.commit(change).map_err(|error| {
            self.recover(&error);
            if is_full(&error) { Error::Full } else { Error::Unknown(error.to_string()) }
        })
    }

    pub fn fullness(&self) -> Fullness {
        let exhausted = self.rest.as_ref().is_some_and(|rest| rest.refusal == Error::Full);
        Fullness { used: self.summary.totals.used, quota: None, exhausted }
    }

    /// How long until [`Self::tend`] has work.
    pub fn idle_for(&self) -> Duration {
        if let Some(rest) = &self.rest {
            return rest.until.saturating_duration_since(Instant::now());
        }
        self.summary.next_ending.map_or(Duration::MAX, |ending| {
            let due = ending.min(self.summary.totals.uptime + UPTIME_SAVED_EVERY);
            Duration::from_millis(due.saturating_sub(self.uptime()))
        })
    }

    /// Does what time alone calls for: ends a rest, ends leases and saves the uptime.
    pub fn tend(&mut self) {
        if !self.idle_for().is_zero() {
            return;
        }
        self.rest = None;
        if self.database.is_none()
            && let Err(error) = self.reopen()
        {
            return self.recover(&error);
        }
        self.save_uptime(EXPIRED_KEYS_PER_COMMIT);
    }

    pub fn close(mut self) {
        if self.summary.next_ending.is_some() {
            self.save_uptime(0);
        }
    }

    fn save_uptime(&mut self, keys_to_expire: usize) {
        // A failure is logged, and starts a rest after which this runs again.
        let _ = self.write(|edit| {
            edit.dirty = true;
            edit.expire(keys_to_expire)
        });
    }

    fn uptime(&self) -> Uptime {
        let (instant, uptime) = self.opened;
        uptime + instant.elapsed().as_millis() as Uptime
    }

    fn commit<T>(
        &mut self,
        change: impl FnOnce(&mut Edit) -> Result<T, redb::Error>,
    ) -> Result<T, redb::Error> {
        let txn = self.database.as_ref().ok_or(redb::Error::DatabaseClosed)?.begin_write()?;
        let uptime = self.uptime();
        let mut edit = Edit::begin(&txn, &mut self.recent, self.summary.totals, uptime)?;
        let answer = change(&mut edit)?;
        if !edit.dirty {
            drop(edit);
            txn.abort()?;
            return Ok(answer);
        }
        let (summary, changed_keys) = edit.finish()?;
        txn.commit()?;
        self.summary = summary;
        self.watchers.notify(&changed_keys);
        Ok(answer)
    }

    fn recover(&mut self, error: &redb::Error) {
        tracing::error!(%error, "the embedded store's disk failed; refusing writes for a moment");
        let started = Instant::now();
        if let Err(error) = self.reopen() {
            tracing::error!(%error, "cannot reopen the embedded store; will try again");
        }
        let until = Instant::now() + (started.elapsed() * 10).clamp(SHORTEST_REST, LONGEST_REST);
        let refusal =
            if is_full(error) { Error::Full } else { Error::Unavailable(error.to_string()) };
        self.rest = Some(Rest { until, refusal });
    }

    fn reopen(&mut self) -> Result<(), redb::Error> {
        self.database = None;
        let database = open_database(&self.folder, &self.mount)?;
        // The commit that failed may have reached the disk.
        self.summary = tables::summary(&database.begin_read()?)?;
        self.recent = Recent::load(&database.begin_read()?, ROUND_BYTES)?;
        self.database = Some(database);
        Ok(())
    }
}

fn open_database(folder: &Folder, mount: &Mount) -> Result<Database, redb::Error> {
    Ok(mount(Builder::new().set_cache_size(CACHE_BYTES), folder.database()?)?)
}

fn is_full(error: &redb::Error) -> bool {
    use ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    matches!(error, redb::Error::Io(io) if matches!(io.kind(), StorageFull | QuotaExceeded | FileTooLarge))
}
