//! A call's deadline and trace.

use std::time::Duration;

use bytes::Bytes;
use opentelemetry::trace::{SpanContext, SpanId, TraceContextExt, TraceFlags, TraceId, TraceState};
use tokio::time::Instant;
use tonic::metadata::MetadataMap;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::engine::Context;

/// A call gives up at most this long before its deadline, so that its caller hears the reason.
const TIME_TO_ANSWER: Duration = Duration::from_millis(250);

pub fn of(metadata: &MetadataMap) -> Context {
    let text = |name| metadata.get(name)?.to_str().ok();
    new(text("grpc-timeout").and_then(parse_timeout), text("traceparent"))
}

pub fn new(timeout: Option<Duration>, traceparent: Option<&str>) -> Context {
    let patience = timeout.map(|timeout| timeout - (timeout / 10).min(TIME_TO_ANSWER));
    Context {
        deadline: patience.and_then(|patience| Instant::now().checked_add(patience)),
        trace: own_trace().or_else(|| parse_traceparent(traceparent?)).unwrap_or_default(),
        namespace: None,
    }
}

/// Links the current span to the one that a record's trace names.
pub fn link_to(trace: &[u8]) {
    let (Some(trace_id), Some(span_id)) = (trace.first_chunk(), trace.last_chunk()) else { return };
    let (trace_id, span_id) = (TraceId::from_bytes(*trace_id), SpanId::from_bytes(*span_id));
    Span::current().add_link(SpanContext::new(
        trace_id,
        span_id,
        TraceFlags::SAMPLED,
        true,
        TraceState::NONE,
    ));
}

fn own_trace() -> Option<Bytes> {
    let context = Some(Span::current()).filter(|span| !span.is_disabled())?.context();
    let span = context.span();
    let ids = Some(span.span_context()).filter(|ids| ids.is_valid())?;
    Some([&ids.trace_id().to_bytes()[..], &ids.span_id().to_bytes()].concat().into())
}

/// Without an exporter the call has no span of its own, so the record names the caller's trace.
fn parse_traceparent(header: &str) -> Option<Bytes> {
    let mut ids = [0; 24];
    let mut parts = header.split('-').skip(1);
    hex::decode_to_slice(parts.next()?, &mut ids[..16]).ok()?;
    hex::decode_to_slice(parts.next()?, &mut ids[16..]).ok()?;
    Some(ids.to_vec().into())
}

fn parse_timeout(header: &str) -> Option<Duration> {
    let (amount, unit) = header.split_at_checked(header.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    Some(unit * amount.parse::<u32>().ok()?)
}
