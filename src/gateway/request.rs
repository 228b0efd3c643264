//! One request, from its head to the ledger's outcome and on to an answer.

use std::{net::IpAddr, sync::Arc, time::Instant};

use http::{HeaderMap, Request, request::Parts};
use http_body::Body as _;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::timeout;
use tonic::Status;
use tracing::{Instrument, Span, field};

use super::{
    Body, Gateway, Response, address,
    answer::{Answer, Author},
    auth::Permission,
    buffer::Buffered,
    coding,
    cors::{self, Page},
    error::GatewayError,
    headers, metrics, path, replay,
    sources::Facts,
    upstream::UpstreamError,
    whole_body,
};
use crate::{
    client::{
        internal::{ReserveReply, is_passing},
        reason,
    },
    proto::{self, ErrorReason, Outcome},
    telemetry::continue_trace,
};

/// A request that waits for the ledger's outcome.
struct Received {
    head: Parts,
    body: Buffered,
    is_websocket: bool,
    has_key: bool,
}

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
        let may_have_key = self.settings.key.may_find_one(request.headers());
        let answering = self.clone().answer(request, peer).instrument(span);
        if may_have_key { self.tasks.spawn(answering).await } else { Ok(answering.await) }
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>, peer: IpAddr) -> Response {
        let started = Instant::now();
        let page = Page::of(request.headers(), &self.settings.cors_origins);
        let answer = self.decide(request, peer).await.unwrap_or_else(|error| Answer {
            outcome: error.code,
            response: error.into_response(&self.settings.errors),
            author: Author::Semel,
        });
        let status = answer.response.status();
        Span::current()
            .record("http.response.status_code", i64::from(status.as_u16()))
            .record("semel.outcome", answer.outcome);
        self.metrics.time_request(answer.outcome, status, started.elapsed());
        answer.into_response(page)
    }

    async fn decide(
        self: &Arc<Self>,
        request: Request<Incoming>,
        peer: IpAddr,
    ) -> Result<Answer, GatewayError> {
        let settings = &self.settings;
        let (mut head, body) = request.into_parts();
        let is_websocket = headers::asks_for_websocket(&head.headers);
        headers::clean_request(&head.method, &mut head.headers, &self.read_headers)?;
        let path = path::canonical(&head.uri, settings.allow_ambiguous_paths)?;
        if !settings.allow_ambiguous_paths {
            path::refuse_method_override(&head.uri, &head.method)?;
        }
        let address = address::client(peer, &head.headers, &settings.trusted_proxies);
        headers::add_forwarded_for(&mut head.headers, peer);

        // Nothing checks a preflight, so it must not carry a body to the API. A browser's has none.
        if cors::is_preflight(&head) && body.is_end_stream() {
            return self.pass("preflight", head, whole_body(""), false).await;
        }
        let auth_reply = match &self.auth {
            Some(auth) => match auth.ask(&head).await? {
                Permission::Allowed(reply) => reply,
                Permission::Denied(response) => {
                    let author = Author::AuthService;
                    return Ok(Answer { outcome: "auth_denied", response, author });
                }
            },
            None => HeaderMap::new(),
        };

        let facts = Facts {
            headers: &head.headers,
            query: head.uri.query().unwrap_or_default(),
            auth_reply: &auth_reply,
            address,
            body: &[],
        };
        let (body, key) = timeout(settings.client_timeout, self.read_body(body, &facts))
            .await
            .map_err(|_| GatewayError::client_timeout())??;
        let has_key = key.is_some();
        let reserve = self.describe(&head, path, key, &facts, &body)?;

        let may_pass_unchecked = !has_key && settings.pass_when_down.contains(&head.method);
        match self.ledger.reserve(reserve).await {
            Ok(reply) => self.follow(reply, Received { head, body, is_websocket, has_key }).await,
            Err(status) if is_passing(&status) && may_pass_unchecked => {
                self.pass("passed_unchecked", head, body.boxed_unsync(), is_websocket).await
            }
            Err(status) => Err(refusal_for(&status)),
        }
    }

    async fn follow(
        self: &Arc<Self>,
        ReserveReply { reply, hold, ticket }: ReserveReply,
        Received { mut head, body, is_websocket, has_key }: Received,
    ) -> Result<Answer, GatewayError> {
        let outcome = reply.outcome();
        let label = metrics::name(outcome);
        let refused_by_a_rule = reply.refusal.is_some_and(|error| !error.rule.is_empty());
        if !self.settings.costs.is_empty() && !is_websocket {
            headers::ask_for_trailers(&mut head.headers);
        }
        let mut answer = match (ticket, hold, reply.response) {
            (Some(ticket), ..) => {
                let response =
                    self.run_exempt(ticket, head, body.boxed_unsync(), is_websocket).await?;
                Answer { outcome: label, response, author: Author::Api }
            }
            _ if has_key && body.whole().is_none() && !refused_by_a_rule => {
                return Err(GatewayError::body_too_large(self.settings.max_body_bytes));
            }
            (_, Some(hold), _) => {
                let response = self.run_attempt(hold, head, body).await?;
                Answer { outcome: label, response, author: Author::Api }
            }
            (_, _, Some(kept)) if outcome == Outcome::Replayed => self.replay(kept, &head).await?,
            (_, _, Some(refusal)) => {
                let response = replay::to_send(refusal, &head.method).map(whole_body);
                Answer { outcome: label, response, author: Author::Semel }
            }
            _ => return Err(refusal_for(&Status::internal("an outcome came without a response"))),
        };
        replay::append(answer.response.headers_mut(), &reply.headers);
        Ok(answer)
    }

    async fn replay(&self, kept: proto::Response, head: &Parts) -> Result<Answer, GatewayError> {
        // The ledger puts the marker after all other headers.
        let marker = kept.headers.last().and_then(|header| header.name.parse().ok());
        // A slow client keeps a replay in memory as long as any other response.
        let room =
            self.response_budget.take(kept.body.len()).ok_or_else(GatewayError::overloaded)?;
        let mut response = replay::to_send(kept, &head.method).map(|body| room.fill(body));
        coding::negotiate(&mut response, &head.headers, &self.response_budget).await?;
        Ok(Answer {
            outcome: metrics::name(Outcome::Replayed),
            response: response.map(whole_body),
            author: Author::Replay { marker },
        })
    }

    async fn pass(
        &self,
        outcome: &'static str,
        head: Parts,
        body: Body,
        is_websocket: bool,
    ) -> Result<Answer, GatewayError> {
        let response =
            self.upstream.pass(head, body, is_websocket).await.map_err(UpstreamError::report)?;
        Ok(Answer { outcome, response, author: Author::Api })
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
