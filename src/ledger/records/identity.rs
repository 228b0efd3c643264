//! The key id and the fingerprint that callers keep in their own databases.
//!
//! Those values outlive the ledger, so they are a stored format, and depend on nothing random or
//! secret. `docs/reference/api.md` says how a caller compares them.

use crate::{
    ledger::{
        format::{
            keys::{Family, hash},
            stored,
        },
        request::digests,
    },
    policy::{KeyPer, Namespace, Paths},
};

/// The part of a key id that names the endpoint. It is zero where a key reaches every endpoint.
pub fn endpoint_id(namespace: &Namespace, method: &str, path: &str) -> u64 {
    match namespace.key.per {
        KeyPer::Endpoint => hash_endpoint(method, &namespace.paths.canonical(path)),
        KeyPer::Scope => 0,
    }
}

/// A record keeps the id that it was made with, so that all its attempts have the same one. A
/// record from release 0.1.0 has none, and gets the id that today's policy would give it.
pub fn key_id(namespace: Option<&Namespace>, family: Family, record: &stored::Record) -> String {
    let endpoint = record.endpoint_id.unwrap_or_else(|| match namespace {
        Some(namespace) => endpoint_id(namespace, &record.method, &record.path),
        None => hash_endpoint(&record.method, &Paths::default().canonical(&record.path)),
    });
    hex::encode([family.key_hash(), &endpoint.to_be_bytes()].concat())
}

/// Has a short word for each name of the record's endpoint, and a long word for each name and each
/// way to read its request. Two fingerprints then share a word even if the aliases, or the way in
/// which requests are compared, changed between them.
pub fn fingerprint(
    namespace: Option<&Namespace>,
    family: Family,
    record: &stored::Record,
) -> String {
    let no_aliases = Paths::default();
    let paths = namespace.map_or(&no_aliases, |namespace| &namespace.paths);
    let [queries, bodies] = digests(&record.fingerprint);
    let mut readings: Vec<_> = queries.into_iter().zip(bodies).collect();
    readings.dedup();

    let (key, method) = (family.key_hash(), &record.method);
    let mut words = Vec::new();
    for name in record.paths().flat_map(|path| paths.names(path)) {
        let endpoints = paths.canonical_names(&name).into_iter();
        words.extend(endpoints.map(|path| hex::encode(hash_endpoint(method, &path).to_be_bytes())));
        words.extend(readings.iter().map(|(query, body)| {
            hex::encode(hash::<16>([key, method.as_bytes(), name.as_bytes(), query, body]))
        }));
    }
    words.sort_unstable();
    words.dedup();
    words.join(" ")
}

fn hash_endpoint(method: &str, path: &str) -> u64 {
    u64::from_be_bytes(hash([method, path]))
}
