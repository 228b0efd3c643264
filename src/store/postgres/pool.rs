//! A few connections to whichever host is the primary.
//!
//! A new connection is tried on every host at once, and the first to show that it is the primary
//! wins. So no call waits for a dead host, and a promoted standby is found without being told.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_postgres::Row;

use super::connection::{Connection, Failure, Kind, Parameters};
use super::schema;
use super::settings::{Host, PostgresSettings};

/// Enough for two batches, grants, reads and upkeep at once.
pub const MAX_CONNECTIONS: usize = 8;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Longer than the server waits for a lock.
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(3);
/// After a failed search, calls fail at once for this long. That spaces out wrong logins.
const SEARCH_PAUSE: Duration = Duration::from_millis(200);

pub struct Pool {
    pub settings: PostgresSettings,
    places: Semaphore,
    idle: Mutex<Vec<Connection>>,
    /// Held during a search, so that there is one at a time.
    last_failed_search: tokio::sync::Mutex<Option<(Instant, Failure)>>,
}

impl Pool {
    pub fn new(settings: PostgresSettings) -> Self {
        Self {
            settings,
            places: Semaphore::new(MAX_CONNECTIONS),
            idle: Mutex::default(),
            last_failed_search: tokio::sync::Mutex::default(),
        }
    }

    /// Runs one statement, which is written for the schema `semel`.
    pub async fn query(
        &self,
        statement: &str,
        parameters: &Parameters<'_>,
    ) -> Result<Vec<Row>, Failure> {
        self.query_within(STATEMENT_TIMEOUT, statement, parameters).await
    }

    pub async fn query_within(
        &self,
        patience: Duration,
        statement: &str,
        parameters: &Parameters<'_>,
    ) -> Result<Vec<Row>, Failure> {
        let deadline = Instant::now() + CONNECT_TIMEOUT;
        let Ok(_place) = timeout_at(deadline, self.places.acquire()).await else {
            return Err(Failure::new(Kind::Refused, "every connection is busy"));
        };
        let mut connection = match self.take_idle() {
            Some(connection) => connection,
            None => self.connect_by(deadline).await?,
        };

        let statement = schema::qualify(statement, &self.settings.schema);
        let answer = timeout(patience, connection.query(&statement, parameters)).await;
        let answer = answer.unwrap_or_else(|_| Err(Failure::new(Kind::Unanswered, "timed out")));
        match &answer {
            // The other connections are likely to lead to the same trouble.
            Err(Failure { kind: Kind::Unanswered | Kind::ReadOnly, reason }) => {
                tracing::info!(reason, "reconnecting to PostgreSQL");
                self.idle().clear();
            }
            _ => self.idle().push(connection),
        }
        answer
    }

    async fn connect_by(&self, deadline: Instant) -> Result<Connection, Failure> {
        let Ok(mut last_failure) = timeout_at(deadline, self.last_failed_search.lock()).await
        else {
            return Err(Failure::new(Kind::Refused, "no host answered in time"));
        };
        if let Some((when, failure)) = &*last_failure
            && when.elapsed() < SEARCH_PAUSE
        {
            return Err(failure.clone());
        }
        if let Some(connection) = self.take_idle() {
            return Ok(connection);
        }
        let found = self.search().await;
        *last_failure = found.as_ref().err().map(|failure| (Instant::now(), failure.clone()));
        found
    }

    pub async fn search(&self) -> Result<Connection, Failure> {
        let attempt = async |host| (host, timeout(CONNECT_TIMEOUT, self.connect_to(host)).await);
        let mut race = FuturesUnordered::new();
        for host in &self.settings.hosts {
            race.push(attempt(host));
        }
        let (mut kind, mut reasons) = (Kind::Refused, Vec::new());
        while let Some((host, result)) = race.next().await {
            match result {
                Ok(Ok(connection)) => return Ok(connection),
                Ok(Err(failure)) => {
                    kind = if failure.kind == Kind::NewerSchema { failure.kind } else { kind };
                    reasons.push(format!("{host}: {failure}"));
                }
                Err(_) => reasons.push(format!("{host}: timed out")),
            }
        }
        reasons.sort();
        Err(Failure::new(kind, reasons.join("; ")))
    }

    async fn connect_to(&self, host: &Host) -> Result<Connection, Failure> {
        let mut connection = Connection::open(&self.settings, host).await?;
        schema::prepare(&mut connection, &self.settings.schema).await?;
        tracing::debug!(%host, "connected to PostgreSQL");
        Ok(connection)
    }

    fn take_idle(&self) -> Option<Connection> {
        let mut idle = self.idle();
        idle.retain(|connection| !connection.is_closed());
        idle.pop()
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Connection>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
