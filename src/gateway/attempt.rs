//! Runs an acquired request on the upstream, and tells the ledger how it ended.

use std::time::Duration;

use http::{HeaderValue, request};
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout, timeout_at};
use tonic::Status;
use tracing::Instrument;

use super::{
    Gateway, Response,
    buffer::{Buffer, Buffered, MAX_FRAME_BYTES, ReadError},
    error::GatewayError,
    headers::{SEMEL_ATTEMPT, SEMEL_FENCE, SEMEL_RECORD_ID},
    replay,
    upstream::UpstreamError,
};
use crate::{
    client::{internal::HeldKey, reason},
    policy::MAX_RESPONSE_BYTES,
    proto::{self, ErrorReason},
};

/// How long a response waits for its Commit or Release, which then goes on without it.
const SETTLE_PATIENCE: Duration = Duration::from_secs(5);
/// How long a response waits for room, before it passes through without being kept.
const ROOM_PATIENCE: Duration = Duration::from_secs(10);

enum Ending {
    Commit(proto::Response),
    /// The upstream surely did nothing.
    Free,
    /// The work may have happened.
    Abandon,
}

impl Gateway {
    /// Once sent, the request runs to its end even if the hold is lost: cutting it off would undo
    /// nothing, and its Commit still counts unless the key was taken over.
    pub(super) async fn run_attempt(
        &self,
        hold: HeldKey,
        mut head: request::Parts,
        body: Buffered,
    ) -> Result<Response, GatewayError> {
        let reservation = hold.attempt().reservation();
        head.headers.insert(SEMEL_ATTEMPT, reservation.attempt.into());
        head.headers.insert(SEMEL_FENCE, reservation.fence.into());
        head.headers
            .extend(HeaderValue::try_from(&reservation.record_id).map(|id| (SEMEL_RECORD_ID, id)));

        // The request keeps its room until the attempt ends, which bounds the attempts in flight.
        let _room = body.read().clone();
        let (ending, response) = if hold.attempt().is_lost() {
            (Ending::Free, Err(GatewayError::ledger_unavailable()))
        } else {
            match self.exchange(head, body).await {
                Ok((ending, response)) => (ending, Ok(response)),
                Err(error @ UpstreamError::NeverSent(_)) => (Ending::Free, Err(error.report())),
                Err(error) => (Ending::Abandon, Err(error.report())),
            }
        };
        self.settle(hold, ending).await;
        response
    }

    async fn exchange(
        &self,
        head: request::Parts,
        body: Buffered,
    ) -> Result<(Ending, Response), UpstreamError> {
        let deadline = Instant::now() + self.settings.upstream_timeout;
        let response = self.upstream.send(head, body.boxed_unsync()).await?;
        if self.settings.free_statuses.contains(response.status()) {
            return Ok((Ending::Free, response.map(BodyExt::boxed_unsync)));
        }
        if self.settings.abandon_statuses.contains(response.status()) {
            return Ok((Ending::Abandon, response.map(BodyExt::boxed_unsync)));
        }

        let (head, body) = response.into_parts();
        let mut body = Buffer::new(body, self.response_budget.no_room());
        // All the room is taken at once: responses that each held a part could wait for ever.
        let most = body.length().unwrap_or(MAX_RESPONSE_BYTES + MAX_FRAME_BYTES);
        let may_be_kept = body.length().is_none_or(|length| length <= MAX_RESPONSE_BYTES);
        if may_be_kept && timeout(ROOM_PATIENCE, body.wait_for_room(most)).await.is_ok() {
            match timeout_at(deadline, body.read_up_to(MAX_RESPONSE_BYTES)).await {
                Ok(Ok(()) | Err(ReadError::NoRoom)) => {}
                Ok(Err(ReadError::Broken(error))) => {
                    return Err(UpstreamError::Broken(error.into()));
                }
                Err(_) => return Err(UpstreamError::TimedOut),
            }
        }
        let body = body.freeze();
        let kept = replay::to_keep(&head, body.whole().cloned());
        Ok((Ending::Commit(kept), Response::from_parts(head, body.boxed_unsync())))
    }

    /// Comes before the response, so that a client's next request finds the key settled.
    async fn settle(&self, hold: HeldKey, ending: Ending) {
        let metrics = self.metrics.clone();
        let settling = async move {
            let record_id = hold.attempt().reservation().record_id.clone();
            let is_first = hold.attempt().reservation().attempt == 1;
            let (name, settled) = match ending {
                Ending::Commit(response) => ("committed", hold.commit(response).await),
                Ending::Free if is_first => ("freed", hold.release(true).await),
                Ending::Free | Ending::Abandon => {
                    tracing::warn!(
                        record_id,
                        "an attempt is abandoned: its work may have happened"
                    );
                    ("abandoned", hold.release(false).await)
                }
            };
            metrics.count_attempt(
                settled.map_or_else(|status| report(&record_id, &status), |()| name),
            );
        };
        let _ = timeout(SETTLE_PATIENCE, self.tasks.spawn(settling.in_current_span())).await;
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
