#![doc = include_str!("../README.md")]

mod attempt;
mod batch;
mod call;
mod channel;
mod error;
mod held_key;
mod held_ticket;
#[cfg(feature = "interceptor")]
pub mod interceptor;
mod link;
mod meter;
mod places;
pub mod proto;
mod replicas;
mod reserve;
mod stream;
mod trace;

use std::{any::type_name, sync::Arc, time::Duration};

use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;
use tonic::{
    Status,
    transport::{Channel, ClientTlsConfig},
};

pub use self::{
    attempt::Attempt,
    error::{Error, Failure, SetupError, reason},
};
use self::{
    channel::channel, held_key::HeldKey, held_ticket::HeldTicket, link::Transport,
    replicas::Replicas, replicas::is_passing, reserve::ReserveReply, reserve::WITHDRAWAL_BYTES,
    reserve::fit_payload,
};
use crate::proto::{
    GetRequest, GetResponse, Outcome, Refusal, ReserveRequest, Response, UpdateClaimsRequest,
    UpdateClaimsResponse, Usage,
};

/// What Semel's own gateway and commands share with the client. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::{
        call::Call,
        channel::channel,
        held_key::HeldKey,
        held_ticket::HeldTicket,
        link::{Link, Transport},
        replicas::is_passing,
        reserve::ReserveReply,
        trace::inject_trace,
    };
}

/// A connection to a ledger's replicas. Clones share it.
///
/// It must be made inside a Tokio runtime, and connects on first use. It has at most 1,664 calls in
/// flight, of which 1,408 can be Reserves, and queues the rest.
#[derive(Clone)]
pub struct Client {
    replicas: Replicas,
    resend_for: Duration,
    commit_for: Duration,
    withdrawals: Arc<Semaphore>,
    /// The work under way, and the calls that outlive a caller who gives up. It is closed, so that
    /// it can be waited for.
    endings: TaskTracker,
}

/// The result of [`Client::once`] or [`Client::meter`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Answer {
    /// `Acquired` or `Exempt` when the work ran in this call.
    pub outcome: Outcome,
    /// What to send the end user, whatever the outcome, complete with the RateLimit headers.
    pub response: Response,
    /// Why the request was turned away, if it was.
    pub refusal: Option<Refusal>,
    /// Where the limits and quotas that apply now stand.
    pub usage: Vec<Usage>,
}

impl Client {
    /// Reaches the replicas at these URLs. For `https`, the system's authorities are trusted.
    pub fn new(urls: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, SetupError> {
        Self::with_tls(urls, None)
    }

    /// Like [`Client::new`], with a private authority or a client certificate.
    pub fn with_tls(
        urls: impl IntoIterator<Item: AsRef<str>>,
        tls: impl Into<Option<ClientTlsConfig>>,
    ) -> Result<Self, SetupError> {
        let tls = tls.into();
        let channels = urls.into_iter().map(|url| channel(url.as_ref(), tls.as_ref()));
        Self::from_channels(channels.collect::<Result<_, _>>()?)
    }

    /// Uses channels that the caller has set up, one for each replica.
    pub fn from_channels(channels: Vec<Channel>) -> Result<Self, SetupError> {
        let endings = TaskTracker::new();
        endings.close();
        Ok(Self {
            replicas: Replicas::new(channels)?,
            resend_for: Duration::from_secs(10),
            commit_for: Duration::from_mins(10),
            withdrawals: Arc::new(Semaphore::new(WITHDRAWAL_BYTES)),
            endings,
        })
    }

    /// Sends this bearer token with every call.
    pub fn token(mut self, token: &str) -> Result<Self, SetupError> {
        self.replicas.set_token(token)?;
        Ok(self)
    }

    /// Whether calls share one stream to the ledger, which costs much less than a unary call for
    /// each. Turn this off behind a proxy that should balance each call. Default: true.
    #[must_use]
    pub fn use_stream(mut self, use_stream: bool) -> Self {
        self.replicas.transport = if use_stream { Transport::Stream } else { Transport::Unary };
        self
    }

    /// How long a call is sent again while the ledger is unavailable. Default: 10 seconds.
    /// However short this is, every replica is tried.
    #[must_use]
    pub fn resend_for(self, resend_for: Duration) -> Self {
        Self { resend_for, ..self }
    }

    /// How long Commit, Release and Settle are sent again, since losing one leaves a key abandoned
    /// or a cost uncounted. The client stops sooner only on an error that no resend can cure.
    /// Default: 10 minutes.
    #[must_use]
    pub fn commit_for(self, commit_for: Duration) -> Self {
        Self { commit_for, ..self }
    }

    /// Runs the work unless its key was used before, and commits its response for replay.
    ///
    /// The hold is extended while the work runs. If the work fails, panics or is dropped, the
    /// attempt is abandoned, unless it returns [`Failure::NoEffect`]. Dropping this future before
    /// the work has begun frees the key, and dropping it after the work has ended does not stop
    /// the Commit. The request's `attempt_id` is set here.
    pub async fn once<E, Work>(
        &self,
        request: ReserveRequest,
        work: impl FnOnce(Attempt) -> Work,
    ) -> Result<Answer, Error<E>>
    where
        Work: Future<Output = Result<Response, Failure<E>>>,
    {
        let _under_way = self.endings.token();
        let ReserveReply { reply, hold, ticket } =
            self.reserve(fit_payload(request)).await.map_err(Error::Ledger)?;
        let outcome = reply.outcome();
        let mut response = match (hold, ticket) {
            (Some(hold), _) => run(hold, work).await?,
            (None, Some(ticket)) => meter::run(ticket, work).await?,
            (None, None) => reply.response.unwrap_or_default(),
        };
        response.headers.extend(reply.headers);
        Ok(Answer { outcome, response, refusal: reply.refusal, usage: reply.usage })
    }

    /// Gives back and takes quota claims, all or nothing.
    pub async fn update_claims(
        &self,
        request: UpdateClaimsRequest,
    ) -> Result<UpdateClaimsResponse, Status> {
        self.replicas.call(&request, self.resend_for).await
    }

    /// Reads a record. Where there is none, the error's [`reason`] is `NoRecord`.
    pub async fn get(&self, request: GetRequest) -> Result<GetResponse, Status> {
        self.replicas.call(&request, self.resend_for).await
    }

    /// Waits for the work that this client and its clones have under way, so that no Commit is lost
    /// when the runtime ends. While the ledger is unavailable, it stops waiting to free the keys of
    /// failed Reserves after 2 seconds.
    pub async fn close(self) {
        self.endings.wait().await;
        self.drain_withdrawals().await;
    }
}

async fn run<E, Work>(
    hold: HeldKey,
    work: impl FnOnce(Attempt) -> Work,
) -> Result<Response, Error<E>>
where
    Work: Future<Output = Result<Response, Failure<E>>>,
{
    match work(hold.attempt().clone()).await {
        Ok(response) => match hold.commit(response.clone()).await {
            Ok(()) => Ok(response),
            Err(status) => Err(Error::NotCommitted { response, status }),
        },
        Err(failure) => {
            // A Release that fails leaves the hold to lapse, which abandons the attempt.
            // The error's text may hold secrets, so only its type is given as the reason.
            let _ = hold.release(matches!(failure, Failure::NoEffect(_)), type_name::<E>()).await;
            Err(Error::Work(failure.into_inner()))
        }
    }
}
