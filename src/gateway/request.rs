//! One request, from its head to the ledger's outcome and on to an answer.

use std::{net::IpAddr, sync::Arc, time::Instant};

use http::{Request, request::Parts};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::timeout;
use tonic::Status;
use tracing::{Instrument, Span, field};

use super::{
    Gateway, Response, address, auth::Permission, buffer::Buffered, error::GatewayError, headers,
    key, metrics, path, replay, sources::Facts, upstream::UpstreamError,
};
use crate::{
    client::{
        internal::{ReserveReply, is_passing},
        reason,
    },
    proto::{ErrorReason, Outcome},
    telemetry::continue_trace,
};

/// A replay or a refusal this small is part of what a connection costs.
const MAX_UNCOUNTED_BYTES: usize = 16 << 10;

/// A response, and the outcome under which it is counted.
type Answer = (&'static str, Response);

impl Gateway {
    /// A request with a key runs in a task of its own, which a client's hanging up does not end.
    pub(super) async fn handle(
        self: Arc<Self>,
        request: Request<Incoming>,
        peer: IpAddr,
    ) -> Result<Response, tokio::task::JoinError> {
        let span = tracing::info_span!(
            "gateway",
            otel.kind = "server",
            http.request.method = request.method().as_str(),
            http.response.status_code = field::Empty,
            semel.outcome = field::Empty,
        );
        continue_trace(&span, request.headers());
        let has_key = request.headers().contains_key(&self.settings.key_header);
        let answering = self.clone().answer(request, peer).instrument(span);
        if has_key { self.tasks.spawn(answering).await } else { Ok(answering.await) }
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>, peer: IpAddr) -> Response {
        let started = Instant::now();
        let (outcome, response) = self
            .decide(request, peer)
            .await
            .unwrap_or_else(|error| (error.code, error.into_response(self.settings.error_format)));
        Span::current()
            .record("http.response.status_code", i64::from(response.status().as_u16()))
            .record("semel.outcome", outcome);
        self.metrics.time_request(outcome, response.status(), started.elapsed());
        response
    }

    async fn decide(
        &self,
        request: Request<Incoming>,
        peer: IpAddr,
    ) -> Result<Answer, GatewayError> {
        let settings = &self.settings;
        let (mut head, body) = request.into_parts();
        let is_websocket = headers::asks_for_websocket(&head.headers);
        headers::clean_request(&head.method, &mut head.headers, &self.read_headers)?;
        let path = path::canonical(&head.uri, settings.allow_ambiguous_paths)?;
        let key = key::read(&head.headers, &settings.key_header)?;
        let has_key = key.is_some();
        let address = address::client(peer, &head.headers, &settings.trusted_proxies);
        headers::add_forwarded_for(&mut head.headers, peer);

        let auth_reply = match &self.auth {
            Some(auth) => match auth.ask(&head).await? {
                Permission::Allowed(reply) => reply,
                Permission::Denied(response) => return Ok(("auth_denied", response)),
            },
            None => http::HeaderMap::new(),
        };
        let body = timeout(settings.client_timeout, self.read_body(body, has_key))
            .await
            .map_err(|_| GatewayError::client_timeout())??;
        let facts = Facts {
            headers: &head.headers,
            auth_reply: &auth_reply,
            address,
            body: body.whole().map_or(&[], |whole| whole),
        };
        let reserve = self.describe(&head, path, key, &facts, &body)?;

        match self.ledger.reserve(reserve).await {
            Ok(reserved) => self.follow(reserved, head, body, is_websocket, has_key).await,
            Err(status)
                if is_passing(&status)
                    && !has_key
                    && settings.pass_when_down.contains(&head.method) =>
            {
                Ok(("passed_unchecked", self.pass(head, body, is_websocket).await?))
            }
            Err(status) => Err(refusal_for(&status)),
        }
    }

    async fn follow(
        &self,
        ReserveReply { reply, hold }: ReserveReply,
        head: Parts,
        body: Buffered,
        is_websocket: bool,
        has_key: bool,
    ) -> Result<Answer, GatewayError> {
        let outcome = reply.outcome();
        let refused_by_a_rule = reply.refusal.is_some_and(|error| !error.rule.is_empty());
        let mut response = match (outcome, hold, reply.response) {
            (Outcome::Exempt, ..) => self.pass(head, body, is_websocket).await?,
            _ if has_key && body.whole().is_none() && !refused_by_a_rule => {
                return Err(GatewayError::body_too_large(self.settings.max_body_bytes));
            }
            (Outcome::Acquired, Some(hold), _) => self.run_attempt(hold, head, body).await?,
            (_, _, Some(mut kept)) => {
                // A slow client keeps a replay in memory as long as any other response.
                if kept.body.len() > MAX_UNCOUNTED_BYTES {
                    let room = self.response_budget.room(kept.body.len());
                    kept.body = room.ok_or_else(GatewayError::overloaded)?.fill(kept.body);
                }
                replay::to_send(kept, &head.method)
            }
            _ => return Err(refusal_for(&Status::internal("an outcome came without a response"))),
        };
        replay::append(response.headers_mut(), &reply.headers);
        Ok((metrics::name(outcome), response))
    }

    async fn pass(
        &self,
        head: Parts,
        body: Buffered,
        is_websocket: bool,
    ) -> Result<Response, GatewayError> {
        let body = body.boxed_unsync();
        let response = if is_websocket {
            self.upstream.tunnel(head, body).await
        } else {
            self.upstream.send(head, body).await
        };
        Ok(response.map_err(UpstreamError::report)?.map(BodyExt::boxed_unsync))
    }
}

fn refusal_for(status: &Status) -> GatewayError {
    // Such as a path that is too long, or an attribute that the request lacks.
    if reason(status) == ErrorReason::BadRequest {
        return GatewayError::bad_request(status.message().to_owned());
    }
    tracing::warn!(code = ?status.code(), error = status.message(), "a Reserve failed");
    GatewayError::ledger_unavailable()
}
