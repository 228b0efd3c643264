//! Sends Reserve, and frees the key if the reply never reaches the caller.

use std::{
    borrow::Cow,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use prost::Message;
use sha2::{Digest, Sha256};
use tokio::{runtime::Handle, time::timeout};
use tonic::{Code, Status};

use super::{Attempt, Client, HeldKey, HeldTicket, attempt::Terms, is_passing, link::Link};
use crate::proto::{
    GetRequest, Outcome, ReserveRequest, ReserveResponse, State, get_request, payload::Content,
};

/// The longest wait that a policy can set.
const MAX_WAIT: Duration = Duration::from_secs(60);

/// The most memory that Reserves may take while they wait to be withdrawn. Each Reserve counts for
/// at least [`MIN_WITHDRAWAL_BYTES`].
pub(super) const WITHDRAWAL_BYTES: usize = 64 << 20;
const MIN_WITHDRAWAL_BYTES: usize = 4 << 10;

/// How long a client that is closing waits for the next withdrawal to end.
const DRAIN_PATIENCE: Duration = Duration::from_secs(2);

/// A 4 MiB Reserve has this much room beside its other fields. The gateway and the other clients
/// draw the same line, so that they replay each other's work.
const MAX_SENT_BODY_BYTES: usize = (4 << 20) - (128 << 10);

pub struct ReserveReply {
    pub reply: ReserveResponse,
    /// Set on ACQUIRED, and already being extended.
    pub hold: Option<HeldKey>,
    /// Set on EXEMPT.
    pub ticket: Option<HeldTicket>,
}

type Sending = Pin<Box<dyn Future<Output = Result<ReserveReply, Status>> + Send>>;

struct Reserve {
    request: ReserveRequest,
    /// False while the call still queues for its first place. A call that was never sent cannot
    /// have applied.
    was_sent: AtomicBool,
}

/// A Reserve whose caller has no reservation yet. The Reserve may apply even if the caller gives up
/// or gets an error, and its key would then be abandoned although no work ran. So dropping this
/// frees the key, or the place of a request without a key, as far as memory allows.
struct Unanswered<'a> {
    client: &'a Client,
    /// `None` once the ledger has answered.
    reserve: Option<Arc<Reserve>>,
    /// `None` once the call has ended.
    sending: Option<Sending>,
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        let Some(reserve) = self.reserve.take() else { return };
        if (!has_key(&reserve.request) && self.sending.is_none()) || !reserve.was_sent.load(Relaxed)
        {
            return;
        }
        let bytes = reserve.request.encoded_len().clamp(MIN_WITHDRAWAL_BYTES, WITHDRAWAL_BYTES);
        let room = self.client.withdrawals.clone().try_acquire_many_owned(bytes as u32);
        let (Ok(room), Ok(runtime)) = (room, Handle::try_current()) else { return };
        let client = self.client.clone().resend_for(self.client.commit_for);
        let sending = self.sending.take();
        runtime.spawn(async move {
            if let Err(status) = client.withdraw(&reserve.request, sending).await
                && status.code() != Code::NotFound
            {
                tracing::debug!(%status, "an unanswered Reserve could not be withdrawn");
            }
            drop(room);
        });
    }
}

impl Client {
    #[doc(hidden)]
    pub async fn reserve(&self, mut request: ReserveRequest) -> Result<ReserveReply, Status> {
        request.attempt_id = new_attempt_id();
        let reserve = Arc::new(Reserve { request, was_sent: AtomicBool::new(false) });
        let mut unanswered =
            Unanswered { client: self, reserve: Some(reserve.clone()), sending: None };
        let client = self.clone();
        let sending = Box::pin(async move { client.send_reserve(&reserve).await });

        let reserved = unanswered.sending.insert(sending).await;
        unanswered.sending = None;
        if !reserved.as_ref().is_err_and(is_passing) {
            unanswered.reserve = None;
        }
        reserved
    }

    async fn send_reserve<'a>(
        &'a self,
        Reserve { request, was_sent }: &Reserve,
    ) -> Result<ReserveReply, Status> {
        let wait = request.wait.and_then(|wait| wait.try_into().ok()).unwrap_or(MAX_WAIT);
        let send = |link: &'a Link, transport| async move {
            was_sent.store(true, Relaxed);
            let place = self.replicas.places.try_to_wait();
            let mut request = Cow::Borrowed(request);
            if place.is_none() {
                request.to_mut().wait = Some(prost_types::Duration::default());
            }
            link.send(&*request, transport).await
        };
        let (mut reply, sent) = self.replicas.resend(Some(wait), self.resend_for, send).await?;
        let terms = || Terms::new(self, request.hold, &request.costs, sent);
        let hold = (reply.reservation.take()).map(|reservation| {
            HeldKey::keep(self.clone(), Attempt::acquired(terms(), reservation))
        });
        let ticket = (reply.outcome() == Outcome::Exempt).then(|| {
            let attempt = Attempt::exempt(terms(), &reply.ticket, reply.hold);
            HeldTicket::keep(self.clone(), reply.ticket.clone(), attempt)
        });
        Ok(ReserveReply { reply, hold, ticket })
    }

    /// Returns once no withdrawal is under way, nor any Commit, Release or Settle.
    #[doc(hidden)]
    pub async fn withdrawn(&self) {
        let _ = self.withdrawals.acquire_many(WITHDRAWAL_BYTES as u32).await;
        self.endings.wait().await;
    }

    /// Waits for as long as withdrawals keep ending, which they do not in an outage.
    pub(super) async fn drain_withdrawals(&self) {
        loop {
            let room = self.withdrawals.available_permits();
            let is_drained = timeout(DRAIN_PATIENCE, self.withdrawn()).await.is_ok();
            if is_drained || self.withdrawals.available_permits() <= room {
                return;
            }
        }
    }

    /// Frees the key of a Reserve that was sent in a batch.
    pub(super) fn withdraw_failed(&self, request: ReserveRequest) {
        let reserve = Arc::new(Reserve { request, was_sent: AtomicBool::new(true) });
        drop(Unanswered { client: self, reserve: Some(reserve), sending: None });
    }

    async fn withdraw(
        &self,
        request: &ReserveRequest,
        sending: Option<Sending>,
    ) -> Result<(), Status> {
        // A Reserve that is still in flight runs to its end. If it were cancelled, it could apply
        // just after `win_back` had looked for its record.
        let hold = if let Some(sending) = sending
            && let Ok(reply) = sending.await
        {
            reply.hold
        } else if has_key(request) {
            self.win_back(request).await?
        } else {
            None
        };
        let Some(hold) = hold else { return Ok(()) };
        hold.attempt().charge_nothing();
        hold.release(true, "withdrawn before the work began").await
    }

    /// The reservation of a Reserve that failed, if the Reserve applied all the same.
    async fn win_back(&self, request: &ReserveRequest) -> Result<Option<HeldKey>, Status> {
        let lookup = GetRequest { record: request.key.clone().map(get_request::Record::Key) };
        let record = self.replicas.call(&lookup, self.resend_for).await?.record;
        if record.is_none_or(|record| record.state() == State::Committed) {
            return Ok(None);
        }
        // Without `resume`, this Reserve takes nothing over. It wins the record back only if the
        // record has the same `attempt_id`.
        let request = ReserveRequest {
            wait: Some(prost_types::Duration::default()),
            resume: Some(false),
            cost: Some(0),
            ..request.clone()
        };
        let again = Reserve { request, was_sent: AtomicBool::new(true) };
        Ok(self.send_reserve(&again).await?.hold)
    }
}

fn has_key(request: &ReserveRequest) -> bool {
    request.key.as_ref().is_some_and(|key| !key.value.is_empty())
}

pub(super) fn new_attempt_id() -> String {
    hex::encode(rand::random::<[u8; 16]>())
}

/// Replaces a body that is too large to send by its digest.
pub(super) fn fit_payload(mut request: ReserveRequest) -> ReserveRequest {
    if let Some(payload) = &mut request.payload
        && let Some(Content::Body(body)) = &payload.content
        && body.len() > MAX_SENT_BODY_BYTES
    {
        payload.content = Some(Content::Digest(Sha256::digest(body).to_vec().into()));
    }
    request
}
