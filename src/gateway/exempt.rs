//! Passes an exempt request to the upstream, and settles it when its response ends.

use std::{panic::resume_unwind, sync::Arc};

use http::request::Parts;
use tokio::time::timeout;
use tracing::Instrument;

use super::{
    Body, Gateway, Response,
    attempt::ENDING_PATIENCE,
    costs::state_true_costs,
    error::GatewayError,
    headers::SEMEL_COST,
    upstream::{Tunnel, UpstreamError},
};
use crate::client::internal::HeldTicket;

impl Gateway {
    /// A request that has a place or an estimate outlives its client, because the upstream may work
    /// on after a hang-up. Any other request is cut off when its client hangs up.
    pub(super) async fn run_exempt(
        self: &Arc<Self>,
        ticket: HeldTicket,
        head: Parts,
        body: Body,
        is_websocket: bool,
    ) -> Result<Response, GatewayError> {
        let outlives_client = ticket.has_place() || !self.settings.costs.is_empty();
        let passing = self.clone().pass_and_settle(ticket, head, body, is_websocket);
        if !outlives_client {
            return passing.await;
        }
        match self.tasks.spawn(passing.in_current_span()).await {
            Ok(passed) => passed,
            Err(error) if error.is_panic() => resume_unwind(error.into_panic()),
            Err(_) => Err(GatewayError::upstream_broken()),
        }
    }

    async fn pass_and_settle(
        self: Arc<Self>,
        mut ticket: HeldTicket,
        head: Parts,
        body: Body,
        is_websocket: bool,
    ) -> Result<Response, GatewayError> {
        let attempt = ticket.begin();
        let mut response = match self.upstream.pass(head, body, is_websocket).await {
            Ok(response) => response,
            Err(error) => {
                if matches!(error, UpstreamError::NeverSent(_)) {
                    attempt.charge_nothing();
                }
                settle(ticket).await;
                return Err(error.report());
            }
        };
        state_true_costs(response.headers(), &attempt);

        if let Some(tunnel) = response.extensions_mut().remove::<Tunnel>() {
            // A drain does not wait for tunnels, so this task is not among those that it counts.
            tokio::spawn(async move {
                tunnel.closed().await;
                settle(ticket).await;
            });
            return Ok(response);
        }
        let has_news = ticket.has_place()
            || response.headers().contains_key(SEMEL_COST)
            || self.may_state_cost_last(&response);
        Ok(if has_news { self.relay(response, attempt, settle(ticket)).await } else { response })
    }
}

async fn settle(ticket: HeldTicket) {
    let _ = timeout(ENDING_PATIENCE, ticket.settle()).await;
}
