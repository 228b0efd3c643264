//! What happens to every call on its way to the API and back.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Frame;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use opentelemetry::{
    KeyValue, global,
    metrics::{Counter, Histogram},
};
use prost::Message;
use tonic::{Code, Status, body::Body, service::Routes};
use tower::ServiceExt;
use tracing::{Instrument, Span, field::Empty};

use super::{
    Access, MAX_MESSAGE_BYTES,
    api::Api,
    body::{self, PREFIX_BYTES, Peeked},
    budget::{self, Charge, SMALL_MESSAGE},
    method::{Method, Service},
    tls::Peer,
};
use crate::{
    ledger::Error,
    proto::{Outcome, ReserveResponse, admin_server::AdminServer, ledger_server::LedgerServer},
    telemetry,
};

type Reply = Response<Peeked<Body>>;

pub struct Services {
    ledger: LedgerServer<Api>,
    admin: AdminServer<Api>,
    discovery: Routes,
    access: Access,
    duration: Histogram<f64>,
    rejections: Counter<u64>,
}

impl Services {
    pub fn new(api: Api, discovery: Routes, access: Access) -> Self {
        let api = Arc::new(api);
        let meter = global::meter("semel");
        Self {
            ledger: LedgerServer::from_arc(api.clone())
                .max_decoding_message_size(MAX_MESSAGE_BYTES),
            admin: AdminServer::from_arc(api).max_decoding_message_size(MAX_MESSAGE_BYTES),
            discovery,
            access,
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
        }
    }

    pub async fn answer(&self, request: Request<Incoming>, peer: &Peer) -> Reply {
        let Some(method) = Method::at(request.uri().path()) else {
            return self.answer_openly(request).await;
        };
        let span = span(method);
        telemetry::continue_trace(&span, request.headers());
        let arrival = Instant::now();
        let reply = self.call(method, request, peer).instrument(span.clone()).await;
        let reply = reply.unwrap_or_else(failure);
        self.record(method, &span, &reply, arrival.elapsed());
        reply
    }

    async fn call(
        &self,
        method: &Method,
        request: Request<Incoming>,
        peer: &Peer,
    ) -> Result<Reply, Status> {
        let (mut head, body) = request.into_parts();
        let Some(caller) = self.access.authenticate(&head.headers, peer) else {
            return Err(self.reject(method, "BAD_CREDENTIALS", Error::BadCredentials));
        };
        head.extensions.insert(caller);

        let overloaded = || self.reject(method, "OVERLOADED", Error::Overloaded);
        let call_charge = budget::call(method.priority).ok_or_else(overloaded)?;
        let (length, body) = body::peek_request(body).await?;
        // tonic refuses a longer message without reading it.
        let _request_charge = if (SMALL_MESSAGE..=MAX_MESSAGE_BYTES).contains(&length) {
            Some(budget::request(method.priority, length).ok_or_else(overloaded)?)
        } else {
            None
        };

        let request = Request::from_parts(head, body);
        let Ok(reply) = match method.service {
            Service::Ledger => self.ledger.clone().oneshot(request).await,
            Service::Admin => self.admin.clone().oneshot(request).await,
        };
        self.charge_reply(method, reply, call_charge).await
    }

    /// A small request can have a large reply, so admitting calls does not bound their replies.
    async fn charge_reply(
        &self,
        method: &Method,
        reply: Response<Body>,
        call_charge: Charge,
    ) -> Result<Reply, Status> {
        let (head, mut rest) = reply.into_parts();
        let first = match rest.frame().await.transpose()?.map(Frame::into_data) {
            Some(Ok(message)) => {
                let charge = if message.len() > SMALL_MESSAGE {
                    let charge = budget::reply(method.priority, message.len());
                    Some(charge.ok_or_else(|| self.drop_reply(method, &message))?)
                } else {
                    None
                };
                Some(Frame::data(body::charged(message, call_charge, charge)))
            }
            Some(Err(trailers)) => Some(trailers),
            None => None,
        };
        Ok(Response::from_parts(head, Peeked { first, rest }))
    }

    /// OVERLOADED promises that no record changed, so it cannot stand for every reply.
    fn drop_reply(&self, method: &Method, message: &Bytes) -> Status {
        let is_replay = || {
            ReserveResponse::decode(message.slice(PREFIX_BYTES..))
                .is_ok_and(|reply| reply.outcome() == Outcome::Replayed)
        };
        let error = if method.only_reads() || (method.name == "Reserve" && is_replay()) {
            Error::Overloaded
        } else {
            Error::StoreUnavailable
        };
        self.reject(method, "OVERLOADED", error)
    }

    /// Health, reflection, and UNIMPLEMENTED for any other path.
    async fn answer_openly(&self, request: Request<Incoming>) -> Reply {
        let Some(charge) = budget::open_call() else { return failure(Error::Overloaded.into()) };
        let Ok(reply) = self.discovery.clone().oneshot(request).await;
        let keep_charge = move |frame| {
            let _ = &charge;
            frame
        };
        reply.map(|stream| Body::new(stream.map_frame(keep_charge)).into())
    }

    fn reject(&self, method: &Method, reason: &'static str, error: Error) -> Status {
        let labels = [KeyValue::new("method", method.name), KeyValue::new("reason", reason)];
        self.rejections.add(1, &labels);
        Span::current().record("semel.outcome", reason);
        error.into()
    }

    fn record(&self, method: &Method, span: &Span, reply: &Reply, duration: Duration) {
        self.duration.record(duration.as_secs_f64(), &[KeyValue::new("method", method.name)]);
        if span.is_disabled() {
            return;
        }
        // A unary call that fails has its status among the headers.
        let status = reply.headers().get(Status::GRPC_STATUS);
        let code = status.map_or(Code::Ok, |code| Code::from_bytes(code.as_bytes()));
        span.record("rpc.grpc.status_code", code as i64);
        if matches!(code, Code::Unavailable | Code::Internal | Code::DataLoss | Code::Unknown) {
            span.record("otel.status_code", "error");
        }
    }
}

fn span(method: &Method) -> Span {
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

fn failure(status: Status) -> Reply {
    status.into_http::<Body>().map(Peeked::from)
}
