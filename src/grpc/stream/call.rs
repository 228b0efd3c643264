//! What happens to one call of a stream. It mirrors a unary call's way through `service`.

use std::{sync::Arc, time::Instant};

use bytes::Bytes;
use futures_util::stream::{AbortRegistration, Abortable};
use http::{HeaderMap, HeaderValue};
use prost::Message;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Code, Status};
use tracing::{Instrument, Span};

use super::{answers::Answered, arrivals::Arrival};
use crate::{
    grpc::{
        Caller,
        body::Unreceived,
        budgets::{SMALL_MESSAGE, STREAMED_CALL_BYTES},
        method::Method,
        service::{Connection, span},
    },
    ledger::Error,
    proto::{
        Outcome,
        stream_request::Call,
        stream_response::{Answer, answer},
    },
    telemetry,
};

/// `caller` is `None` if the stream's credential was revoked.
pub async fn run(
    connection: &Arc<Connection>,
    caller: Option<Arc<Caller>>,
    method: &'static Method,
    Arrival { id, content, .. }: Arrival,
    stopped: AbortRegistration,
) -> Answered {
    let answered = async {
        if content.as_ref().is_ok_and(|call| call.len() > SMALL_MESSAGE) {
            // The call counts while it passes between tasks, so that a shutdown waits for it.
            let calls = &connection.shares.in_transit(method.priority).calls;
            let _passing = calls.count(STREAMED_CALL_BYTES);
            // Hashing or compressing a large body takes long enough to hold up the other calls.
            let connection = connection.clone();
            let apart = async move { measured(&connection, caller, method, id, content).await };
            let answered = AbortOnDropHandle::new(tokio::spawn(apart)).await;
            answered.map_err(|_| Status::internal("the call's task failed"))
        } else {
            Ok(measured(connection, caller, method, id, content).await)
        }
    };
    let answered = Abortable::new(answered, stopped).await;
    let answered = answered.unwrap_or_else(|_| Err(Status::cancelled("the caller gave up")));
    answered.unwrap_or_else(|status| Answered::failure(id, method, &status))
}

async fn measured(
    connection: &Connection,
    caller: Option<Arc<Caller>>,
    method: &'static Method,
    id: u64,
    content: Result<Bytes, Unreceived>,
) -> Answered {
    let (services, span, arrival) = (&connection.services, span(method), Instant::now());
    let call = content.and_then(|content| Ok(decode(connection, content)?));
    if let Ok(call) = &call {
        continue_trace(&span, call);
    }
    let answered = decide(connection, caller, method, id, call).instrument(span.clone()).await;
    let code = || answered.as_ref().map_or_else(Status::code, |_| Code::Ok);
    services.record(method, &span, code, arrival.elapsed());
    services.streamed_calls.add(1, &[]);
    answered.unwrap_or_else(|status| Answered::failure(id, method, &status))
}

async fn decide(
    Connection { services, shares, .. }: &Connection,
    caller: Option<Arc<Caller>>,
    method: &Method,
    id: u64,
    call: Result<Call, Unreceived>,
) -> Result<Answered, Status> {
    let unknown = || services.reject(method, "BAD_CREDENTIALS", Error::BadCredentials);
    let overloaded = || services.reject(method, "OVERLOADED", Error::Overloaded);
    let caller = caller.ok_or_else(unknown)?;
    let call = call.map_err(|why| services.refuse(method, why))?;
    let calls = &shares.in_transit(method.priority).calls;
    let _room = calls.take(STREAMED_CALL_BYTES).ok_or_else(overloaded)?;

    let result = services.api.answer_streamed(&caller, call).await?;
    let is_replay =
        matches!(&result, answer::Result::Reserve(reply) if reply.outcome() == Outcome::Replayed);
    let answer = Answer { id, result: Some(result), failure_details: Bytes::new() };
    let room = match answer.encoded_len() {
        ..=SMALL_MESSAGE => None,
        length => {
            let room = shares.replies(method.priority).take(length);
            Some(room.ok_or_else(|| services.drop_reply(method, is_replay))?)
        }
    };
    Ok(Answered { answer, priority: method.priority, room })
}

fn decode(connection: &Connection, content: Bytes) -> Result<Call, Status> {
    let call = if content.len() > SMALL_MESSAGE {
        connection.services.lists.check_streamed(&content)?;
        Call::decode(content)
    } else {
        // This copies the call's bytes. If the call kept a slice of the connection's read buffer,
        // it would keep that whole buffer in memory.
        Call::decode(&content[..])
    };
    call.map_err(|error| Status::internal(error.to_string()))
}

fn continue_trace(span: &Span, call: &Call) {
    if span.is_disabled() {
        return;
    }
    let mut headers = HeaderMap::new();
    for (name, value) in [("traceparent", &call.traceparent), ("tracestate", &call.tracestate)] {
        if let Ok(value) = HeaderValue::try_from(value) {
            headers.insert(name, value);
        }
    }
    telemetry::continue_trace(span, &headers);
}
