//! Keeps a key held until its attempt is committed or released.

use std::{panic::resume_unwind, time::Duration};

use bytes::Bytes;
use prost::Message;
use tokio::{
    runtime::Handle,
    time::{Instant, sleep},
};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Code, Status};
use tracing::Instrument;

use super::{Attempt, Client, call::Call};
use crate::proto::{CommitRequest, ReleaseRequest, Response};

/// The largest response that any policy keeps.
const MAX_RESPONSE_BYTES: usize = 1 << 20;
const MIN_EXTEND_INTERVAL: Duration = Duration::from_millis(100);

/// A key that an attempt holds. Dropping this value abandons the attempt.
pub struct HeldKey {
    client: Client,
    attempt: Attempt,
    has_ended: bool,
    _extending: AbortOnDropHandle<()>,
}

impl HeldKey {
    pub(super) fn keep(client: Client, attempt: Attempt) -> Self {
        Self { client, has_ended: false, _extending: keep_extending(&attempt), attempt }
    }

    pub fn attempt(&self) -> &Attempt {
        &self.attempt
    }

    /// Commit is sent even if the hold has lapsed, because the ledger accepts it unless another
    /// attempt has taken the key over.
    pub async fn commit(self, response: Response) -> Result<(), Status> {
        let request = CommitRequest {
            token: self.attempt.reservation().token.clone(),
            response: Some(fit_to_send(response)),
            give_back_claims: self.attempt.gives_back_claims(),
            costs: self.attempt.true_costs(),
        };
        self.finish(request).await
    }

    /// If the attempt ends up abandoned, operators see the reason on its record.
    pub async fn release(self, no_effect: bool, reason: &str) -> Result<(), Status> {
        let request = ReleaseRequest {
            token: self.attempt.reservation().token.clone(),
            no_effect,
            reason: reason.to_owned(),
            costs: self.attempt.true_costs(),
        };
        self.finish(request).await
    }

    /// Sends the attempt's last call from a task of its own, which outlives a caller that gives up.
    async fn finish(mut self, request: impl Call) -> Result<(), Status> {
        self.has_ended = true;
        let endings = self.client.endings.clone();
        let finishing = async move {
            let replicas = self.client.replicas.insisting();
            let finished = replicas.call(&request, self.client.commit_for).await;
            drop(self);
            finished.map(drop)
        };
        match endings.spawn(finishing.in_current_span()).await {
            Ok(finished) => finished,
            Err(error) if error.is_panic() => resume_unwind(error.into_panic()),
            Err(_) => Err(Status::cancelled("the runtime is shutting down")),
        }
    }
}

impl Drop for HeldKey {
    /// The hold is left to lapse, unless the work has stated costs, which only a Release can bring.
    fn drop(&mut self) {
        if !self.has_ended
            && !self.attempt.true_costs().is_empty()
            && let Ok(runtime) = Handle::try_current()
        {
            let mut heir = Self::keep(self.client.clone(), self.attempt.clone());
            heir.has_ended = true;
            self.client.endings.spawn_on(heir.release(false, "cancelled"), &runtime);
        }
    }
}

/// The hold is extended until the returned handle is dropped.
pub(super) fn keep_extending(attempt: &Attempt) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(extend_in_time(attempt.clone()).in_current_span()))
}

/// Extends the hold whenever two thirds of it are left. This goes on after the hold has lapsed,
/// because an Extend can still win the key back.
async fn extend_in_time(attempt: Attempt) {
    while let Some(until) = attempt.held_until() {
        sleep((until.duration_since(Instant::now()) / 3).max(MIN_EXTEND_INTERVAL)).await;
        match attempt.extend(None).await {
            Ok(()) => {}
            Err(status) if status.code() == Code::FailedPrecondition => return,
            Err(status) => {
                tracing::warn!(%status, "a hold could not be extended");
                sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

/// Leaves out what the ledger would not keep, and what could make the Commit too large to accept.
pub(super) fn fit_to_send(mut response: Response) -> Response {
    if response.body.len() > MAX_RESPONSE_BYTES {
        response = Response { body: Bytes::new(), body_omitted: true, ..response };
    }
    if response.encoded_len() > 3 * MAX_RESPONSE_BYTES {
        response = Response { status: response.status, body_omitted: true, ..Response::default() };
    }
    response
}
