//! The API's messages, as the simulated clients fill them in.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use rand::{Rng, SeedableRng, rngs::Xoshiro256PlusPlus};

use super::{
    history::{Ask, Verdict},
    scenario::{expiry, is_limited},
    secrets,
    time::EPOCH,
};
use crate::{ledger::Millis, proto, testing::metering::Price};

pub const SCOPE: &str = "merchant";
pub const QUOTA: &str = "things";

pub fn key(number: u32) -> proto::Key {
    let path = if is_limited(number) { "/limited" } else { "/free" }.into();
    let (scope, value, method) = (SCOPE.into(), number.to_string(), "POST".into());
    proto::Key { namespace: String::new(), scope, value, method, path }
}

pub fn reserve(ask: Ask) -> proto::ReserveRequest {
    let body = proto::payload::Content::Body(format!(r#"{{"amount":{}}}"#, ask.body).into());
    proto::ReserveRequest {
        key: Some(key(ask.key)),
        payload: Some(proto::Payload {
            content_type: "application/json".into(),
            content: Some(body),
        }),
        hold: duration(ask.hold),
        wait: duration(ask.wait),
        attempt_id: ask.attempt_id.map(|id| id.to_string()).unwrap_or_default(),
        claims: claims(ask.claim),
        resume: Some(ask.resume),
        labels: [("note".into(), secrets::LABEL.into())].into(),
        attributes: ask.price.map(|price| attributes(price.plan)).unwrap_or_default(),
        costs: costs(ask.price.and_then(|price| price.estimate)),
        ..Default::default()
    }
}

pub fn begin(price: Price, hold: Millis) -> proto::AdmitRequest {
    proto::AdmitRequest {
        scope: SCOPE.into(),
        attributes: attributes(price.plan),
        costs: costs(price.estimate),
        hold: duration(hold),
        ..Default::default()
    }
}

/// The attributes of work that has a price.
pub fn attributes(plan: &str) -> BTreeMap<String, String> {
    let known = [("priced", "yes"), ("since", "15"), ("plan", plan)].into_iter();
    known
        .filter(|(_, value)| !value.is_empty())
        .map(|(n, value)| (n.into(), value.into()))
        .collect()
}

pub fn costs(tokens: Option<u64>) -> BTreeMap<String, u64> {
    tokens.map(|tokens| ("tokens".into(), tokens)).into_iter().collect()
}

/// Every fourth response is too large to be stored in its record, even when it is compressed.
pub fn response(number: u32) -> proto::Response {
    let mut body = vec![0; if number.is_multiple_of(4) { 5000 } else { 8 }];
    Xoshiro256PlusPlus::seed_from_u64(number.into()).fill_bytes(&mut body);
    let body = [secrets::RESPONSE.as_bytes(), &number.to_be_bytes(), &body].concat();
    proto::Response { status: number, body: Bytes::from(body), ..Default::default() }
}

pub fn checkpoint(step: u32) -> proto::Checkpoint {
    proto::Checkpoint { step, data: secrets::CHECKPOINT.into() }
}

pub fn resolve(record_id: String, attempt: u32, verdict: Verdict) -> proto::ResolveRequest {
    use proto::resolve_request::Verdict::{NoEffect, Response, TakeOver};
    let verdict = Some(match verdict {
        Verdict::Happened { response: number } => Response(response(number)),
        Verdict::NoEffect => NoEffect(true),
        Verdict::TakeOver => TakeOver(true),
    });
    proto::ResolveRequest { record_id, attempt, verdict }
}

pub fn claims(resource: Option<u32>) -> Vec<proto::Claim> {
    let time = |at| prost_types::Timestamp { seconds: ((EPOCH + at) / 1000) as i64, nanos: 0 };
    Vec::from_iter(resource.map(|resource| proto::Claim {
        quota: QUOTA.into(),
        resource: resource.to_string(),
        expire_time: expiry(resource).map(time),
    }))
}

pub fn duration(length: Millis) -> Option<prost_types::Duration> {
    Duration::from_millis(length).try_into().ok()
}
