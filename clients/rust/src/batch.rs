//! Batch, with each item sent again for as long as a call of its own would be.

use std::{collections::BTreeMap, panic::resume_unwind, time::Duration};

use tokio::time::{Instant, sleep};
use tonic::Status;
use tracing::Instrument;

use super::{
    Client,
    held_key::fit_to_send,
    is_passing,
    replicas::{FIRST_BACKOFF, MAX_BACKOFF, is_final},
    reserve::new_attempt_id,
};
use crate::proto::{
    BatchRequest, BatchResponse, ErrorReason, Failure, ReserveRequest,
    batch_request::{Item, item::Call},
    batch_response::{self, item::Result as ItemResult},
};

/// Reserves that may have applied, by their places in the batch. Dropping this frees their keys.
struct Unclaimed {
    client: Client,
    reserves: BTreeMap<usize, ReserveRequest>,
}

impl Drop for Unclaimed {
    fn drop(&mut self) {
        for request in std::mem::take(&mut self.reserves).into_values() {
            self.client.withdraw_failed(request);
        }
    }
}

impl Client {
    /// Makes up to 1,000 independent calls, answered in order. The holds are yours to extend.
    ///
    /// A Reserve without an `attempt_id` is given one, and its key is freed if its answer never
    /// reaches you. Dropping this future does not stop the batch's Commits.
    pub async fn batch(&self, mut request: BatchRequest) -> Result<BatchResponse, Status> {
        // A caller who chose an `attempt_id` can win its reservation back, and may be at work under
        // it by the time of a withdrawal. So only the other Reserves are withdrawn.
        let mut reserves = BTreeMap::new();
        for (place, item) in request.items.iter_mut().enumerate() {
            match &mut item.call {
                Some(Call::Reserve(reserve)) if reserve.attempt_id.is_empty() => {
                    reserve.attempt_id = new_attempt_id();
                    reserves.insert(place, reserve.clone());
                }
                Some(Call::Commit(commit)) => {
                    commit.response = commit.response.take().map(fit_to_send)
                }
                _ => {}
            }
        }
        let client = self.clone();
        let sending = async move {
            let (reply, in_doubt) = client.send_batch(&request).await;
            (reply, in_doubt, Unclaimed { client, reserves })
        };
        let (reply, in_doubt, mut unclaimed) =
            match self.endings.spawn(sending.in_current_span()).await {
                Ok(sent) => sent,
                Err(error) if error.is_panic() => resume_unwind(error.into_panic()),
                Err(_) => return Err(Status::cancelled("the runtime is shutting down")),
            };
        unclaimed.reserves.retain(|place, _| in_doubt.contains(place));
        reply
    }

    /// Also gives the places of the items of which nobody knows whether they applied.
    async fn send_batch(
        &self,
        request: &BatchRequest,
    ) -> (Result<BatchResponse, Status>, Vec<usize>) {
        let (replicas, resend_for) = if request.items.iter().any(ends_attempt) {
            (self.replicas.insisting(), self.commit_for)
        } else {
            (self.replicas.clone(), self.resend_for)
        };
        let (started, places) = (Instant::now(), 0..request.items.len());
        let mut reply = match replicas.call(request, resend_for).await {
            Ok(reply) => reply,
            Err(status) if is_passing(&status) => return (Err(status), places.collect()),
            Err(status) => return (Err(status), Vec::new()),
        };

        // The store can fail some items and not others. The answers that came are never dropped.
        let (mut failed, mut backoff) = (Vec::from_iter(places.clone()), FIRST_BACKOFF);
        loop {
            failed.retain(|&place| {
                failure(&reply, place).is_some_and(|it| is_resent(&request.items[place], it))
            });
            if failed.is_empty() || started.elapsed() >= resend_for {
                break;
            }
            sleep(backoff.mul_f32(rand::random_range(0.5..1.0))).await;
            backoff = (backoff * 2).min(MAX_BACKOFF);
            self.send_again(request, &failed, Duration::ZERO, &mut reply).await;
        }

        // A replay that did not fit beside the others fits a batch of its own.
        for place in places {
            if failure(&reply, place).is_some_and(|it| it.reason() == ErrorReason::BatchFull) {
                self.send_again(request, &[place], self.resend_for, &mut reply).await;
            }
        }
        (Ok(reply), failed)
    }

    async fn send_again(
        &self,
        request: &BatchRequest,
        places: &[usize],
        resend_for: Duration,
        reply: &mut BatchResponse,
    ) {
        let items = places.iter().map(|&place| request.items[place].clone()).collect();
        if let Ok(again) = self.replicas.call(&BatchRequest { items }, resend_for).await {
            for (&place, result) in places.iter().zip(again.items) {
                reply.items[place] = result;
            }
        }
    }
}

fn failure(reply: &BatchResponse, place: usize) -> Option<&Failure> {
    match reply.items.get(place)? {
        batch_response::Item { result: Some(ItemResult::Failure(failure)) } => Some(failure),
        _ => None,
    }
}

fn ends_attempt(item: &Item) -> bool {
    matches!(item.call, Some(Call::Commit(_) | Call::Release(_)))
}

fn is_resent(item: &Item, failure: &Failure) -> bool {
    if ends_attempt(item) {
        !is_final(failure.code.into(), failure.reason())
    } else {
        matches!(failure.reason(), ErrorReason::StoreUnavailable | ErrorReason::Overloaded)
    }
}
