//! One connection, and what its failures mean for the statement that was sent.

use std::error::Error as _;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::time::timeout;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::{Severity, SqlState};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{AsyncMessage, Client, Row};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::settings::{Host, PostgresSettings};

const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);
/// Where the server warns of a cancelled wait for a standby. Its message depends on the locale.
const STANDBY_WAIT_ROUTINE: &str = "SyncRepWaitForLSN";

pub type Parameters<'a> = [(&'a (dyn ToSql + Sync), Type)];

#[derive(Clone, Debug, thiserror::Error)]
#[error("{reason}")]
pub struct Failure {
    pub kind: Kind,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The statement was never sent, or was rolled back.
    Refused,
    /// Like `Refused`, because this server takes no writes.
    ReadOnly,
    /// The statement may have been committed, or may yet be.
    Unanswered,
    DiskFull,
    TooLarge,
    /// A later release has migrated the schema.
    NewerSchema,
}

pub struct Connection {
    /// Taken only on drop.
    link: Option<Link>,
    /// A statement has been sent, and the server may still be running it.
    is_busy: bool,
    wait_was_cancelled: Arc<AtomicBool>,
}

struct Link {
    client: Client,
    tls: MakeRustlsConnect,
    _driver: AbortOnDropHandle<()>,
}

impl Connection {
    pub async fn open(settings: &PostgresSettings, host: &Host) -> Result<Self, Failure> {
        let refused = |reason| Failure::new(Kind::Refused, reason);
        let tls = settings.tls.connector().map_err(|error| refused(format!("{error:#}")))?;
        let mode = if host.is_socket() { SslMode::Disable } else { settings.tls.negotiation() };
        let mut config = settings.login.clone();
        config.host(&host.name).port(host.port).ssl_mode(mode);
        let (client, mut socket) =
            config.connect(tls.clone()).await.map_err(|error| refused(describe(&error)))?;

        let wait_was_cancelled = Arc::<AtomicBool>::default();
        let flag = wait_was_cancelled.clone();
        // A warning is seen here before the answer that follows it is passed on.
        let driver = tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|context| socket.poll_message(context)).await {
                if let AsyncMessage::Notice(notice) = message
                    && notice.routine() == Some(STANDBY_WAIT_ROUTINE)
                {
                    flag.store(true, Ordering::SeqCst);
                }
            }
        });
        let link = Link { client, tls, _driver: AbortOnDropHandle::new(driver) };
        Ok(Self { link: Some(link), is_busy: false, wait_was_cancelled })
    }

    pub fn is_closed(&self) -> bool {
        self.client().is_closed()
    }

    /// Runs one statement in one round trip. It is unnamed, as poolers need.
    pub async fn query(
        &mut self,
        statement: &str,
        parameters: &Parameters<'_>,
    ) -> Result<Vec<Row>, Failure> {
        self.is_busy = true;
        let answer = self.client().query_typed(statement, parameters).await;
        self.settle(answer)
    }

    /// Runs several statements, which the server gets as one message.
    pub async fn run_script(&mut self, script: &str) -> Result<(), Failure> {
        self.is_busy = true;
        let answer = self.client().batch_execute(script).await;
        self.settle(answer)
    }

    fn settle<T>(&mut self, answer: Result<T, tokio_postgres::Error>) -> Result<T, Failure> {
        self.is_busy = false;
        if self.wait_was_cancelled.swap(false, Ordering::SeqCst) {
            let reason = "the wait for the synchronous standby was cancelled";
            return Err(Failure::new(Kind::Unanswered, reason));
        }
        answer.map_err(|error| Failure::new(kind_of(&error), describe(&error)))
    }

    fn client(&self) -> &Client {
        &self.link.as_ref().expect("not dropped").client
    }
}

impl Drop for Connection {
    /// A server process that waits for its standby does not notice a hang-up. Without a cancel
    /// request, retries would use up all the database's connections.
    fn drop(&mut self) {
        let link = self.link.take().filter(|_| self.is_busy);
        if let (Some(link), Ok(runtime)) = (link, tokio::runtime::Handle::try_current()) {
            runtime.spawn(timeout(CANCEL_TIMEOUT, async move {
                let _ = link.client.cancel_token().cancel_query(link.tls.clone()).await;
                // A pooler passes the request on only while its client is still connected.
                let _ = link.client.check_connection().await;
                drop(link);
            }));
        }
    }
}

impl Failure {
    pub fn new(kind: Kind, reason: impl Into<String>) -> Self {
        Self { kind, reason: reason.into() }
    }
}

/// Only errors that come before a commit are known to have applied nothing. A cancellation, for
/// one, can also come after it.
fn kind_of(error: &tokio_postgres::Error) -> Kind {
    let error = error.as_db_error().filter(|it| it.parsed_severity() == Some(Severity::Error));
    match error.map(|error| error.code()) {
        Some(&SqlState::DISK_FULL) => Kind::DiskFull,
        Some(&SqlState::PROGRAM_LIMIT_EXCEEDED) => Kind::TooLarge,
        Some(&SqlState::READ_ONLY_SQL_TRANSACTION) => Kind::ReadOnly,
        Some(&SqlState::LOCK_NOT_AVAILABLE | &SqlState::T_R_DEADLOCK_DETECTED) => Kind::Refused,
        _ => Kind::Unanswered,
    }
}

/// Leaves out the server's details, which can quote a row.
fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(error), _) => error.message().into(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}
