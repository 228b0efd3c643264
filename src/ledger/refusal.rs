//! Refusals, as HTTP responses that are ready to send.

use std::time::Duration;

use serde_json::json;

use super::{millis, proto_duration};
use crate::{
    policy::{ErrorFormat, Errors, Wording},
    proto,
};

pub struct Refusal<'a> {
    pub wording: &'a Wording,
    pub rule: &'a str,
    pub retry_after: Option<Duration>,
    pub differs: Vec<&'static str>,
}

impl<'a> Refusal<'a> {
    pub fn new(wording: &'a Wording) -> Self {
        Self::by_rule("", wording)
    }

    pub fn by_rule(rule: &'a str, wording: &'a Wording) -> Self {
        Self { wording, rule, retry_after: None, differs: Vec::new() }
    }

    /// The refusal for programs, and the response for the end user.
    pub fn render(
        self,
        errors: &Errors,
        rate_limit_headers: Vec<proto::Header>,
    ) -> (Option<proto::Refusal>, Option<proto::Response>) {
        let Wording { status, code, message, problem_type } = self.wording;
        let (content_type, body) = match errors.format {
            ErrorFormat::Envelope => {
                ("application/json", json!({ "error": { "code": code, "message": message } }))
            }
            ErrorFormat::Problem => {
                let known = http::StatusCode::from_u16(*status).ok();
                let title = known.and_then(|status| status.canonical_reason()).unwrap_or(code);
                let body = json!({
                    "type": problem_type.as_ref().unwrap_or(&errors.problem_type),
                    "title": title, "status": status, "detail": message, "code": code,
                });
                ("application/problem+json", body)
            }
        };
        let retry_seconds = self.retry_after.map(|wait| millis(wait).div_ceil(1000));
        let mut headers = vec![header("Content-Type", content_type)];
        headers.extend(retry_seconds.map(|seconds| header("Retry-After", seconds.to_string())));
        let can_succeed_later = self.retry_after.is_some();
        let retry_header = errors.retry_header.as_deref();
        headers.extend(retry_header.map(|name| header(name, can_succeed_later.to_string())));
        headers.extend(rate_limit_headers);

        let refusal = proto::Refusal {
            code: code.clone(),
            message: message.clone(),
            retry_after: retry_seconds.map(Duration::from_secs).map(proto_duration),
            rule: self.rule.to_owned(),
            differs: self.differs.into_iter().map(String::from).collect(),
        };
        let body = body.to_string().into();
        let response =
            proto::Response { status: (*status).into(), headers, body, body_omitted: false };
        (Some(refusal), Some(response))
    }
}

pub fn header(name: &str, value: impl Into<String>) -> proto::Header {
    proto::Header { name: name.to_owned(), value: value.into() }
}
