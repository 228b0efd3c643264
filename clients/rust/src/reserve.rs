//! Reserve, and clearing up after one whose reply never came.

use std::time::Duration;

use prost::Message;
use tokio::time::Instant;
use tonic::{Code, Status};

use super::{Client, HeldKey, is_passing, replicas::Stub};
use crate::proto::{GetRequest, ReserveRequest, ReserveResponse, State, get_request};

/// The longest wait that a policy can set.
const MAX_WAIT: Duration = Duration::from_secs(60);

/// What the requests that wait to be withdrawn may add up to, and the least that one counts for.
pub(super) const WITHDRAWAL_BYTES: usize = 16 << 20;
const MIN_WITHDRAWAL_BYTES: usize = 16 << 10;

pub struct ReserveReply {
    pub reply: ReserveResponse,
    /// Set on ACQUIRED, and already being extended.
    pub hold: Option<HeldKey>,
}

impl Client {
    #[doc(hidden)]
    pub async fn reserve(&self, mut request: ReserveRequest) -> Result<ReserveReply, Status> {
        request.attempt_id = hex::encode(rand::random::<[u8; 16]>());
        let reserved = self.send_reserve(&request).await;
        if reserved.as_ref().is_err_and(is_passing) {
            self.withdraw_later(request);
        }
        reserved
    }

    async fn send_reserve(&self, request: &ReserveRequest) -> Result<ReserveReply, Status> {
        let wait = request.wait.and_then(|wait| wait.try_into().ok()).unwrap_or(MAX_WAIT);
        let reserve = |mut ledger: Stub, call| async move { ledger.reserve(call).await };
        let (mut reply, sent): (ReserveResponse, Instant) =
            self.replicas.timed_call(request, wait, self.resend_for, reserve).await?;
        let hold = |reservation| HeldKey::keep(self.clone(), reservation, request.hold, sent);
        Ok(ReserveReply { hold: reply.reservation.take().map(hold), reply })
    }

    /// A Reserve that failed may still have applied, and its key would then be abandoned although
    /// no work ran. This frees such a key once the ledger is back, as far as memory allows.
    fn withdraw_later(&self, request: ReserveRequest) {
        if request.key.as_ref().is_none_or(|key| key.value.is_empty()) {
            return;
        }
        let bytes = request.encoded_len().clamp(MIN_WITHDRAWAL_BYTES, WITHDRAWAL_BYTES);
        if let Ok(room) = self.withdrawals.clone().try_acquire_many_owned(bytes as u32) {
            let client = self.clone().resend_for(self.commit_for);
            tokio::spawn(async move {
                if let Err(status) = client.withdraw(request).await
                    && status.code() != Code::NotFound
                {
                    tracing::debug!(%status, "a failed Reserve could not be withdrawn");
                }
                drop(room);
            });
        }
    }

    /// Returns once no withdrawal is under way.
    #[doc(hidden)]
    pub async fn withdrawn(&self) {
        let _ = self.withdrawals.acquire_many(WITHDRAWAL_BYTES as u32).await;
    }

    async fn withdraw(&self, request: ReserveRequest) -> Result<(), Status> {
        let lookup = GetRequest { record: request.key.clone().map(get_request::Record::Key) };
        let get = |mut ledger: Stub, call| async move { ledger.get(call).await };
        let record = self.replicas.call(&lookup, self.resend_for, get).await?.record;
        if record.is_none_or(|record| record.state() == State::Committed) {
            return Ok(());
        }
        // Only the `attempt_id` can win this record back: the call takes nothing over.
        let again = ReserveRequest {
            wait: Some(prost_types::Duration::default()),
            resume: Some(false),
            cost: Some(0),
            ..request
        };
        match self.send_reserve(&again).await?.hold {
            Some(hold) => hold.release(true).await,
            None => Ok(()),
        }
    }
}
