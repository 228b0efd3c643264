//! The orders and replies of ../../README.md.

use std::{collections::BTreeMap, fmt::Display, path::PathBuf};

use base64::{Engine, prelude::BASE64_STANDARD};
use prost::Message;
use semel_client::{Error, proto::ErrorReason, reason};
use serde::Deserialize;
use serde_json::{Value, json};
use tonic::Status;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Order {
    pub id: u64,
    pub r#do: String,
    pub client: u64,
    pub work: Option<u64>,
    pub urls: Vec<String>,
    pub token: Option<String>,
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub resend_for_ms: Option<u64>,
    pub commit_for_ms: Option<u64>,
    pub traceparent: String,
    pub method: String,
    pub request: String,
    pub response: String,
    pub checkpoint: String,
    pub costs: BTreeMap<String, u64>,
    pub how: String,
}

/// The fields of a reply, or of its `error`.
pub type Reply = Result<Value, Value>;

pub fn write(id: u64, reply: Reply) {
    let mut line = reply.unwrap_or_else(|error| json!({ "error": error }));
    line["id"] = id.into();
    println!("{line}");
}

pub fn done() -> Reply {
    Ok(json!({}))
}

pub fn replied(reply: Result<impl Message, Status>) -> Reply {
    reply.map(|reply| json!({ "reply": encode(&reply) })).map_err(ledger_error)
}

pub fn run_error(error: Error<&str>) -> Value {
    match error {
        Error::Ledger(status) => ledger_error(status),
        Error::Work(message) => json!({ "kind": "work", "message": message }),
        Error::NotCommitted { response, status } => {
            let mut error = ledger_error(status);
            error["kind"] = "not_committed".into();
            error["response"] = encode(&response).into();
            error
        }
    }
}

pub fn ledger_error(status: Status) -> Value {
    let reason = match reason(&status) {
        ErrorReason::Unspecified => "",
        reason => reason.as_str_name().trim_start_matches("ERROR_REASON_"),
    };
    let code = status.code() as i32;
    json!({ "kind": "ledger", "message": status.message(), "code": code, "reason": reason })
}

pub fn other_error(error: impl Display) -> Value {
    json!({ "kind": "other", "message": error.to_string() })
}

pub fn encode(message: &impl Message) -> String {
    BASE64_STANDARD.encode(message.encode_to_vec())
}

pub fn decode<M: Message + Default>(text: &str) -> M {
    M::decode(&BASE64_STANDARD.decode(text).unwrap()[..]).unwrap()
}
