//! What makes two requests the same.
//!
//! Records store these digests, so every encoding here is a stored format. Changing an encoding
//! would turn honest retries into conflicts.

mod form;
mod hasher;
mod json;
mod media_type;
mod multipart;
#[cfg(test)]
mod tests;

use hasher::{Hasher, Kind};
use json::Reading;
use media_type::MediaType;

use crate::policy::Ignored;

/// The first half of a SHA-256.
pub type Digest = [u8; 16];

/// What a request carried. A request without a payload counts as having an empty body.
#[derive(Clone, Copy, Debug)]
pub enum Content<'a> {
    Body(&'a [u8]),
    /// The caller's own digest of a body, which matches only the same digest.
    Digest(&'a [u8]),
}

/// The fingerprint of a query or a payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    /// The digest of the raw bytes, whatever their type.
    pub bytes: Digest,
    /// The digest of what the bytes mean. For a type that is not parsed, it equals `bytes`.
    pub content: Digest,
}

/// Whether a payload is JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Json {
    /// It has a JSON type and parses, or is the caller's digest of such a body.
    Valid,
    /// The body is empty, whatever its type.
    Empty,
    OtherType,
    /// It has a JSON type but does not parse.
    Invalid,
}

/// Fingerprints what follows a path's `?`. An empty query is no query.
pub fn of_query(query: &str) -> Option<Part> {
    let query = query.as_bytes();
    (!query.is_empty()).then(|| Part {
        bytes: Hasher::digest(Kind::QueryBytes, query),
        content: form::digest(Kind::QueryFields, query, &[]),
    })
}

/// Fingerprints a payload, and says from the same parse whether it is JSON.
pub fn of_payload(content_type: &str, content: Content) -> (Part, Json) {
    let bytes = match content {
        Content::Body(body) => Hasher::digest(Kind::BodyBytes, body),
        Content::Digest(digest) => Hasher::digest(Kind::CallerDigest, digest),
    };
    let (meaning, json) = match (content, MediaType::parse(content_type)) {
        (Content::Body([]), _) => (None, Json::Empty),
        (Content::Body(body), MediaType::Json) => match json::read(body, &[]) {
            Reading::Canonical(digest) => (Some(digest), Json::Valid),
            Reading::BytesOnly => (None, Json::Valid),
            Reading::Invalid => (None, Json::Invalid),
        },
        (Content::Body(body), MediaType::Form) => {
            (Some(form::digest(Kind::FormFields, body, &[])), Json::OtherType)
        }
        (Content::Body(body), MediaType::Multipart { boundary }) => {
            (multipart::digest(boundary, body, &[]), Json::OtherType)
        }
        (Content::Digest(_), MediaType::Json) => (None, Json::Valid),
        (Content::Digest(_), _) | (_, MediaType::Other) => (None, Json::OtherType),
    };
    (Part { bytes, content: meaning.unwrap_or(bytes) }, json)
}

/// The digest of a query's content without its ignored fields. `None` if no field is ignored.
pub fn of_pruned_query(query: &str, ignored: &Ignored) -> Option<Digest> {
    (!ignored.query.is_empty())
        .then(|| form::digest(Kind::QueryFields, query.as_bytes(), &ignored.query))
}

/// The digest of a payload's content without its ignored fields. `None` if no field of its type is
/// ignored, or if it can only be compared as bytes.
pub fn of_pruned_payload(
    content_type: &str,
    content: Content,
    ignored: &Ignored,
) -> Option<Digest> {
    let Content::Body(body) = content else { return None };
    let Ignored { json, form, .. } = ignored;
    if json.is_empty() && form.is_empty() {
        return None;
    }
    match MediaType::parse(content_type) {
        MediaType::Json if !json.is_empty() => match json::read(body, json) {
            Reading::Canonical(digest) => Some(digest),
            Reading::BytesOnly | Reading::Invalid => None,
        },
        MediaType::Form if !form.is_empty() => Some(form::digest(Kind::FormFields, body, form)),
        MediaType::Multipart { boundary } if !form.is_empty() => {
            multipart::digest(boundary, body, form)
        }
        _ => None,
    }
}
