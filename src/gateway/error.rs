//! The gateway's own answers. The policy's come ready-made from the ledger.

use std::borrow::Cow;

use http::{
    HeaderName, HeaderValue, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE},
};
use serde_json::json;

use super::{Response, whole_body};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum ErrorFormat {
    /// {"error":{"code","message"}}
    Envelope,
    /// RFC 9457's application/problem+json
    Problem,
}

/// How the gateway's own answers look. Each field has a twin in the policy's `errors`.
pub struct ErrorStyle {
    pub format: ErrorFormat,
    pub problem_type: String,
    pub retry_header: Option<HeaderName>,
}

#[derive(Debug)]
pub struct GatewayError {
    status: StatusCode,
    pub code: &'static str,
    message: Cow<'static, str>,
    /// What the retry header says. It is left out where the request may have taken effect.
    should_retry: Option<bool>,
}

impl GatewayError {
    fn new(status: StatusCode, code: &'static str, message: impl Into<Cow<'static, str>>) -> Self {
        Self { status, code, message: message.into(), should_retry: Some(false) }
    }

    fn worth_a_retry(self) -> Self {
        Self { should_retry: Some(true), ..self }
    }

    fn in_doubt(self) -> Self {
        Self { should_retry: None, ..self }
    }

    pub fn key_invalid(message: String) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "idempotency_key_invalid", message)
    }

    /// The upstream might read the request otherwise than the gateway does.
    pub fn ambiguous(message: String) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "ambiguous_request", message)
    }

    pub fn bad_request(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad_request", message)
    }

    pub fn no_scope() -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "unauthenticated", "The request has no credential.")
    }

    pub fn client_timeout() -> Self {
        let message = "The request's body did not arrive in time.";
        Self::new(StatusCode::REQUEST_TIMEOUT, "request_timeout", message).worth_a_retry()
    }

    pub fn body_too_large(limit: usize) -> Self {
        let message = format!("The request's body is over the limit of {limit} bytes.");
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "body_too_large", message)
    }

    pub fn overloaded() -> Self {
        Self::unavailable("gateway_overloaded")
    }

    pub fn ledger_unavailable() -> Self {
        Self::unavailable("ledger_unavailable")
    }

    pub fn auth_unavailable() -> Self {
        Self::unavailable("auth_unavailable")
    }

    fn unavailable(code: &'static str) -> Self {
        let message = "This request was not run. Send it again shortly, with the same key.";
        Self::new(StatusCode::SERVICE_UNAVAILABLE, code, message).worth_a_retry()
    }

    pub fn upstream_unreachable() -> Self {
        let message = "The API could not be reached. Send the request again, with the same key.";
        Self::new(StatusCode::BAD_GATEWAY, "upstream_unreachable", message).worth_a_retry()
    }

    pub fn upstream_broken() -> Self {
        let message = "The API's answer broke off. The request may have taken effect.";
        Self::new(StatusCode::BAD_GATEWAY, "upstream_broken", message).in_doubt()
    }

    pub fn upstream_timeout() -> Self {
        let message = "The API did not answer in time. The request may have taken effect.";
        Self::new(StatusCode::GATEWAY_TIMEOUT, "upstream_timeout", message).in_doubt()
    }

    pub fn into_response(self, style: &ErrorStyle) -> Response {
        let Self { status, code, message, should_retry } = self;
        let (content_type, body) = match style.format {
            ErrorFormat::Envelope => {
                ("application/json", json!({ "error": { "code": code, "message": message } }))
            }
            ErrorFormat::Problem => (
                "application/problem+json",
                json!({
                    "type": style.problem_type,
                    "title": status.canonical_reason(),
                    "status": status.as_u16(),
                    "detail": message,
                    "code": code,
                }),
            ),
        };
        let mut response = Response::new(whole_body(body.to_string()));
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        if status == StatusCode::UNAUTHORIZED {
            headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static(r#"Bearer realm="api""#));
        }
        if status == StatusCode::SERVICE_UNAVAILABLE {
            headers.insert(RETRY_AFTER, HeaderValue::from(1));
        }
        if let Some((name, should_retry)) = style.retry_header.as_ref().zip(should_retry) {
            let value = if should_retry { "true" } else { "false" };
            headers.insert(name, HeaderValue::from_static(value));
        }
        response
    }
}
