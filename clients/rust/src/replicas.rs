//! Sends a call again, from replica to replica, until one answers.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Status, transport::Channel};
use tonic_types::StatusExt;

use super::{
    SetupError,
    call::Call,
    link::{Link, Transport},
    places::Places,
    reason,
};
use crate::proto::ErrorReason;

/// How long one replica has to answer, on top of any wait that the call asks for.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const FIRST_BACKOFF: Duration = Duration::from_millis(25);
pub(super) const MAX_BACKOFF: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct Replicas {
    links: Arc<[Link]>,
    /// Calls go to this replica until it fails, so that they do not keep trying a dead replica.
    current: Arc<AtomicUsize>,
    /// How a call is sent the first time.
    pub transport: Transport,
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
            links: channels.into_iter().map(Link::new).collect(),
            current,
            transport: Transport::Stream,
            places: Arc::new(Places::new()),
            is_resent: is_passing,
        })
    }

    /// A copy for sending Commit and Release, whose loss leaves a key abandoned. These calls are
    /// also sent again while the store is full, or while a botched rotation has their credential
    /// refused.
    pub fn insisting(&self) -> Self {
        Self { is_resent: |status| !is_final(status.code(), reason(status)), ..self.clone() }
    }

    pub fn set_token(&mut self, token: &str) -> Result<(), SetupError> {
        let links = self.links.iter().map(|link| link.with_token(token));
        self.links = links.collect::<Result<_, _>>()?;
        Ok(())
    }

    /// Sends the call until it gets a lasting answer or `resend_for` has passed.
    pub async fn call<C: Call>(&self, call: &C, resend_for: Duration) -> Result<C::Reply, Status> {
        Ok(self.timed_call(call, resend_for).await?.0)
    }

    /// Like [`Self::call`], but also returns when the answered call was sent, because a hold counts
    /// from then.
    pub async fn timed_call<C: Call>(
        &self,
        call: &C,
        resend_for: Duration,
    ) -> Result<(C::Reply, Instant), Status> {
        self.resend(None, resend_for, |link, transport| link.send(call, transport)).await
    }

    /// Like [`Self::timed_call`], where `send` sends the call once. `wait` is set for a Reserve,
    /// and says how long the ledger may keep that call waiting.
    pub async fn resend<'a, Reply, Sending>(
        &'a self,
        wait: Option<Duration>,
        resend_for: Duration,
        mut send: impl FnMut(&'a Link, Transport) -> Sending,
    ) -> Result<(Reply, Instant), Status>
    where
        Sending: Future<Output = Result<Reply, Status>>,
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
            // One address may stand for many replicas, and a stream reaches only one of them. So a
            // call is resent as a unary call, which a proxy can send elsewhere.
            let transport = if failures == 0 { self.transport } else { Transport::Unary };
            let link = &self.links[replica];
            let status = match timeout(answer_timeout, send(link, transport)).await {
                Ok(Ok(reply)) => return Ok((reply, sent)),
                Ok(Err(status)) if (self.is_resent)(&status) => status,
                Ok(Err(status)) => return Err(status),
                Err(_) => Status::unavailable("the ledger did not answer in time"),
            };
            drop(place);
            // For the same reason, later calls leave a stream whose replica seems to be failing.
            if transport == Transport::Stream
                && is_passing(&status)
                && reason(&status) != ErrorReason::Overloaded
            {
                link.close_stream();
            }
            failures += 1;
            let next = *next.insert((replica + 1) % self.links.len());
            let _ = self.current.compare_exchange(replica, next, Relaxed, Relaxed);

            // The first address is tried twice, since one address may stand for many replicas.
            if failures > self.links.len() && started.elapsed() >= resend_for {
                return Err(status);
            }
            if failures >= self.links.len() {
                let asked = status.get_details_retry_info().and_then(|info| info.retry_delay);
                let jittered = backoff.mul_f32(rand::random_range(0.5..1.0));
                sleep(jittered.max(asked.unwrap_or_default().min(resend_for))).await;
                backoff = (backoff * 2).min(MAX_BACKOFF);
            }
        }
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
pub(super) fn is_final(code: Code, reason: ErrorReason) -> bool {
    use ErrorReason::{AlreadyCommitted, ReservationLost, UnreadableRecord};
    matches!(reason, ReservationLost | AlreadyCommitted | UnreadableRecord)
        || matches!(code, Code::InvalidArgument | Code::OutOfRange)
}
