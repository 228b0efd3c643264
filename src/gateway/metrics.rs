//! What the gateway counts. No label holds anything that a client chose.

use std::time::Duration;

use http::StatusCode;
use opentelemetry::{
    KeyValue, global,
    metrics::{Counter, Histogram},
};

use crate::{proto::Outcome, telemetry::LATENCY_BUCKETS};

#[derive(Clone)]
pub struct Metrics {
    requests: Histogram<f64>,
    attempts: Counter<u64>,
}

impl Metrics {
    pub fn new() -> Self {
        let meter = global::meter("semel");
        Self {
            requests: meter
                .f64_histogram("semel.gateway.request.duration")
                .with_description("Time from a request's head to its response's head")
                .with_unit("s")
                .with_boundaries(LATENCY_BUCKETS.to_vec())
                .build(),
            attempts: meter
                .u64_counter("semel.gateway.attempts")
                .with_description("Acquired requests, by how they ended")
                .build(),
        }
    }

    pub fn time_request(&self, outcome: &'static str, status: StatusCode, took: Duration) {
        let status = i64::from(status.as_u16());
        let labels = [KeyValue::new("outcome", outcome), KeyValue::new("status", status)];
        self.requests.record(took.as_secs_f64(), &labels);
    }

    pub fn count_attempt(&self, ending: &'static str) {
        self.attempts.add(1, &[KeyValue::new("ending", ending)]);
    }
}

pub fn name(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Unspecified => "unspecified",
        Outcome::Acquired => "acquired",
        Outcome::Exempt => "exempt",
        Outcome::Replayed => "replayed",
        Outcome::InProgress => "in_progress",
        Outcome::Conflict => "conflict",
        Outcome::RateLimited => "rate_limited",
        Outcome::QuotaExceeded => "quota_exceeded",
        Outcome::Invalid => "invalid",
        Outcome::Unresolved => "unresolved",
        Outcome::NotReplayable => "not_replayable",
    }
}
