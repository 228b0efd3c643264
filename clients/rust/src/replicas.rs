//! Sends a call again, from replica to replica, until one answers.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use http::{HeaderMap, HeaderValue, header::AUTHORIZATION};
use tokio::time::{Instant, sleep, timeout};
use tonic::{
    Code, Extensions, Request, Response, Status, metadata::MetadataMap, transport::Channel,
};
use tonic_types::StatusExt;
use tracing::Span;

use super::{SetupError, channel::UnaryChannel, places::Places, reason};
use crate::{
    proto::{ErrorReason, ledger_client::LedgerClient},
    trace::inject_trace,
};

/// How long one replica has to answer, on top of any wait that the call asks for.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_BACKOFF: Duration = Duration::from_millis(25);
const MAX_BACKOFF: Duration = Duration::from_secs(1);

pub(super) type Stub = LedgerClient<UnaryChannel>;

#[derive(Clone)]
pub(super) struct Replicas {
    channels: Arc<[Channel]>,
    /// Calls go to this replica until it fails, so that they do not keep trying a dead replica.
    current: Arc<AtomicUsize>,
    authorization: Option<HeaderValue>,
    pub places: Arc<Places>,
    is_resent: fn(&Status) -> bool,
}

impl Replicas {
    pub fn new(channels: Vec<Channel>) -> Result<Self, SetupError> {
        if channels.is_empty() {
            return Err(SetupError::NoReplicas);
        }
        let current = Arc::new(AtomicUsize::new(rand::random_range(0..channels.len())));
        Ok(Self {
            channels: channels.into(),
            current,
            authorization: None,
            places: Arc::new(Places::new()),
            is_resent: is_passing,
        })
    }

    /// A copy for sending Commit and Release, whose loss leaves a key abandoned. These calls are
    /// also sent again while the store is full, or while a botched rotation has their credential
    /// refused.
    pub fn insisting(&self) -> Self {
        Self { is_resent: |status| !is_final(status), ..self.clone() }
    }

    pub fn set_token(&mut self, token: &str) -> Result<(), SetupError> {
        let mut authorization = HeaderValue::try_from(format!("Bearer {}", token.trim()))
            .map_err(|_| SetupError::Token)?;
        authorization.set_sensitive(true);
        self.authorization = Some(authorization);
        Ok(())
    }

    /// Sends the message until it gets a lasting answer or `resend_for` has passed.
    pub async fn call<Message: Clone, Reply, Call>(
        &self,
        message: &Message,
        resend_for: Duration,
        send: impl FnMut(Stub, Request<Message>) -> Call,
    ) -> Result<Reply, Status>
    where
        Call: Future<Output = Result<Response<Reply>, Status>>,
    {
        Ok(self.timed_call(message, None, resend_for, send).await?.0)
    }

    /// Like [`Self::call`], but also returns when the answered call was sent, because a hold counts
    /// from then. `wait` is set for a Reserve, and says how long the ledger may keep that call
    /// waiting.
    pub async fn timed_call<Message: Clone, Reply, Call>(
        &self,
        message: &Message,
        wait: Option<Duration>,
        resend_for: Duration,
        mut send: impl FnMut(Stub, Request<Message>) -> Call,
    ) -> Result<(Reply, Instant), Status>
    where
        Call: Future<Output = Result<Response<Reply>, Status>>,
    {
        let started = Instant::now();
        let answer_timeout = wait.unwrap_or_default().saturating_add(ANSWER_TIMEOUT);
        let mut next = None;
        let mut backoff = FIRST_BACKOFF;
        let mut failures = 0;
        loop {
            let patience = resend_for.saturating_sub(started.elapsed()).max(ANSWER_TIMEOUT);
            let place = timeout(patience, self.places.take(wait.is_some()))
                .await
                .map_err(|_| Status::unavailable("too many calls are waiting for the ledger"))?;
            let replica = next.unwrap_or_else(|| self.current.load(Relaxed));
            let sent = Instant::now();
            let ledger = Stub::new(UnaryChannel(self.channels[replica].clone()));
            let call = send(ledger, self.request(message));
            let status = match timeout(answer_timeout, call).await {
                Ok(Ok(reply)) => return Ok((reply.into_inner(), sent)),
                Ok(Err(status)) if (self.is_resent)(&status) => status,
                Ok(Err(status)) => return Err(status),
                Err(_) => Status::unavailable("the ledger did not answer in time"),
            };
            drop(place);
            failures += 1;
            let next = *next.insert((replica + 1) % self.channels.len());
            let _ = self.current.compare_exchange(replica, next, Relaxed, Relaxed);

            // The first address is tried twice, since one address may stand for many replicas.
            if failures > self.channels.len() && started.elapsed() >= resend_for {
                return Err(status);
            }
            if failures >= self.channels.len() {
                let asked = status.get_details_retry_info().and_then(|info| info.retry_delay);
                let jittered = backoff.mul_f32(rand::random_range(0.5..1.0));
                sleep(jittered.max(asked.unwrap_or_default().min(resend_for))).await;
                backoff = (backoff * 2).min(MAX_BACKOFF);
            }
        }
    }

    fn request<Message: Clone>(&self, message: &Message) -> Request<Message> {
        let mut headers = HeaderMap::new();
        headers.extend(self.authorization.clone().map(|value| (AUTHORIZATION, value)));
        inject_trace(&Span::current(), &mut headers);
        Request::from_parts(MetadataMap::from_headers(headers), Extensions::new(), message.clone())
    }
}

/// Whether the same call may succeed later. Tonic can report a broken connection with any of these
/// codes, depending on when the connection broke.
pub fn is_passing(status: &Status) -> bool {
    use Code::{Cancelled, DeadlineExceeded, Internal, Unavailable, Unknown};
    match status.code() {
        Unavailable | Unknown | Cancelled | Internal | DeadlineExceeded => true,
        // Without the ledger's reason, this is HTTP/2's ENHANCE_YOUR_CALM.
        Code::ResourceExhausted => reason(status) == ErrorReason::Unspecified,
        _ => false,
    }
}

/// Whether a Commit or a Release can never succeed, however often it is sent.
fn is_final(status: &Status) -> bool {
    use ErrorReason::{AlreadyCommitted, ReservationLost, UnreadableRecord};
    matches!(reason(status), ReservationLost | AlreadyCommitted | UnreadableRecord)
        || matches!(status.code(), Code::InvalidArgument | Code::OutOfRange)
}
