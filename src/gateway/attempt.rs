//! Runs an acquired request on the upstream, and tells the ledger how it ended.

use std::{sync::Arc, time::Duration};

use http::request;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::{Instant, timeout, timeout_at};
use tonic::Status;
use tracing::Instrument;

use super::{
    Gateway, Response,
    buffer::{Buffer, Buffered, MAX_FRAME_BYTES},
    costs::state_true_costs,
    error::GatewayError,
    headers::{add_reservation, says_no_effect},
    replay,
    upstream::UpstreamError,
};
use crate::{
    client::{Attempt, internal::HeldKey, reason},
    policy::MAX_RESPONSE_BYTES,
    proto::{self, ErrorReason},
};

/// How long a response waits for its Commit, Release or Settle, which then goes on without it.
pub const ENDING_PATIENCE: Duration = Duration::from_secs(5);

enum Ending {
    Commit(proto::Response),
    /// The reason is for the operator who must resolve an abandoned record.
    Release {
        no_effect: bool,
        reason: String,
    },
}

impl Ending {
    /// The upstream surely did nothing.
    fn free(reason: impl Into<String>) -> Self {
        Self::Release { no_effect: true, reason: reason.into() }
    }

    /// The work may have happened.
    fn abandon(reason: impl Into<String>) -> Self {
        Self::Release { no_effect: false, reason: reason.into() }
    }

    fn after(error: &UpstreamError) -> Self {
        match error {
            UpstreamError::NeverSent(_) => Self::free("upstream unreachable"),
            UpstreamError::Broken(_) => Self::abandon("connection lost"),
            UpstreamError::TimedOut => Self::abandon("timeout"),
        }
    }
}

impl Gateway {
    /// Once sent, the request runs to its end even if the hold is lost: cutting it off would undo
    /// nothing, and its Commit still counts unless the key was taken over.
    pub(super) async fn run_attempt(
        self: &Arc<Self>,
        hold: HeldKey,
        mut head: request::Parts,
        body: Buffered,
    ) -> Result<Response, GatewayError> {
        let attempt = hold.attempt().clone();
        add_reservation(&mut head.headers, attempt.reservation());

        // The request keeps its room until the attempt ends, which bounds the attempts in flight.
        let room = body.read().clone();
        let (ending, response) = if attempt.is_lost() {
            attempt.charge_nothing();
            (
                Ending::free("hold lost before the request was sent"),
                Err(GatewayError::ledger_unavailable()),
            )
        } else {
            match self.exchange(head, body, &attempt).await {
                Ok((ending, response)) => (ending, Ok(response)),
                Err(error) => {
                    if matches!(error, UpstreamError::NeverSent(_)) {
                        attempt.charge_nothing();
                    }
                    (Ending::after(&error), Err(error.report()))
                }
            }
        };

        let is_streaming_on = matches!(&ending, Ending::Commit(kept) if kept.body_omitted);
        let gateway = self.clone();
        let finish = async move {
            gateway.end_attempt(hold, ending).await;
            drop(room);
        };
        match response {
            // A stream states its cost last, so its Commit waits for the stream to end in any way.
            Ok(response) if is_streaming_on && self.may_state_cost_last(&response) => {
                Ok(self.relay(response, attempt, finish).await)
            }
            response => {
                finish.await;
                response
            }
        }
    }

    async fn exchange(
        &self,
        head: request::Parts,
        body: Buffered,
        attempt: &Attempt,
    ) -> Result<(Ending, Response), UpstreamError> {
        let deadline = Instant::now() + self.settings.upstream_timeout;
        let response = self.upstream.send(head, body.boxed_unsync()).await?;
        state_true_costs(response.headers(), attempt);
        let status = response.status();
        let reason = || format!("status {}", status.as_u16());
        if says_no_effect(response.headers()) || self.settings.free_statuses.contains(status) {
            return Ok((Ending::free(reason()), response.map(BodyExt::boxed_unsync)));
        }
        if self.settings.abandon_statuses.contains(status) {
            return Ok((Ending::abandon(reason()), response.map(BodyExt::boxed_unsync)));
        }

        let (head, body) = response.into_parts();
        let body = self.capture(body, deadline, attempt).await?;
        let kept = replay::to_keep(&head, body.whole().cloned());
        Ok((Ending::Commit(kept), Response::from_parts(head, body.boxed_unsync())))
    }

    /// Stops early if the body is too large to keep, or finds no room. The rest then streams.
    async fn capture(
        &self,
        body: Incoming,
        mut deadline: Instant,
        attempt: &Attempt,
    ) -> Result<Buffered, UpstreamError> {
        let budget = &self.response_budget;
        let (mut body, mut room) = (Buffer::new(body), budget.empty_room());
        let most = body.length().unwrap_or(MAX_RESPONSE_BYTES + MAX_FRAME_BYTES);
        while body.has_more_within(MAX_RESPONSE_BYTES) {
            let started = Instant::now();
            let read = body.read().len();
            if read < most && !budget.grow(&mut room, read, most).await {
                break;
            }
            // A wait for room is not the upstream's fault.
            deadline += started.elapsed();
            timeout_at(deadline, body.read_frame())
                .await
                .map_err(|_| UpstreamError::TimedOut)?
                .map_err(|error| UpstreamError::Broken(error.into()))?;
        }
        if let Some(trailers) = body.trailers() {
            state_true_costs(trailers, attempt);
        }
        let exact = budget.count(body.read().len());
        Ok(body.freeze(exact))
    }

    /// Comes before the response, so that a client's next request finds the attempt ended.
    async fn end_attempt(&self, hold: HeldKey, ending: Ending) {
        let metrics = self.metrics.clone();
        let telling = async move {
            let record_id = hold.attempt().reservation().record_id.clone();
            let is_first = hold.attempt().reservation().attempt == 1;
            let (name, told) = match ending {
                Ending::Commit(response) => ("committed", hold.commit(response).await),
                Ending::Release { no_effect: true, reason } if is_first => {
                    ("freed", hold.release(true, &reason).await)
                }
                Ending::Release { reason, .. } => {
                    tracing::warn!(
                        record_id,
                        reason,
                        "an attempt is abandoned: its work may have happened"
                    );
                    ("abandoned", hold.release(false, &reason).await)
                }
            };
            let ending = told.map_or_else(|status| report(&record_id, &status), |()| name);
            metrics.count_attempt(ending);
        };
        let _ = timeout(ENDING_PATIENCE, self.tasks.spawn(telling.in_current_span())).await;
    }
}

fn report(record_id: &str, status: &Status) -> &'static str {
    if reason(status) == ErrorReason::ReservationLost {
        tracing::error!(record_id, "the key was taken over while the upstream had the request");
        "lost"
    } else {
        let error = status.message();
        tracing::error!(record_id, error, "the ledger was not told how an attempt ended");
        "unsettled"
    }
}
