//! What the engine measures of itself and of the store.

use opentelemetry::{
    KeyValue, global,
    metrics::{Counter, Gauge, Histogram},
};

use crate::store::Fullness;

pub struct Metrics {
    batch_calls: Histogram<u64>,
    retries: Counter<u64>,
    used: Gauge<u64>,
    quota: Gauge<u64>,
    abandoned: Gauge<u64>,
}

impl Metrics {
    pub fn new() -> Self {
        let meter = global::meter("semel");
        let bytes =
            |name, about| meter.u64_gauge(name).with_unit("By").with_description(about).build();
        Self {
            batch_calls: (meter.u64_histogram("semel.store.batch.calls"))
                .with_description("Calls in one request to the store")
                .with_boundaries(vec![1., 2., 4., 8., 16., 32., 64., 128., 256., 1024.])
                .build(),
            retries: (meter.u64_counter("semel.store.retries"))
                .with_description("Writes that were decided or sent again, by cause")
                .build(),
            used: bytes("semel.store.used", "The store's data and history, without free pages"),
            quota: bytes("semel.store.quota", "The size at which the store refuses writes"),
            abandoned: (meter.u64_gauge("semel.records.abandoned"))
                .with_description(
                    "Abandoned records in the whole store, at this replica's last scan",
                )
                .build(),
        }
    }

    pub fn batch_sent(&self, calls: usize) {
        self.batch_calls.record(calls as u64, &[]);
    }

    pub fn retried(&self, cause: &'static str) {
        self.retries.add(1, &[KeyValue::new("cause", cause)]);
    }

    pub fn measured(&self, fullness: Fullness) {
        self.used.record(fullness.used, &[]);
        fullness.quota.into_iter().for_each(|quota| self.quota.record(quota, &[]));
    }

    pub fn counted_abandoned(&self, records: u64) {
        self.abandoned.record(records, &[]);
    }
}
