//! The request and the response of each numbered key, so that a replay can be checked.

use std::{
    collections::BTreeMap,
    fmt::Write,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use super::Args;
use crate::proto::{self, payload::Content};

const METHOD: &str = "POST";
const JSON: &str = "application/json";
/// With `--settle`, the two differ, so that every settling changes a counter.
const ESTIMATE: u64 = 1000;
const TRUE_COST: u64 = 700;
/// Bounds the memory of the prepared bodies.
const BODIES_BYTES: usize = 1 << 20;

/// A payment's fields. Those without a value get a random id, so that a body compresses about as
/// well as a real one.
const FIELDS: [(&str, Option<&str>); 16] = [
    ("object", Some("payment")),
    ("amount", Some("1250.00")),
    ("currency", Some("EUR")),
    ("status", Some("succeeded")),
    ("customer", None),
    ("created_at", Some("2026-03-14T09:26:53Z")),
    ("payment_method", None),
    ("capture_method", Some("automatic")),
    ("description", Some("Order of three items, delivery included")),
    ("statement_descriptor", Some("EXAMPLE SHOP")),
    ("balance_transaction", None),
    ("receipt_email", Some("buyer@example.com")),
    ("settled_at", Some("2026-03-16T00:00:00Z")),
    ("network_reference", None),
    ("risk_level", Some("normal")),
    ("invoice", None),
];

pub struct Samples {
    pub args: Args,
    /// Keeps this run's keys apart from the keys of earlier runs.
    run: u64,
    next: AtomicU64,
    /// Prepared bodies, each without the id that it starts with.
    tails: Vec<String>,
}

impl Samples {
    pub fn new(args: Args) -> Self {
        let size = args.response_bytes as usize;
        let tails = (0..BODIES_BYTES.div_ceil(size)).map(|_| tail(size - head(0).len())).collect();
        Self { args, run: rand::random(), next: AtomicU64::new(0), tails }
    }

    pub fn new_number(&self) -> u64 {
        self.next.fetch_add(1, Relaxed)
    }

    /// The key has the length of a UUID.
    pub fn key(&self, number: u64) -> proto::Key {
        proto::Key {
            namespace: self.args.namespace.clone(),
            scope: format!("bench-{}", number % self.args.scopes),
            value: format!("{:016x}-{number:019}", self.run),
            method: METHOD.to_owned(),
            path: self.args.path.clone(),
        }
    }

    pub fn reserve(&self, number: u64) -> proto::ReserveRequest {
        let body = format!(r#"{{"amount":"1250.00","currency":"EUR","order":{number}}}"#);
        proto::ReserveRequest {
            key: Some(self.key(number)),
            payload: Some(proto::Payload {
                content_type: JSON.to_owned(),
                content: Some(Content::Body(body.into())),
            }),
            attempt_id: format!("{:016x}", rand::random::<u64>()),
            attributes: self.args.attributes.iter().cloned().collect(),
            costs: self.costs(ESTIMATE),
            ..Default::default()
        }
    }

    pub fn admit(&self, number: u64) -> proto::AdmitRequest {
        let proto::Key { namespace, scope, method, path, .. } = self.key(number);
        let attributes = self.args.attributes.iter().cloned().collect();
        proto::AdmitRequest {
            namespace,
            scope,
            method,
            path,
            attributes,
            costs: self.costs(ESTIMATE),
            ..Default::default()
        }
    }

    pub fn true_costs(&self) -> BTreeMap<String, u64> {
        self.costs(TRUE_COST)
    }

    fn costs(&self, tokens: u64) -> BTreeMap<String, u64> {
        self.args.settle.then(|| ("tokens".to_owned(), tokens)).into_iter().collect()
    }

    pub fn response(&self, number: u64) -> proto::Response {
        let body = head(number ^ self.run) + &self.tails[number as usize % self.tails.len()];
        let headers =
            vec![proto::Header { name: "Content-Type".to_owned(), value: JSON.to_owned() }];
        proto::Response { status: 201, headers, body: body.into(), body_omitted: false }
    }
}

fn head(id: u64) -> String {
    format!(r#"{{"id":"pay_{id:016x}""#)
}

/// The rest of a JSON object, in exactly `size` bytes.
fn tail(size: usize) -> String {
    const LAST: &str = r#","note":""#;
    const END: &str = r#""}"#;
    let random_id = || format!("{:024x}", rand::random::<u128>() >> 32);
    let mut text = String::new();
    for (index, (name, value)) in FIELDS.iter().cycle().enumerate() {
        let (before, value) = (text.len(), value.map_or_else(random_id, String::from));
        let again = Some(index / FIELDS.len()).filter(|lap| *lap > 0).map(|lap| lap.to_string());
        write!(text, r#","{name}{}":"{value}""#, again.unwrap_or_default()).expect("strings grow");
        if text.len() + LAST.len() + END.len() > size {
            text.truncate(before);
            break;
        }
    }
    text += LAST;
    while text.len() < size {
        text += &random_id();
    }
    text.truncate(size - END.len());
    text + END
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bodies_are_json_of_the_size_asked_for() {
        for size in [64, 65, 500, 600, 20_000] {
            let body = head(7) + &tail(size - head(7).len());
            assert_eq!(body.len(), size);
            assert!(serde_json::from_str::<serde_json::Value>(&body).unwrap().is_object());
        }
    }
}
