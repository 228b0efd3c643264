//! Lets a page read the answers that the API never sees, and the headers that Semel adds.

use std::str::FromStr;

use http::{
    HeaderMap, HeaderName, HeaderValue, Method,
    header::{
        ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_ORIGIN,
        ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_REQUEST_METHOD, ORIGIN,
    },
    request::Parts,
    uri::Authority,
};

use super::headers;

const ALWAYS_EXPOSED: [&str; 4] =
    ["retry-after", "ratelimit", "ratelimit-policy", "idempotent-replayed"];
const ANY_ORIGIN: HeaderValue = HeaderValue::from_static("*");

/// A browser sends no credential with a preflight, and only the API knows how to answer it.
pub fn is_preflight(head: &Parts) -> bool {
    head.method == Method::OPTIONS
        && head.headers.contains_key(ORIGIN)
        && head.headers.contains_key(ACCESS_CONTROL_REQUEST_METHOD)
}

/// One of `--cors-origins`: an origin as browsers write it, or `*`.
#[derive(Clone, Debug)]
pub struct Origin(HeaderValue);

impl FromStr for Origin {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let origin = text.trim().to_ascii_lowercase();
        let is_origin = origin.split_once("://").is_some_and(|(scheme, host)| {
            !scheme.is_empty() && !host.contains(['*', '@']) && host.parse::<Authority>().is_ok()
        });
        let value = HeaderValue::try_from(&origin).ok().filter(|_| is_origin || origin == "*");
        value.map(Self).ok_or("write * or an origin with no path, like https://shop.example".into())
    }
}

/// The page that sent a request, if a page did.
pub struct Page {
    origin: Option<HeaderValue>,
    /// What `Access-Control-Allow-Origin` says to this page, if it is listed.
    allowed_as: Option<HeaderValue>,
}

impl Page {
    /// Returns `None` if no origin is listed, as the gateway then leaves CORS to the API.
    pub fn of(request: &HeaderMap, listed: &[Origin]) -> Option<Self> {
        if listed.is_empty() {
            return None;
        }
        let origin = request.get(ORIGIN).cloned();
        let allowed_as = origin.clone().and_then(|origin| {
            [origin, ANY_ORIGIN].into_iter().find(|value| listed.iter().any(|it| it.0 == value))
        });
        Some(Self { origin, allowed_as })
    }

    /// For a refusal, or for a replay, whose first response may have been made for another origin.
    pub fn allow(&self, response: &mut HeaderMap) {
        headers::vary_by(response, "Origin");
        let kept = response.get(ACCESS_CONTROL_ALLOW_ORIGIN);
        if kept.is_some_and(|kept| kept == ANY_ORIGIN || Some(kept) == self.origin.as_ref()) {
            return;
        }
        response.remove(ACCESS_CONTROL_ALLOW_ORIGIN);
        response.remove(ACCESS_CONTROL_ALLOW_CREDENTIALS);
        if let Some(allowed_as) = &self.allowed_as {
            response.insert(ACCESS_CONTROL_ALLOW_ORIGIN, allowed_as.clone());
            if allowed_as != ANY_ORIGIN {
                response.insert(ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
            }
        }
    }

    /// Exposes the headers that Semel adds. `more` has those whose names are settings.
    pub fn expose(&self, response: &mut HeaderMap, more: &[HeaderName]) {
        if self.allowed_as.is_some() {
            let more =
                more.iter().map(HeaderName::as_str).filter(|it| !ALWAYS_EXPOSED.contains(it));
            let names = ALWAYS_EXPOSED.into_iter().chain(more).collect::<Vec<_>>().join(", ");
            let names = names.try_into().expect("made of header names");
            response.append(ACCESS_CONTROL_EXPOSE_HEADERS, names);
        }
    }
}
