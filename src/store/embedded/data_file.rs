//! The open database: commits, its clock, and getting over a failing disk.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use redb::{Database, ReadTransaction, ReadableDatabase};

use super::damage::{catch_panic, save_outline};
use super::entries::{ROUND_BYTES, Recent};
use super::folder::Folder;
use super::opening::{self, Mount};
use super::rest::{Rest, is_full};
use super::tables::{self, Edit, Summary, Uptime};
use super::view::FileView;
use super::watchers::Watchers;
use crate::store::{Error, Fullness, Step, StepResult};

/// An idle store with leases saves its uptime this often. A crash lengthens them by no more.
const UPTIME_SAVED_EVERY: Uptime = 5_000;
/// Bounds how long calls wait behind leases that end together.
const EXPIRED_KEYS_PER_COMMIT: usize = 2_000;

pub struct DataFile {
    /// This is `None` from a failure until reopening works. It is declared before `folder`, so that
    /// the database closes before the folder is unlocked.
    database: Option<Database>,
    folder: Folder,
    mount: Mount,
    watchers: Arc<Watchers>,
    summary: Summary,
    recent: Recent,
    opened: (Instant, Uptime),
    rest: Option<Rest>,
}

impl DataFile {
    pub fn open(folder: Folder, mount: Mount, watchers: Arc<Watchers>) -> anyhow::Result<Self> {
        let database = opening::open(&folder, &mount)?;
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
        self.look(|txn, recent| tables::read(&txn, recent, steps))
    }

    pub fn view(&mut self) -> Result<FileView, Error> {
        let uptime = self.uptime();
        self.look(|txn, _| FileView::new(txn, uptime))
    }

    /// Gives `None` while the keys are still being found.
    pub fn unleased(
        &mut self,
        prefix: &Bytes,
        after: &[u8],
        limit: usize,
    ) -> Result<Option<Vec<Bytes>>, Error> {
        self.look(|txn, recent| Ok(recent.unleased(&txn, prefix)?.map(|it| it.page(after, limit))))
    }

    /// Makes the changes durable with one fsync, or with none if there are none.
    pub fn write<T>(
        &mut self,
        change: impl FnOnce(&mut Edit) -> Result<T, redb::Error>,
    ) -> Result<T, Error> {
        if let Some(rest) = &self.rest {
            return Err(rest.refusal.clone());
        }
        catch_panic(|| self.commit(change)).map_err(|error| {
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
            return rest.idle_for();
        }
        self.summary.next_ending.map_or(Duration::MAX, |ending| {
            let due = ending.min(self.summary.totals.uptime + UPTIME_SAVED_EVERY);
            Duration::from_millis(due.saturating_sub(self.uptime()))
        })
    }

    /// Does what time alone calls for: ends a rest, ends leases and saves the uptime.
    pub fn tend(&mut self) {
        if !self.idle_for().is_zero()
            || self.rest.as_mut().is_some_and(|rest| !rest.is_over(&self.folder))
        {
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
        if let Some(database) = self.database.take()
            && let Err(error) = catch_panic(move || save_outline(&database))
        {
            tracing::warn!(%error, "the embedded store did not close cleanly");
        }
    }

    fn look<T>(
        &mut self,
        look: impl FnOnce(ReadTransaction, &mut Recent) -> Result<T, redb::Error>,
    ) -> Result<T, Error> {
        let Some(database) = &self.database else {
            return Err(Error::Unavailable("the data file cannot be reopened".into()));
        };
        catch_panic(|| look(database.begin_read()?, &mut self.recent)).map_err(|error| {
            if self.rest.is_none() {
                self.recover(&error);
            }
            Error::Unavailable(error.to_string())
        })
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
        self.rest = Some(Rest::after(error, started.elapsed(), &self.folder));
    }

    fn reopen(&mut self) -> Result<(), redb::Error> {
        catch_panic(|| {
            self.database = None;
            Ok(())
        })?;
        let database = opening::reopen(&self.folder, &self.mount)?;
        // The commit that failed may have reached the disk.
        self.summary = tables::summary(&database.begin_read()?)?;
        self.recent = Recent::load(&database.begin_read()?, ROUND_BYTES)?;
        self.database = Some(database);
        Ok(())
    }
}
