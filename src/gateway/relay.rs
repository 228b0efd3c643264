//! Streams a response to the client, and tells the ledger what it cost before the response ends.

use bytes::Bytes;
use futures_util::stream;
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, StreamBody};
use tokio::{sync::mpsc, time::timeout};
use tracing::Instrument;

use super::{
    Body, Gateway, Response,
    costs::{CostComesLast, state_true_costs},
};
use crate::client::Attempt;

type Part = hyper::Result<Frame<Bytes>>;

impl Gateway {
    /// Whether a trailer may still state this response's cost.
    pub(super) fn may_state_cost_last(&self, response: &Response) -> bool {
        let has_trailers = response.body().size_hint().exact().is_none();
        let is_announced = response.extensions().get::<CostComesLast>().is_some();
        has_trailers && (is_announced || !self.settings.costs.is_empty())
    }

    /// Runs `finish` once the body has ended, broken off or lost its client. The body's last part
    /// waits for `finish`, so a client that has its whole response finds its costs counted and its
    /// place free.
    pub(super) async fn relay(
        &self,
        response: Response,
        attempt: Attempt,
        finish: impl Future<Output = ()> + Send + 'static,
    ) -> Response {
        if response.body().is_end_stream() {
            finish.await;
            return response;
        }
        let is_announced = response.extensions().get::<CostComesLast>().is_some();
        let patience = self.settings.upstream_timeout;
        let (head, mut body) = response.into_parts();
        let (client, mut parts) = mpsc::channel(1);
        let relaying = async move {
            let last = forward(&mut body, &client, &attempt).await;
            // Without this, a client could save its true cost by hanging up just before the end.
            if last.is_err()
                && is_announced
                && timeout(patience, read_to_end(&mut body, &attempt)).await.is_err()
            {
                tracing::warn!("a stream whose client has gone did not state its cost in time");
            }
            drop(body);
            finish.await;
            if let Ok(Some(last)) = last {
                let _ = client.send(last).await;
            }
        };
        self.tasks.spawn(relaying.in_current_span());
        let parts = stream::poll_fn(move |context| parts.poll_recv(context));
        Response::from_parts(head, StreamBody::new(parts).boxed_unsync())
    }
}

struct HungUp;

/// Sends the body on, except for a part that would end the response, which it returns.
async fn forward(
    body: &mut Body,
    client: &mpsc::Sender<Part>,
    attempt: &Attempt,
) -> Result<Option<Part>, HungUp> {
    loop {
        let part = tokio::select! {
            part = next_data(body, attempt) => part,
            () = client.closed() => return Err(HungUp),
        };
        match part {
            Some(Ok(data)) if !body.is_end_stream() => {
                client.send(Ok(data)).await.map_err(|_| HungUp)?;
            }
            last => return Ok(last),
        }
    }
}

async fn read_to_end(body: &mut Body, attempt: &Attempt) {
    while let Some(Ok(_)) = next_data(body, attempt).await {}
}

/// Trailers end the body. They are read here, and not sent on.
async fn next_data(body: &mut Body, attempt: &Attempt) -> Option<Part> {
    let part = body.frame().await?;
    match part.as_ref().ok().and_then(Frame::trailers_ref) {
        Some(trailers) => {
            state_true_costs(trailers, attempt);
            None
        }
        None => Some(part),
    }
}
