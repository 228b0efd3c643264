//! Whether a request has the same query and body as the one that a record was made for.

use bytes::Bytes;

use super::fingerprint::{self, Content, Digest, Json, Part};
use crate::{
    ledger::format::stored::{self, Comparison},
    policy::{FingerprintMode, Namespace},
    proto::{self, payload},
};

const DIGEST_BYTES: usize = size_of::<Digest>();

/// A request's fingerprint. It has the digests that every mode needs, because the record that the
/// request meets may have been made under another mode.
pub struct Fingerprint(stored::Fingerprint);

impl Fingerprint {
    /// Also says whether the payload is JSON, which the same parse finds out.
    pub fn of(namespace: &Namespace, query: &str, payload: &proto::Payload) -> (Self, Json) {
        let comparison = match namespace.fingerprint {
            FingerprintMode::Content => Comparison::Content,
            FingerprintMode::Bytes => Comparison::Bytes,
            FingerprintMode::None => Comparison::Nothing,
        };
        let content = match &payload.content {
            Some(payload::Content::Body(body)) => Content::Body(body),
            Some(payload::Content::Digest(digest)) => Content::Digest(digest),
            None => Content::Body(&[]),
        };
        let (content_type, ignored) = (&payload.content_type, &namespace.fingerprint_ignores);
        let (body, json) = fingerprint::of_payload(content_type, content);
        let to_bytes = |digest: Option<Digest>| digest.map(Vec::from).unwrap_or_default().into();
        let fingerprint = stored::Fingerprint {
            comparison: comparison.into(),
            body: pack(body),
            query: fingerprint::of_query(query).map(pack).unwrap_or_default(),
            pruned_body: to_bytes(fingerprint::of_pruned_payload(content_type, content, ignored)),
            pruned_query: to_bytes(fingerprint::of_pruned_query(query, ignored)),
        };
        (Self(fingerprint), json)
    }

    /// Keeps only the digests that its own mode compares.
    pub fn to_stored(&self) -> stored::Fingerprint {
        let mut stored = self.0.clone();
        let kept = match stored.comparison() {
            Comparison::Content => 2 * DIGEST_BYTES,
            Comparison::Bytes => DIGEST_BYTES,
            Comparison::Nothing => 0,
        };
        stored.body.truncate(kept);
        stored.query.truncate(kept);
        stored
    }

    /// The parts that differ, under the mode that the record was made with.
    pub fn differences(&self, recorded: &stored::Fingerprint) -> Vec<&'static str> {
        let compared = match recorded.comparison() {
            Comparison::Content => 3,
            Comparison::Bytes => 1,
            Comparison::Nothing => return Vec::new(),
        };
        let parts = ["query", "body"].into_iter().zip(digests(&self.0)).zip(digests(recorded));
        parts
            .filter(|((_, ours), theirs)| (0..compared).all(|kind| ours[kind] != theirs[kind]))
            .map(|((name, _), _)| name)
            .collect()
    }
}

/// For the query and then the body, three digests: of the bytes, of the content, and of the content
/// without its ignored fields. Where a digest was not stored, the one before it stands in.
pub fn digests(fingerprint: &stored::Fingerprint) -> [[&[u8]; 3]; 2] {
    let stored::Fingerprint { query, pruned_query, body, pruned_body, .. } = fingerprint;
    [(query, pruned_query), (body, pruned_body)].map(|(packed, pruned)| {
        let bytes = &packed[..packed.len().min(DIGEST_BYTES)];
        let content = &packed[packed.len().saturating_sub(DIGEST_BYTES)..];
        [bytes, content, if pruned.is_empty() { content } else { pruned }]
    })
}

fn pack(Part { bytes, content }: Part) -> Bytes {
    if bytes == content { bytes.to_vec().into() } else { [bytes, content].concat().into() }
}
