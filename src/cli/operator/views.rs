//! The API's messages, as text for people and as JSON for scripts.

use std::{collections::BTreeMap, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use prost_types::Timestamp;
use serde_json::{Value, json};

use super::paging::View;
use crate::{
    cli::{
        duration,
        output::{escaped, table, titled_table},
    },
    proto::{AbandonCause, Checkpoint, Claim, Override, Record, Reservation, Response, Usage},
};

pub const RECORDS: View<Record, 8> = View {
    name: "records",
    titles: ["RECORD", "STATE", "ATTEMPT", "CREATED", "KEY", "ENDPOINT", "LABELS", "REASON"],
    row: record_row,
    json: record_json,
};

pub const OVERRIDES: View<Override, 4> = View {
    name: "overrides",
    titles: ["RULE", "MAX", "SUBJECT", "EXPIRES"],
    row: |it| [it.rule.clone(), it.max().to_string(), pairs(&it.subject), time(it.expire_time)],
    json: |it| {
        let expire_time = time_json(it.expire_time);
        json!({"rule": it.rule, "subject": it.subject, "max": it.max, "expire_time": expire_time})
    },
};

pub const CLAIMS: View<Claim, 2> = View {
    name: "claims",
    titles: ["RESOURCE", "EXPIRES"],
    row: |claim| [claim.resource.clone(), time(claim.expire_time)],
    json: claim_json,
};

pub fn record_text(record: &Record) -> String {
    let key = record.key.clone().unwrap_or_default();
    let mut rows = vec![
        ("Record", record.id.clone()),
        ("State", state(record)),
        ("Namespace", key.namespace),
        ("Key", key.value),
        ("Endpoint", endpoint(record)),
        ("Attempt", record.attempt.to_string()),
        ("Reason", abandon_reason(record)),
        ("Created", time(record.create_time)),
        ("Attempt began", time(record.attempt_time)),
        ("Held until", time(record.hold_expire_time)),
        ("Committed", time(record.commit_time)),
        ("Kept until", time(record.expire_time)),
        ("Key id", record.key_id.clone()),
        ("Trace", record.trace_id.clone()),
        ("Checkpoint", record.checkpoint.as_ref().map(checkpoint_text).unwrap_or_default()),
    ];
    rows.extend(record.labels.iter().map(|(name, value)| ("Label", format!("{name}={value}"))));
    rows.extend(record.claims.iter().map(claim_row));
    let Some(response) = &record.response else { return fields(rows) };

    rows.push(("Status", response.status.to_string()));
    let headers = response.headers.iter();
    rows.extend(headers.map(|header| ("Header", format!("{}: {}", header.name, header.value))));
    let (note, text) = match str::from_utf8(&response.body) {
        _ if response.body_omitted => ("not kept".into(), ""),
        Ok(text) => (format!("{} bytes", text.len()), text),
        Err(_) => (format!("{} bytes, not text: see --json", response.body.len()), ""),
    };
    rows.push(("Body", note));
    // The body is indented, so that its lines cannot be mistaken for more fields.
    let lines = text.split_terminator('\n').map(|line| format!("  {}\n", escaped(line)));
    fields(rows) + &lines.collect::<String>()
}

/// Enough on one line to tell which request a record belongs to, and why it is stuck.
pub fn record_summary(record: &Record) -> String {
    let [_, _, _, created, key, endpoint, labels, reason] = record_row(record);
    let parts = [created, key, endpoint, labels, reason];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("  ")
}

fn record_row(record: &Record) -> [String; 8] {
    [
        record.id.clone(),
        state(record),
        record.attempt.to_string(),
        time(record.create_time),
        record.key.as_ref().map(|key| key.value.clone()).unwrap_or_default(),
        endpoint(record),
        pairs(&record.labels),
        abandon_reason(record),
    ]
}

pub fn record_json(record: &Record) -> Value {
    let key = record.key.clone().unwrap_or_default();
    json!({
        "id": record.id,
        "state": state(record),
        "namespace": key.namespace,
        "key": key.value,
        "method": key.method,
        "path": key.path,
        "attempt": record.attempt,
        "labels": record.labels,
        "response": record.response.as_ref().map(response_json),
        "checkpoint": record.checkpoint.as_ref().map(checkpoint_json),
        "claims": record.claims.iter().map(claim_json).collect::<Value>(),
        "create_time": time_json(record.create_time),
        "attempt_time": time_json(record.attempt_time),
        "hold_expire_time": time_json(record.hold_expire_time),
        "commit_time": time_json(record.commit_time),
        "expire_time": time_json(record.expire_time),
        "trace_id": record.trace_id,
        "key_id": record.key_id,
        "fingerprint": record.fingerprint,
        "abandon_cause": match record.abandon_cause() {
            AbandonCause::Unspecified => None,
            AbandonCause::HoldLapsed => Some("hold_lapsed"),
            AbandonCause::Released => Some("released"),
        },
        "release_reason": record.release_reason,
    })
}

pub fn reservation_text(reservation: &Reservation) -> String {
    let mut rows = vec![
        ("Token", reservation.token.clone()),
        ("Attempt", reservation.attempt.to_string()),
        ("Fence", reservation.fence.to_string()),
        ("Hold", duration(reservation.hold)),
        ("Checkpoint", reservation.checkpoint.as_ref().map(checkpoint_text).unwrap_or_default()),
    ];
    rows.extend(reservation.claims.iter().map(claim_row));
    fields(rows)
}

pub fn reservation_json(reservation: &Reservation) -> Value {
    json!({
        "token": reservation.token,
        "record_id": reservation.record_id,
        "key_id": reservation.key_id,
        "fingerprint": reservation.fingerprint,
        "attempt": reservation.attempt,
        "fence": reservation.fence,
        "hold_seconds": seconds(reservation.hold),
        "checkpoint": reservation.checkpoint.as_ref().map(checkpoint_json),
        "claims": reservation.claims.iter().map(claim_json).collect::<Value>(),
    })
}

pub fn usage_text(usage: &[Usage]) -> String {
    let row = |usage: &Usage| {
        let [used, max, remaining] =
            [usage.used, usage.max, usage.remaining].map(|n| n.to_string());
        let [window, reset] = [usage.window, usage.reset_after].map(duration);
        [usage.rule.clone(), used, max, remaining, window, reset]
    };
    titled_table(["RULE", "USED", "MAX", "REMAINING", "WINDOW", "MORE IN"], usage.iter().map(row))
}

pub fn usage_json(usage: &Usage) -> Value {
    json!({
        "rule": usage.rule,
        "used": usage.used,
        "max": usage.max,
        "remaining": usage.remaining,
        "window_seconds": seconds(usage.window),
        "reset_after_seconds": seconds(usage.reset_after),
    })
}

fn claim_json(Claim { quota, resource, expire_time }: &Claim) -> Value {
    json!({"quota": quota, "resource": resource, "expire_time": time_json(*expire_time)})
}

fn claim_row(claim: &Claim) -> (&'static str, String) {
    ("Claim", format!("{}: {}", claim.quota, claim.resource))
}

fn response_json(response: &Response) -> Value {
    let headers = response.headers.iter().map(|h| json!({"name": h.name, "value": h.value}));
    let fields = json!({
        "status": response.status,
        "headers": headers.collect::<Value>(),
        "body_omitted": response.body_omitted,
    });
    with_bytes(fields, "body", &response.body)
}

fn checkpoint_text(Checkpoint { step, data }: &Checkpoint) -> String {
    match str::from_utf8(data) {
        Ok(text) => format!("step {step}: {text}"),
        Err(_) => format!("step {step}: {} bytes, not text: see --json", data.len()),
    }
}

fn checkpoint_json(checkpoint: &Checkpoint) -> Value {
    with_bytes(json!({"step": checkpoint.step}), "data", &checkpoint.data)
}

/// Adds the field `NAME` for text, and `NAME_base64` for any other bytes.
fn with_bytes(mut object: Value, name: &str, bytes: &[u8]) -> Value {
    match str::from_utf8(bytes) {
        Ok(text) => object[name] = text.into(),
        Err(_) => object[format!("{name}_base64")] = BASE64_STANDARD.encode(bytes).into(),
    }
    object
}

fn fields(rows: Vec<(&str, String)>) -> String {
    let present = rows.into_iter().filter(|(_, value)| !value.is_empty());
    table(present.map(|(name, value)| [name.into(), value]))
}

pub fn state(record: &Record) -> String {
    record.state().as_str_name().trim_start_matches("STATE_").to_lowercase()
}

fn abandon_reason(record: &Record) -> String {
    match (record.abandon_cause(), record.release_reason.as_str()) {
        (AbandonCause::Unspecified, _) => String::new(),
        (AbandonCause::HoldLapsed, _) => "hold lapsed".to_owned(),
        (AbandonCause::Released, "") => "released".to_owned(),
        (AbandonCause::Released, reason) => format!("released: {reason}"),
    }
}

fn endpoint(record: &Record) -> String {
    let endpoint = record.key.as_ref().map(|key| format!("{} {}", key.method, key.path));
    endpoint.unwrap_or_default().trim().to_owned()
}

fn pairs(pairs: &BTreeMap<String, String>) -> String {
    let pairs: Vec<_> = pairs.iter().map(|(name, value)| format!("{name}={value}")).collect();
    pairs.join(" ")
}

fn time(time: Option<Timestamp>) -> String {
    time.map(|time| Timestamp { nanos: 0, ..time }.to_string()).unwrap_or_default()
}

fn time_json(time: Option<Timestamp>) -> Value {
    time.map(|time| time.to_string()).into()
}

/// Rounds up to a whole second.
fn duration(length: Option<prost_types::Duration>) -> String {
    seconds(length).map(|seconds| duration::show(seconds.ceil() as u64)).unwrap_or_default()
}

fn seconds(duration: Option<prost_types::Duration>) -> Option<f64> {
    Some(Duration::try_from(duration?).ok()?.as_secs_f64())
}
