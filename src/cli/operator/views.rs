//! The API's messages, as text for people and as JSON for scripts.

use std::{collections::BTreeMap, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use prost_types::Timestamp;
use serde_json::{Value, json};

use crate::{
    cli::output::{escaped, table, titled_table},
    proto::{Checkpoint, Claim, Override, Record, Reservation, Response, Usage},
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
        ("Created", time(record.create_time)),
        ("Attempt began", time(record.attempt_time)),
        ("Held until", time(record.hold_expire_time)),
        ("Committed", time(record.commit_time)),
        ("Kept until", time(record.expire_time)),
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
    // Indented, so that a body cannot pass for more fields.
    let lines = text.split_terminator('\n').map(|line| format!("  {}\n", escaped(line)));
    fields(rows) + &lines.collect::<String>()
}

pub fn records_text(records: &[Record]) -> String {
    let row = |record: &Record| {
        [
            record.id.clone(),
            state(record),
            record.attempt.to_string(),
            time(record.create_time),
            record.key.as_ref().map(|key| key.value.clone()).unwrap_or_default(),
            endpoint(record),
            pairs(&record.labels),
        ]
    };
    let titles = ["RECORD", "STATE", "ATTEMPT", "CREATED", "KEY", "ENDPOINT", "LABELS"];
    titled_table(titles, records.iter().map(row))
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

pub fn overrides_text(overrides: &[Override]) -> String {
    let row = |o: &Override| [o.rule.clone(), o.max().to_string(), pairs(&o.subject)];
    titled_table(["RULE", "MAX", "SUBJECT"], overrides.iter().map(row))
}

pub fn override_json(Override { rule, subject, max }: &Override) -> Value {
    json!({"rule": rule, "subject": subject, "max": max})
}

pub fn claims_text(claims: &[Claim]) -> String {
    let row = |claim: &Claim| [claim.resource.clone(), time(claim.expire_time)];
    titled_table(["RESOURCE", "EXPIRES"], claims.iter().map(row))
}

pub fn claim_json(Claim { quota, resource, expire_time }: &Claim) -> Value {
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

fn state(record: &Record) -> String {
    record.state().as_str_name().trim_start_matches("STATE_").to_lowercase()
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

/// Rounded up to a second. Days are the largest unit, as in a policy.
fn duration(duration: Option<prost_types::Duration>) -> String {
    const DAY: u64 = 24 * 3600;
    let Some(whole) = seconds(duration).map(|seconds| seconds.ceil() as u64) else {
        return String::new();
    };
    let rest = humantime::format_duration(Duration::from_secs(whole % DAY));
    match (whole / DAY, whole % DAY) {
        (0, _) => rest.to_string(),
        (days, 0) => format!("{days}d"),
        (days, _) => format!("{days}d {rest}"),
    }
}

fn seconds(duration: Option<prost_types::Duration>) -> Option<f64> {
    Some(Duration::try_from(duration?).ok()?.as_secs_f64())
}
