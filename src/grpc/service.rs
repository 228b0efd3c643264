//! What happens to every call on its way to the API and back.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_service_server::RateLimitServiceServer;
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use opentelemetry::{
    KeyValue, global,
    metrics::{Counter, Histogram, UpDownCounter},
};
use prost::Message;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tonic::{Code, Status, body::Body, service::Routes};
use tower::ServiceExt;
use tracing::{Instrument, Span, field::Empty};

use super::{
    Access, MAX_MESSAGE_BYTES,
    api::Api,
    body::{self, PREFIX_BYTES, Peeked, Unreceived},
    budgets::{Budgets, CALL_BYTES, SMALL_MESSAGE},
    lists::Lists,
    method::{Method, Service},
    tls::Peer,
};
use crate::{
    ledger::Error,
    proto::{Outcome, ReserveResponse, admin_server::AdminServer, ledger_server::LedgerServer},
    telemetry,
};

pub type Reply = Response<Peeked<Body>>;

pub struct Services {
    ledger: LedgerServer<Api>,
    admin: AdminServer<Api>,
    envoy: RateLimitServiceServer<Api>,
    discovery: Routes,
    pub api: Arc<Api>,
    pub access: Access,
    pub lists: Lists,
    budgets: Budgets,
    answering: TaskTracker,
    duration: Histogram<f64>,
    rejections: Counter<u64>,
    pub open_streams: UpDownCounter<i64>,
    pub streamed_calls: Counter<u64>,
}

impl Services {
    pub fn new(api: Api, discovery: Routes, access: Access) -> anyhow::Result<Self> {
        let api = Arc::new(api);
        let meter = global::meter("semel");
        Ok(Self {
            ledger: LedgerServer::from_arc(api.clone())
                .max_decoding_message_size(MAX_MESSAGE_BYTES),
            admin: AdminServer::from_arc(api.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES),
            envoy: RateLimitServiceServer::from_arc(api.clone())
                .max_decoding_message_size(MAX_MESSAGE_BYTES),
            discovery,
            api,
            access,
            lists: Lists::new()?,
            budgets: Budgets::new(),
            answering: TaskTracker::new(),
            duration: meter
                .f64_histogram("semel.call.duration")
                .with_description("Time from a call's arrival to its reply, with any wait")
                .with_unit("s")
                .with_boundaries(telemetry::LATENCY_BUCKETS.into())
                .build(),
            rejections: meter
                .u64_counter("semel.rejections")
                .with_description("Calls that had no valid credential, or no room in memory")
                .build(),
            open_streams: meter
                .i64_up_down_counter("semel.streams")
                .with_description("Open calls of Ledger.Stream")
                .build(),
            streamed_calls: meter
                .u64_counter("semel.streamed.calls")
                .with_description("Calls that came on a stream")
                .build(),
        })
    }

    /// No call to the API is being received, decided or answered.
    pub fn is_idle(&self) -> bool {
        self.answering.is_empty() && !self.budgets.has_calls()
    }

    /// The error that replaces a reply for which there is no room. OVERLOADED promises that no
    /// record changed, so it replaces only the replies of calls that read.
    pub fn drop_reply(&self, method: &Method, is_replay: bool) -> Status {
        let error = if method.only_reads() || is_replay {
            Error::Overloaded
        } else {
            Error::StoreUnavailable
        };
        self.reject(method, "OVERLOADED", error)
    }

    pub fn refuse(&self, method: &Method, why: Unreceived) -> Status {
        match why {
            Unreceived::NoRoom => self.reject(method, "OVERLOADED", Error::Overloaded),
            Unreceived::Failed(status) => status,
        }
    }

    pub fn reject(&self, method: &Method, reason: &'static str, error: Error) -> Status {
        let labels = [KeyValue::new("method", method.name), KeyValue::new("reason", reason)];
        self.rejections.add(1, &labels);
        Span::current().record("semel.outcome", reason);
        error.into()
    }

    pub fn record(
        &self,
        method: &Method,
        span: &Span,
        code: impl FnOnce() -> Code,
        duration: Duration,
    ) {
        self.duration.record(duration.as_secs_f64(), &[KeyValue::new("method", method.name)]);
        if span.is_disabled() {
            return;
        }
        let code = code();
        span.record("rpc.grpc.status_code", code as i64);
        if matches!(code, Code::Unavailable | Code::Internal | Code::DataLoss | Code::Unknown) {
            span.record("otel.status_code", "error");
        }
    }
}

/// What the calls of one connection share.
pub struct Connection {
    pub services: Arc<Services>,
    pub peer: Peer,
    pub shares: Budgets,
    /// Cancelled once the connection's client has been asked to go away.
    pub retiring: CancellationToken,
}

impl Connection {
    pub fn new(services: Arc<Services>, peer: Peer) -> Self {
        Self {
            shares: services.budgets.share(),
            services,
            peer,
            retiring: CancellationToken::new(),
        }
    }

    pub async fn answer(&self, request: Request<Incoming>) -> Reply {
        let Some(method) = Method::at(request.uri().path()) else {
            return self.answer_openly(request).await;
        };
        let _answering = self.services.answering.token();
        let span = span(method);
        telemetry::continue_trace(&span, request.headers());
        let arrival = Instant::now();
        let reply = self.call(method, request).instrument(span.clone()).await;
        let reply = reply.unwrap_or_else(failure);
        // A unary call that fails has its status among the headers.
        let status = || reply.headers().get(Status::GRPC_STATUS);
        let code = || status().map_or(Code::Ok, |code| Code::from_bytes(code.as_bytes()));
        self.services.record(method, &span, code, arrival.elapsed());
        reply
    }

    async fn call(&self, method: &Method, request: Request<Incoming>) -> Result<Reply, Status> {
        let services = &*self.services;
        let (mut head, body) = request.into_parts();
        let Some(caller) = services.access.authenticate(&head.headers, &self.peer) else {
            return Err(services.reject(method, "BAD_CREDENTIALS", Error::BadCredentials));
        };
        head.extensions.insert(caller);

        let message = self.receive(method, body).await?;
        services.lists.check(method, &message)?;
        // From here until its reply, the engine counts the call against its namespace.
        let request = Request::from_parts(head, Full::new(message));
        let Ok(reply) = match method.service {
            Service::Ledger => services.ledger.clone().oneshot(request).await,
            Service::Envoy => services.envoy.clone().oneshot(request).await,
            Service::Admin => services.admin.clone().oneshot(request).await,
        };
        self.count_reply(method, reply).await
    }

    async fn receive(&self, method: &Method, body: Incoming) -> Result<Bytes, Status> {
        let overloaded = || self.services.reject(method, "OVERLOADED", Error::Overloaded);
        let shares = self.shares.in_transit(method.priority);
        let _call = shares.calls.take(CALL_BYTES).ok_or_else(overloaded)?;
        body::receive(body, shares).await.map_err(|why| self.services.refuse(method, why))
    }

    /// A small request can have a large reply, so admitting calls does not bound their replies.
    async fn count_reply(&self, method: &Method, reply: Response<Body>) -> Result<Reply, Status> {
        let (head, mut rest) = reply.into_parts();
        let first = match rest.frame().await.transpose()?.map(Frame::into_data) {
            Some(Ok(message)) => {
                // A small reply is never dropped. If too many are unread, new calls are refused.
                let calls = &self.shares.in_transit(method.priority).calls;
                let mut message = calls.count(CALL_BYTES).fill(message);
                if message.len() > SMALL_MESSAGE {
                    let room = self.shares.replies(method.priority).take(message.len());
                    let dropped = || self.services.drop_reply(method, is_replay(method, &message));
                    message = room.ok_or_else(dropped)?.fill(message);
                }
                Some(Frame::data(message))
            }
            Some(Err(trailers)) => Some(trailers),
            None => None,
        };
        Ok(Response::from_parts(head, Peeked { first, rest }))
    }

    /// Health, reflection, and UNIMPLEMENTED for any other path.
    async fn answer_openly(&self, request: Request<Incoming>) -> Reply {
        let Some(room) = self.shares.open_calls.take(CALL_BYTES) else {
            return failure(Error::Overloaded.into());
        };
        let Ok(reply) = self.services.discovery.clone().oneshot(request).await;
        let keep_room = move |frame| {
            let _ = &room;
            frame
        };
        reply.map(|stream| Body::new(stream.map_frame(keep_room)).into())
    }
}

fn is_replay(method: &Method, reply: &Bytes) -> bool {
    method.name == "Reserve"
        && ReserveResponse::decode(reply.slice(PREFIX_BYTES..))
            .is_ok_and(|reply| reply.outcome() == Outcome::Replayed)
}

pub fn span(method: &Method) -> Span {
    tracing::info_span!(
        parent: None,
        "call",
        otel.name = method.full_name,
        otel.kind = "server",
        otel.status_code = Empty,
        rpc.system = "grpc",
        rpc.method = method.name,
        rpc.grpc.status_code = Empty,
        semel.namespace = Empty,
        semel.outcome = Empty,
    )
}

pub fn failure(status: Status) -> Reply {
    status.into_http::<Body>().map(Peeked::from)
}
