//! The store on PostgreSQL, 15 and later. The folder `sql` has the half that runs in the server.

mod clock;
mod connection;
mod inspect;
mod metrics;
mod pool;
mod reads;
mod schema;
mod settings;
#[cfg(test)]
pub mod tests;
mod tls;
mod upkeep;
mod view;
mod waiters;
mod writes;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::time::{Instant, timeout};
use tokio_postgres::types::Type;
use tokio_util::task::AbortOnDropHandle;

use self::connection::{Failure, Kind};
pub use self::inspect::{HostReport, LedgerStatus, ServerStatus};
use self::pool::Pool;
pub use self::settings::PostgresSettings;
use self::waiters::Waiters;
use super::{Error, Fullness, LeaseId, Seen, Step, StepResult, Store, View, rules};

/// For how long after the disk has refused a write the store counts as exhausted.
const EXHAUSTED_FOR: Duration = Duration::from_secs(5);

pub struct Postgres {
    pool: Arc<Pool>,
    waiters: Arc<Waiters>,
    disk_was_full: Mutex<Option<Instant>>,
    _background: Option<AbortOnDropHandle<()>>,
}

impl Postgres {
    /// Fails on wrong settings or a newer schema. A database that cannot be reached yet is no
    /// error: calls fail until it can.
    pub async fn open(settings: PostgresSettings) -> anyhow::Result<Self> {
        settings.tls.connector()?;
        let (pool, waiters) = (Arc::new(Pool::new(settings)), Arc::<Waiters>::default());
        if let Err(failure @ Failure { kind: Kind::NewerSchema, .. }) =
            pool.query("select", &[]).await
        {
            return Err(failure.into());
        }
        let background = {
            let (pool, waiters) = (pool.clone(), waiters.clone());
            tokio::spawn(async move {
                _ = tokio::join!(upkeep::run(&pool), waiters.poll(&pool), metrics::measure(&pool))
            })
        };
        let _background = Some(AbortOnDropHandle::new(background));
        Ok(Self { pool, waiters, disk_was_full: Mutex::default(), _background })
    }

    /// A store that is only good for reading: it ends no lease, and purges nothing.
    pub fn without_upkeep(settings: PostgresSettings) -> Self {
        let (pool, waiters) = (Arc::new(Pool::new(settings)), Arc::default());
        Self { pool, waiters, disk_was_full: Mutex::default(), _background: None }
    }

    /// What a failed statement that writes means for its caller.
    fn write_error(&self, Failure { kind, reason }: Failure) -> Error {
        match kind {
            Kind::Refused | Kind::ReadOnly | Kind::NewerSchema => Error::Unavailable(reason),
            Kind::Unanswered => Error::Unknown(reason),
            Kind::TooLarge => Error::TooLarge,
            Kind::DiskFull => {
                *self.disk_was_full() = Some(Instant::now());
                Error::Full
            }
        }
    }

    fn disk_was_full(&self) -> MutexGuard<'_, Option<Instant>> {
        self.disk_was_full.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl Store for Postgres {
    /// Writes first, and reads in a second statement. If one statement did both, a replica that
    /// was slow to take a large answer would keep its locks meanwhile.
    async fn apply(&self, steps: &[Step]) -> Result<Vec<StepResult>, Error> {
        rules::check_size(steps)?;
        let mut written = vec![None; steps.len()];
        if !rules::only_reads(steps) {
            let outcome = writes::write(&self.pool, steps).await;
            let outcome = outcome.map_err(|failure| self.write_error(failure))?;
            if outcome.lease_has_ended {
                return Err(Error::LeaseEnded);
            }
            let if_it_writes = |step: &Step| outcome.written.filter(|_| !step.writes.is_empty());
            written = steps.iter().map(if_it_writes).collect();
            outcome.stopped.iter().for_each(|index| written[*index as usize] = None);
        }

        let mut found = Vec::new();
        if written.contains(&None) {
            let reading = steps.iter().zip(&written).filter(|(_, written)| written.is_none());
            let reads: Vec<_> = reading.flat_map(|(step, _)| &step.reads).collect();
            let has_written = written.iter().any(Option::is_some);
            let error = if has_written { Error::Unknown } else { Error::Unavailable };
            found = reads::read(&self.pool, &reads).await.map_err(|it| error(it.reason))?;
        }
        let mut found = found.into_iter();
        let results = steps.iter().zip(written).map(|(step, written)| match written {
            Some(revision) => StepResult::Written(revision),
            None => StepResult::Read(found.by_ref().take(step.reads.len()).collect()),
        });
        Ok(results.collect())
    }

    /// Ids are random, so that no restored backup or promoted standby gives one out again.
    async fn grant(&self, seconds: u64) -> Result<LeaseId, Error> {
        let seconds = i64::try_from(seconds).ok().filter(|seconds| *seconds < 1 << 40);
        let (id, seconds) = (rand::random_range(1..i64::MAX), seconds.ok_or(Error::TooLarge)?);
        let call = "call semel.grant_lease($1,$2)";
        let answer = self.pool.query(call, &[(&id, Type::INT8), (&seconds, Type::INT8)]).await;
        answer.map(|_| LeaseId(id)).map_err(|failure| self.write_error(failure))
    }

    async fn revoke(&self, lease: LeaseId) -> Result<(), Error> {
        let call = "call semel.revoke_lease($1)";
        let answer = self.pool.query(call, &[(&lease.0, Type::INT8)]).await;
        answer.map(drop).map_err(|failure| self.write_error(failure))
    }

    async fn changed(&self, key: Bytes, seen: Seen, patience: Duration) {
        let _ = timeout(patience, self.waiters.changed(key, seen)).await;
    }

    async fn unleased(
        &self,
        prefix: Bytes,
        after: Bytes,
        limit: usize,
    ) -> Result<Vec<Bytes>, Error> {
        view::unleased(&self.pool, &prefix, &after, limit).await
    }

    async fn view(&self) -> Result<Box<dyn View>, Error> {
        Ok(Box::new(view::Snapshot::take(&self.pool).await?))
    }

    async fn fullness(&self) -> Result<Fullness, Error> {
        let rows = self.pool.query(inspect::USED_BYTES, &[]).await;
        let used: i64 = rows.map_err(|failure| Error::Unavailable(failure.reason))?[0].get(0);
        Ok(Fullness {
            used: used.try_into().unwrap_or(0),
            quota: self.pool.settings.quota,
            exhausted: self.disk_was_full().is_some_and(|when| when.elapsed() < EXHAUSTED_FOR),
        })
    }
}
