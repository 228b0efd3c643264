//! HTTP responses to the ledger's, and back.

use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode,
    header::{CONTENT_LENGTH, SET_COOKIE},
    response,
};

use super::headers::{FOR_SEMEL, remove_hop_by_hop};
use crate::proto;

/// Cookies are left out: they belong to one session, and a scope can have many.
pub fn to_keep(head: &response::Parts, whole_body: Option<Bytes>) -> proto::Response {
    let headers =
        head.headers.iter().filter(|(name, _)| **name != SET_COOKIE && !FOR_SEMEL.contains(name));
    let headers = headers.map(|(name, value)| proto::Header {
        name: name.to_string(),
        value: from_latin1(value.as_bytes()),
    });
    proto::Response {
        status: head.status.as_u16().into(),
        headers: headers.collect(),
        body_omitted: whole_body.is_none(),
        body: whole_body.unwrap_or_default(),
    }
}

/// A replay or a refusal. It may have been committed by an operator or by another kind of client,
/// so nothing in it is trusted to frame the message.
pub fn to_send(kept: proto::Response, method: &Method) -> Response<Bytes> {
    let mut response = Response::new(kept.body);
    *response.status_mut() = status(kept.status);
    let headers = response.headers_mut();
    append(headers, &kept.headers);
    remove_hop_by_hop(headers);
    headers.remove(SET_COOKIE);
    if method != Method::HEAD {
        headers.remove(CONTENT_LENGTH);
    }
    response
}

/// Leaves out any that HTTP cannot carry.
pub fn append(headers: &mut HeaderMap, more: &[proto::Header]) {
    for proto::Header { name, value } in more {
        let value = to_latin1(value).unwrap_or_else(|| value.as_bytes().to_vec());
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) {
            let _ = headers.try_append(name, value);
        }
    }
}

/// HTTP's values are bytes and protobuf's are text. One character for each byte loses nothing.
pub fn from_latin1(bytes: &[u8]) -> String {
    bytes.iter().copied().map(char::from).collect()
}

fn to_latin1(text: &str) -> Option<Vec<u8>> {
    text.chars().map(|character| character.try_into().ok()).collect()
}

fn status(kept: u32) -> StatusCode {
    match kept {
        0 => StatusCode::OK,
        200..1000 => StatusCode::from_u16(kept as u16).expect("three digits"),
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
