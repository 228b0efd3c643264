//! Counts and latencies, as a table or as JSON.

use std::{collections::BTreeMap, sync::Mutex, time::Duration};

use hdrhistogram::Histogram;
use serde_json::{Value, json};
use tonic::{Code, Status};
use tonic_types::StatusExt;

use crate::{cli::output, proto};

const PERCENTILES: [(&str, f64); 5] =
    [("p50", 50.), ("p90", 90.), ("p99", 99.), ("p99.9", 99.9), ("max", 100.)];

#[derive(Clone, Copy)]
pub enum Kind {
    New,
    Replay,
    Admit,
    Refused,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::New, Self::Replay, Self::Admit, Self::Refused];

    fn name(self) -> &'static str {
        ["new", "replay", "admit", "refused"][self as usize]
    }
}

/// Why an operation failed.
#[derive(Clone, Copy)]
pub struct Cause {
    pub code: Code,
    pub is_overload: bool,
}

impl From<Status> for Cause {
    fn from(status: Status) -> Self {
        let info = status.get_details_error_info();
        Self { code: status.code(), is_overload: info.is_some_and(|it| it.reason == "OVERLOADED") }
    }
}

impl From<proto::Failure> for Cause {
    fn from(failure: proto::Failure) -> Self {
        let is_overload = failure.reason() == proto::ErrorReason::Overloaded;
        Self { code: failure.code.into(), is_overload }
    }
}

pub struct Report(Mutex<Counts>);

#[derive(Clone)]
struct Counts {
    /// In microseconds, for each kind.
    latencies: [Histogram<u64>; 4],
    by_replica: Vec<u64>,
    /// By gRPC status.
    failed: BTreeMap<String, u64>,
    /// How many of the failed operations got OVERLOADED.
    overloaded: u64,
}

pub struct Summary {
    counts: Counts,
    seconds: f64,
    missed: u64,
}

impl Report {
    pub fn new(replicas: usize) -> Self {
        let latencies = Kind::ALL.map(|_| Histogram::new(3).expect("three digits are supported"));
        Self(Mutex::new(Counts {
            latencies,
            by_replica: vec![0; replicas],
            failed: BTreeMap::new(),
            overloaded: 0,
        }))
    }

    pub fn add(&self, replica: usize, endings: &[Result<Kind, Cause>], latency: Duration) {
        let mut counts = self.0.lock().expect("never poisoned");
        for ending in endings {
            match ending {
                Ok(kind) => {
                    counts.latencies[*kind as usize] += latency.as_micros() as u64;
                    counts.by_replica[replica] += 1;
                }
                Err(Cause { code, is_overload }) => {
                    *counts.failed.entry(format!("{code:?}")).or_default() += 1;
                    counts.overloaded += u64::from(*is_overload);
                }
            }
        }
    }

    /// How many operations are done, and how many failed.
    pub fn progress(&self) -> (u64, u64) {
        let counts = self.0.lock().expect("never poisoned");
        (counts.by_replica.iter().sum(), counts.failed.values().sum())
    }

    pub fn summary(&self, elapsed: Duration, missed: u64) -> Summary {
        Summary {
            counts: self.0.lock().expect("never poisoned").clone(),
            seconds: elapsed.as_secs_f64(),
            missed,
        }
    }
}

impl Summary {
    pub fn count(&self, kind: Kind) -> u64 {
        self.counts.latencies[kind as usize].len()
    }

    pub fn failed(&self) -> u64 {
        self.counts.failed.values().sum()
    }

    pub fn overloaded(&self) -> u64 {
        self.counts.overloaded
    }

    fn kinds(&self) -> impl Iterator<Item = Kind> {
        Kind::ALL.into_iter().filter(|kind| self.count(*kind) > 0)
    }

    fn rate(&self, kind: Kind) -> f64 {
        self.count(kind) as f64 / self.seconds
    }

    fn millis(&self, kind: Kind) -> [(&'static str, f64); 5] {
        let latencies = &self.counts.latencies[kind as usize];
        PERCENTILES.map(|(name, percentile)| {
            (name, latencies.value_at_percentile(percentile) as f64 / 1000.)
        })
    }

    pub fn json(&self) -> Value {
        let kinds = self.kinds().map(|kind| {
            let latency = BTreeMap::from(self.millis(kind));
            (kind.name(), json!({ "count": self.count(kind), "per_second": self.rate(kind), "latency_ms": latency }))
        });
        json!({
            "seconds": self.seconds,
            "operations": kinds.collect::<BTreeMap<_, _>>(),
            "by_replica": self.counts.by_replica,
            "failed": self.counts.failed,
            "missed": self.missed,
        })
    }

    pub fn table(&self) -> String {
        let rows = self.kinds().map(|kind| {
            let [p50, p90, p99, p999, max] =
                self.millis(kind).map(|(_, millis)| format!("{millis:.2}"));
            let (count, rate) = (self.count(kind).to_string(), format!("{:.0}", self.rate(kind)));
            [kind.name().to_owned(), count, rate, p50, p90, p99, p999, max]
        });
        let titles = ["OPERATION", "COUNT", "A SECOND", "P50 MS", "P90", "P99", "P99.9", "MAX"];
        let mut text = output::titled_table(titles, rows);
        for (code, count) in &self.counts.failed {
            text += &format!("{count} failed with {code}.\n");
        }
        if self.missed > 0 {
            text += &format!(
                "{} came due but never began: lower --rate, or raise --clients.\n",
                self.missed
            );
        }
        text
    }
}
