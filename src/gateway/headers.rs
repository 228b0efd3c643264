//! Reads headers in one way only, and removes those that must not travel on.

use std::net::IpAddr;

use http::{
    HeaderMap, HeaderName, HeaderValue, Method,
    header::{CONNECTION, EXPECT, TE, TRAILER, TRANSFER_ENCODING, UPGRADE, VARY},
};

use super::error::GatewayError;
use crate::proto::Reservation;

const X_FORWARDED_METHOD: HeaderName = HeaderName::from_static("x-forwarded-method");
const X_FORWARDED_URI: HeaderName = HeaderName::from_static("x-forwarded-uri");

/// The headers that the auth service may trust, since no client can set them.
pub const DESCRIBING_HEADERS: [HeaderName; 2] = [X_FORWARDED_METHOD, X_FORWARDED_URI];

const SEMEL_NO_EFFECT: HeaderName = HeaderName::from_static("semel-no-effect");
pub const SEMEL_COST: HeaderName = HeaderName::from_static("semel-cost");

/// The response headers that speak to the gateway, and that no client sees.
pub const FOR_SEMEL: [HeaderName; 2] = [SEMEL_NO_EFFECT, SEMEL_COST];

pub const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");

/// Some frameworks let these stand in for the request line, which is all that the ledger sees.
const LINE_OVERRIDES: [&str; 4] =
    ["x-original-url", "x-original-uri", "x-original-method", "x-rewrite-url"];
const METHOD_OVERRIDES: [&str; 3] =
    ["x-http-method-override", "x-http-method", "x-method-override"];

/// The items of a comma-separated header, over all its lines.
pub fn list<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl DoubleEndedIterator<Item = &'a [u8]> + use<'a> {
    let lines = headers.get_all(name).into_iter();
    lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b',')).map(<[u8]>::trim_ascii)
}

/// A header's value. Where lines differ, the upstream might believe another one than we did.
pub fn single<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> Result<Option<&'a [u8]>, GatewayError> {
    let values = headers.get_all(name).into_iter().map(HeaderValue::as_bytes);
    only(values, || format!("The request has different values for the header {name}."))
}

pub fn only<T: PartialEq>(
    values: impl IntoIterator<Item = T>,
    complaint: impl FnOnce() -> String,
) -> Result<Option<T>, GatewayError> {
    let mut values = values.into_iter();
    let first = values.next();
    if values.any(|other| Some(&other) != first.as_ref()) {
        return Err(GatewayError::ambiguous(complaint()));
    }
    Ok(first)
}

/// Whether the API says that it did nothing. Any doubt counts as no.
pub fn says_no_effect(response: &HeaderMap) -> bool {
    response.contains_key(SEMEL_NO_EFFECT)
        && list(response, &SEMEL_NO_EFFECT).all(|item| item.eq_ignore_ascii_case(b"true"))
}

pub fn vary_by(response: &mut HeaderMap, name: &'static str) {
    if !list(response, &VARY).any(|item| item.eq_ignore_ascii_case(name.as_bytes())) {
        response.append(VARY, HeaderValue::from_static(name));
    }
}

/// No other upgrade passes: a tunnel such as h2c would carry requests that the ledger never saw.
pub fn asks_for_websocket(headers: &HeaderMap) -> bool {
    let has = |name, item: &[u8]| list(headers, name).any(|it| it.eq_ignore_ascii_case(item));
    has(&CONNECTION, b"upgrade") && has(&UPGRADE, b"websocket")
}

pub fn add_websocket_upgrade(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

/// Some servers send trailers only to a client that asks for them.
pub fn ask_for_trailers(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("te"));
    headers.insert(TE, HeaderValue::from_static("trailers"));
}

pub fn remove_hop_by_hop(headers: &mut HeaderMap) {
    let named: Vec<_> = list(headers, &CONNECTION).flat_map(HeaderName::from_bytes).collect();
    for name in named.iter().chain(&[CONNECTION, TE, TRAILER, TRANSFER_ENCODING, UPGRADE]) {
        headers.remove(name);
    }
    for name in ["keep-alive", "proxy-connection", "proxy-authenticate", "proxy-authorization"] {
        headers.remove(name);
    }
}

/// Comes before any header is read or added, so that the gateway, the auth service and the
/// upstream all see the same request, and `Connection` cannot name a header of ours.
pub fn clean_request(
    method: &Method,
    headers: &mut HeaderMap,
    read_headers: &[HeaderName],
) -> Result<(), GatewayError> {
    if method == Method::CONNECT {
        return Err(GatewayError::ambiguous("CONNECT is not supported.".into()));
    }
    remove_hop_by_hop(headers);
    headers.remove(EXPECT);

    let mut forged = Vec::new();
    for (name, value) in &*headers {
        let reads_as = |other: &str| as_cgi_reads(name.as_str()).eq(as_cgi_reads(other));
        if METHOD_OVERRIDES.into_iter().any(reads_as)
            && !value.as_bytes().eq_ignore_ascii_case(method.as_str().as_bytes())
        {
            return Err(GatewayError::ambiguous(format!(
                "Send the real method, in place of {name}."
            )));
        }
        let is_ours = as_cgi_reads(name.as_str()).take(6).eq(*b"semel-")
            || DESCRIBING_HEADERS.iter().any(|ours| reads_as(ours.as_str()));
        let is_lookalike = read_headers.iter().any(|read| reads_as(read.as_str()));
        if (is_ours || is_lookalike || LINE_OVERRIDES.into_iter().any(reads_as))
            && !read_headers.contains(name)
        {
            forged.push(name.clone());
        }
    }
    for name in forged {
        headers.remove(name);
    }
    Ok(())
}

/// Tells the API of its attempt. A 0.1.0 ledger has no values for the last three headers.
pub fn add_reservation(headers: &mut HeaderMap, reservation: &Reservation) {
    let retention = reservation.retention.map(|it| it.seconds + i64::from(it.nanos > 0));
    for (name, value) in [
        ("semel-attempt", &reservation.attempt.to_string()),
        ("semel-fence", &reservation.fence.to_string()),
        ("semel-record-id", &reservation.record_id),
        ("semel-key-id", &reservation.key_id),
        ("semel-fingerprint", &reservation.fingerprint),
        ("semel-retention", &retention.map(|seconds| seconds.to_string()).unwrap_or_default()),
    ] {
        match HeaderValue::try_from(value) {
            Ok(value) if !value.is_empty() => headers.insert(name, value),
            _ => headers.remove(name),
        };
    }
}

pub fn add_forwarded_for(headers: &mut HeaderMap, peer: IpAddr) {
    let peer = peer.to_canonical().to_string();
    let hops: Vec<_> = list(headers, &X_FORWARDED_FOR).chain([peer.as_bytes()]).collect();
    let hops = HeaderValue::from_bytes(&hops.join(&b", "[..])).expect("made of header values");
    headers.insert(X_FORWARDED_FOR, hops);
}

/// To CGI, WSGI, Rack and PHP, `Semel_Attempt` is `Semel-Attempt`.
fn as_cgi_reads(name: &str) -> impl Iterator<Item = u8> {
    name.bytes().map(|byte| if byte.is_ascii_alphanumeric() { byte } else { b'-' })
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// From `name: value` lines.
    pub fn parse(lines: &[&str]) -> HeaderMap {
        let pairs = lines.iter().map(|line| line.split_once(": ").unwrap());
        pairs.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
    }

    fn cleaned(lines: &[&str]) -> Result<HeaderMap, GatewayError> {
        let mut headers = parse(lines);
        clean_request(&Method::POST, &mut headers, &[HeaderName::from_static("x-api-key")])?;
        Ok(headers)
    }

    #[test]
    fn hop_by_hop_headers_go_with_those_that_connection_names() {
        let lines = ["Connection: close, X-Hop", "X-Hop: 1", "TE: trailers", "Accept: */*"];
        assert_eq!(cleaned(&lines).unwrap(), parse(&["Accept: */*"]));
    }

    #[test]
    fn headers_that_could_pass_for_trusted_ones_are_removed() {
        let lines = [
            "Semel-Attempt: 1",
            "Semel_Record.Id: x",
            "X_Api_Key: theirs",
            "X-Api-Key: mine",
            "X-Original-URL: /payouts",
            "X_Forwarded_Uri: /public",
            "Other_Header: kept",
        ];
        assert_eq!(cleaned(&lines).unwrap(), parse(&["X-Api-Key: mine", "Other_Header: kept"]));
    }

    #[test]
    fn only_a_websocket_is_an_upgrade() {
        let firefox = ["Connection: keep-alive, Upgrade", "Upgrade: WebSocket"];
        assert!(asks_for_websocket(&parse(&firefox)));
        assert!(!asks_for_websocket(&parse(&["Connection: Upgrade", "Upgrade: h2c"])));
    }
}
