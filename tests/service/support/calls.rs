//! Calls a replica as a careful client does, sending a call again when it gets UNAVAILABLE.
//!
//! A test of what fails, or of what is sent exactly once, uses [`Replica::ledger`] instead.

use std::time::{Duration, Instant};

use semel::proto::{
    CommitRequest, CommitResponse, ErrorReason, ExtendRequest, ExtendResponse, GetRequest, Outcome,
    Record, ReleaseRequest, Reservation, ReserveRequest, ReserveResponse, Response, get_request,
};
use tonic::{Code, Status};
use tonic_types::StatusExt;

use super::{PATIENCE, Replica};

/// The reason in a status's `ErrorInfo`, which every error of Semel's own must carry.
#[track_caller]
pub fn reason(status: &Status) -> ErrorReason {
    let Some(info) = status.get_details_error_info() else { panic!("no ErrorInfo in {status:?}") };
    assert_eq!(info.domain, "semel");
    ErrorReason::from_str_name(&format!("ERROR_REASON_{}", info.reason)).expect("a known reason")
}

impl Replica {
    /// Each use is a new attempt, unless the request has an `attempt_id`.
    pub async fn try_reserve(&self, request: &ReserveRequest) -> Result<ReserveResponse, Status> {
        let mut request = request.clone();
        if request.attempt_id.is_empty() {
            request.attempt_id = format!("{:x}", rand::random::<u128>());
        }
        patiently(|| async { self.ledger().reserve(request.clone()).await }).await
    }

    pub async fn reserve(&self, request: &ReserveRequest) -> ReserveResponse {
        self.try_reserve(request).await.expect("Reserve has an outcome")
    }

    pub async fn outcome(&self, request: &ReserveRequest) -> Outcome {
        self.reserve(request).await.outcome()
    }

    /// A Reserve that must be ACQUIRED.
    pub async fn acquire(&self, request: &ReserveRequest) -> Reservation {
        let reply = self.reserve(request).await;
        assert_eq!(reply.outcome(), Outcome::Acquired, "{reply:?}");
        reply.reservation.expect("ACQUIRED has a reservation")
    }

    pub async fn commit(&self, token: &str, response: Response) -> Result<CommitResponse, Status> {
        let call =
            CommitRequest { token: token.into(), response: Some(response), ..Default::default() };
        patiently(|| async { self.ledger().commit(call.clone()).await }).await
    }

    /// Acquires the key and commits this response.
    pub async fn complete(&self, request: &ReserveRequest, response: Response) -> Reservation {
        let reservation = self.acquire(request).await;
        self.commit(&reservation.token, response).await.expect("Commit succeeds");
        reservation
    }

    pub async fn extend(&self, call: ExtendRequest) -> Result<ExtendResponse, Status> {
        patiently(|| async { self.ledger().extend(call.clone()).await }).await
    }

    pub async fn release(&self, token: &str, no_effect: bool) -> Result<(), Status> {
        let call = ReleaseRequest {
            token: token.into(),
            no_effect,
            reason: String::new(),
            ..Default::default()
        };
        patiently(|| async { self.ledger().release(call.clone()).await }).await.map(drop)
    }

    /// The record of this request's key.
    pub async fn get(&self, request: &ReserveRequest) -> Result<Record, Status> {
        let call = GetRequest { record: request.key.clone().map(get_request::Record::Key) };
        let reply = patiently(|| async { self.ledger().get(call.clone()).await }).await?;
        Ok(reply.record.expect("Get has a record"))
    }
}

/// Sends a call until it gets anything but UNAVAILABLE, which a busy machine can cause.
pub async fn patiently<T, F>(mut call: impl FnMut() -> F) -> Result<T, Status>
where
    F: Future<Output = Result<tonic::Response<T>, Status>>,
{
    let start = Instant::now();
    loop {
        match call().await {
            Err(status) if status.code() == Code::Unavailable && start.elapsed() < PATIENCE => {
                eprintln!("sending again after UNAVAILABLE: {}", status.message());
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            result => return result.map(tonic::Response::into_inner),
        }
    }
}
