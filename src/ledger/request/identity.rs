//! Whether a request is the one that a record was made for: its endpoint and its fingerprint.

use bytes::Bytes;

use super::fingerprint::Part;
use crate::{
    ledger::format::stored::{self, Comparison},
    policy::{FingerprintMode, Namespace},
};

pub struct Endpoint {
    pub method: String,
    /// As it was sent.
    pub path: String,
    /// After today's aliases, if they change it.
    pub alias: Option<String>,
}

impl Endpoint {
    /// Splits off the query, and returns it too.
    pub fn of<'a>(namespace: &Namespace, method: &str, target: &'a str) -> (Self, &'a str) {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let alias = Some(namespace.alias(path)).filter(|alias| alias != path).map(String::from);
        (Self { method: method.to_ascii_uppercase(), path: path.to_owned(), alias }, query)
    }

    pub fn route(&self) -> &str {
        self.alias.as_deref().unwrap_or(&self.path)
    }

    /// Tries the aliases of the record's day and today's, so that no change of them hides it.
    pub fn matches(&self, namespace: &Namespace, record: &stored::Record) -> bool {
        let mut paths = [&record.path].into_iter().chain(&record.alias);
        self.method == record.method && paths.any(|path| namespace.alias(path) == self.route())
    }
}

/// Holds both readings of each part whatever the mode, since a record that it meets may have
/// been made under another.
pub struct Fingerprint(stored::Fingerprint);

const DIGEST_BYTES: usize = 16;

impl Fingerprint {
    pub fn new(mode: FingerprintMode, query: Option<Part>, body: Part) -> Self {
        let comparison = match mode {
            FingerprintMode::Content => Comparison::Content,
            FingerprintMode::Bytes => Comparison::Bytes,
            FingerprintMode::None => Comparison::Nothing,
        };
        let query = query.map(pack).unwrap_or_default();
        Self(stored::Fingerprint { comparison: comparison.into(), body: pack(body), query })
    }

    /// Keeps only what its own mode compares.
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
        let same = |ours: &[u8], theirs: &[u8]| {
            let same_bytes = ours.first_chunk::<DIGEST_BYTES>() == theirs.first_chunk();
            match recorded.comparison() {
                Comparison::Content => {
                    same_bytes || ours.last_chunk::<DIGEST_BYTES>() == theirs.last_chunk()
                }
                Comparison::Bytes => same_bytes,
                Comparison::Nothing => true,
            }
        };
        [("query", &self.0.query, &recorded.query), ("body", &self.0.body, &recorded.body)]
            .into_iter()
            .filter_map(|(name, ours, theirs)| (!same(ours, theirs)).then_some(name))
            .collect()
    }
}

fn pack(Part { bytes, content }: Part) -> Bytes {
    if bytes == content { bytes.to_vec().into() } else { [bytes, content].concat().into() }
}
