//! Failover: sends each request to a member that has shown that it can serve.
//!
//! All calls share one session. When it fails, one search asks every endpoint at once for a
//! linearizable read, and the first to answer gets the next session. So no call waits on a second
//! bad member, however many fail together, and an expired token is renewed the same way.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use etcd_client::{ConnectOptions, GetOptions};
use futures_util::future::{BoxFuture, FutureExt, Shared};
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::EtcdSettings;
use super::request_error::{Kind, RequestError};
use super::session::Session;

/// This is longer than an election, and short enough to leave a frozen member soon after one.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
/// A search that fails always takes this long, which spaces out logins with a wrong password.
const SEARCH_TIME: Duration = Duration::from_secs(3);
const SEARCH_PAUSE: Duration = Duration::from_millis(100);
/// A call starts no request later than this.
const CALL_PATIENCE: Duration = Duration::from_secs(4);
/// Under TLS 1.3 a refused certificate shows only after the handshake, often as a bare hang-up.
const HANG_UP_HINT: &str = " (does etcd want https://, or another client certificate?)";

/// Whether repeating a request could change anything.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Reads,
    Writes,
}

type Search = Shared<BoxFuture<'static, Result<Arc<Session>, String>>>;

pub struct Cluster {
    pub settings: Arc<EtcdSettings>,
    pub request_timeout: Duration,
    /// A key that our role may read.
    probe_key: Vec<u8>,
    search: Mutex<Option<Search>>,
}

impl Cluster {
    pub fn new(settings: EtcdSettings, probe_key: Vec<u8>) -> Self {
        Self {
            settings: Arc::new(settings),
            request_timeout: REQUEST_TIMEOUT,
            probe_key,
            search: Mutex::default(),
        }
    }

    /// Makes a request. After a failure it tries another member, if a repeat is surely harmless.
    pub async fn call<T, F>(
        &self,
        effect: Effect,
        request: impl Fn(&Session) -> F,
    ) -> Result<T, RequestError>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        let deadline = Instant::now() + CALL_PATIENCE;
        let mut reason = String::from("no member answered in time");
        while Instant::now() < deadline {
            let Ok(session) = timeout_at(deadline, self.session()).await else { break };
            let session = session?;
            let mut failure = match self.in_time(request(&session)).await {
                Err(failure) => failure,
                answer => return answer,
            };
            failure.reason = format!("{}: {}", session.url, failure.reason);
            if !failure.ends_session() {
                return Err(failure);
            }
            if !session.ended.is_cancelled() {
                session.ended.cancel();
                tracing::info!(reason = failure.reason, "reconnecting to etcd");
            }
            if failure.kind == Kind::Unanswered && effect == Effect::Writes {
                return Err(failure);
            }
            reason = failure.reason;
        }
        Err(RequestError::new(Kind::Refused, reason))
    }

    pub async fn in_time<T, E: Into<RequestError>>(
        &self,
        request: impl Future<Output = Result<T, E>>,
    ) -> Result<T, RequestError> {
        match timeout(self.request_timeout, request).await {
            Ok(answer) => answer.map_err(Into::into),
            Err(_) => Err(RequestError::timed_out()),
        }
    }

    pub async fn session(&self) -> Result<Arc<Session>, RequestError> {
        self.current_search().await.map_err(|reason| RequestError::new(Kind::Refused, reason))
    }

    fn current_search(&self) -> Search {
        let mut current = self.search.lock().unwrap_or_else(PoisonError::into_inner);
        // A search may have ended while nobody was waiting for it. Only polling it shows that.
        current.take_if(|search| match search.clone().now_or_never() {
            Some(Ok(session)) => session.ended.is_cancelled(),
            Some(Err(_)) => true,
            None => false,
        });
        let start = || {
            // The search is a task of its own, so that callers who give up do not stall it.
            let task = tokio::spawn(search(self.settings.clone(), self.probe_key.clone()));
            task.map(|ended| ended.unwrap_or_else(|error| Err(error.to_string()))).boxed().shared()
        };
        current.get_or_insert_with(start).clone()
    }
}

async fn search(settings: Arc<EtcdSettings>, probe_key: Vec<u8>) -> Result<Arc<Session>, String> {
    let deadline = Instant::now() + SEARCH_TIME;
    let endpoints = settings.endpoints.iter();
    let mut race: FuturesUnordered<_> =
        endpoints.map(|url| await_member(&settings, url, &probe_key, deadline)).collect();
    let mut reasons = Vec::new();
    while let Some(result) = race.next().await {
        match result {
            Ok(session) => {
                tracing::debug!(endpoint = session.url, "connected to etcd");
                return Ok(Arc::new(session));
            }
            Err(reason) => reasons.push(reason),
        }
    }
    sleep_until(deadline).await;
    reasons.sort();
    Err(reasons.join("; "))
}

async fn await_member(
    settings: &EtcdSettings,
    url: &str,
    probe_key: &[u8],
    deadline: Instant,
) -> Result<Session, String> {
    let mut failure = RequestError::timed_out();
    while failure.ends_session() && Instant::now() < deadline {
        match timeout_at(deadline, prove(settings, url, probe_key)).await {
            Ok(Ok(session)) => return Ok(session),
            Ok(Err(latest)) => failure = latest,
            Err(_) => break,
        }
        sleep(SEARCH_PAUSE).await;
    }
    Err(format!("{url}: {}{}", failure.reason, if failure.broke { HANG_UP_HINT } else { "" }))
}

async fn prove(
    settings: &EtcdSettings,
    url: &str,
    probe_key: &[u8],
) -> Result<Session, RequestError> {
    let options = ConnectOptions::new().with_require_leader(true);
    let session = Session::open(settings, url, options).await?;
    session.kv().get(probe_key, Some(GetOptions::new().with_count_only())).await?;
    Ok(session)
}
