//! Where things are stored.
//!
//! Every part of a key has a fixed length, so every prefix is a range. This layout is a stored
//! format: `docs/internals/architecture.md` lists it, and fixtures pin it.

mod handles;

use std::collections::BTreeMap;

use bytes::Bytes;
use sha2::{Digest, Sha256};

pub use self::handles::{Nonce, RecordId, Ticket, Token};
use crate::{
    ledger::{Error, Millis},
    store::LeaseId,
};

const RECORD: &[u8] = b"r";
const RESPONSE: &[u8] = b"b";
const COUNTER: &[u8] = b"c";
const CHARGED: &[u8] = b"l";
const CLAIM: &[u8] = b"q";
const EXPIRY: &[u8] = b"e";
const OVERRIDE: &[u8] = b"o";
const TICKET: &[u8] = b"w";
const MARKER: &[u8] = b"h";
const DUE: &[u8] = b"d";

pub const RECORDS: Bytes = Bytes::from_static(RECORD);
pub const COUNTERS: Bytes = Bytes::from_static(COUNTER);
pub const DUES: Bytes = Bytes::from_static(DUE);
pub const TURNS: Bytes = Bytes::from_static(b"t");
/// Every turn is for a counter. Unlike [`TURNS`], this leaves out a ledger at `/semel/test`.
pub const COUNTER_TURNS: Bytes = Bytes::from_static(b"tc");
/// No etcd prefix holds a zero byte, so the keys of a ledger at `/semel/payments` are not in here.
pub const LOADS: Bytes = Bytes::from_static(b"p\0");
pub const TICKS: Bytes = Bytes::from_static(b"k");

/// The first `N` bytes of the SHA-256 of length-prefixed parts.
pub fn hash<const N: usize>(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> [u8; N] {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.as_ref().len() as u64).to_be_bytes());
        hasher.update(part);
    }
    *hasher.finalize().first_chunk().expect("at most 32 bytes")
}

fn join(parts: &[&[u8]]) -> Bytes {
    parts.concat().into()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NamespaceId([u8; 8]);

impl NamespaceId {
    pub fn of(name: &str) -> Self {
        Self(hash([Self::full_name(name)]))
    }

    pub fn full_name(name: &str) -> &str {
        if name.is_empty() { "default" } else { name }
    }

    pub fn records(self) -> Bytes {
        join(&[RECORD, &self.0])
    }

    pub fn records_of_scope(self, scope: &str) -> Bytes {
        join(&[RECORD, &self.0, &self.scope_hash(scope)])
    }

    pub fn overrides(self) -> Bytes {
        join(&[OVERRIDE, &self.0])
    }

    fn scope_hash(self, scope: &str) -> [u8; 16] {
        hash([&self.0, scope.as_bytes()])
    }
}

/// One key of one scope. The records of all its endpoints lie together under it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Family([u8; 40]);

impl Family {
    pub fn of(namespace: NamespaceId, scope: &str, key: &str) -> Self {
        let scope = namespace.scope_hash(scope);
        let mut bytes = [0; 40];
        bytes[..8].copy_from_slice(&namespace.0);
        bytes[8..24].copy_from_slice(&scope);
        bytes[24..].copy_from_slice(&hash::<16>([&scope, key.as_bytes()]));
        Self(bytes)
    }

    pub fn namespace(self) -> NamespaceId {
        NamespaceId(*self.0.first_chunk().expect("40 bytes"))
    }

    /// The hash of the namespace, the scope and the key together.
    pub fn key_hash(&self) -> &[u8] {
        &self.0[24..]
    }

    pub fn prefix(self) -> Bytes {
        join(&[RECORD, &self.0])
    }

    pub fn address(self, method: &str, path: &str) -> Address {
        Address { family: self, endpoint: hash([method, path]) }
    }
}

/// Where one record is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub family: Family,
    endpoint: [u8; 8],
}

impl Address {
    pub fn of_key(key: &[u8]) -> Result<Self, Error> {
        key.strip_prefix(RECORD)
            .and_then(Self::from_bytes)
            .ok_or(Error::UnreadableRecord("its key has an unknown layout"))
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (family, endpoint) = bytes.split_first_chunk()?;
        Some(Self { family: Family(*family), endpoint: endpoint.try_into().ok()? })
    }

    pub fn key(self) -> Bytes {
        join(&[RECORD, &self.family.0, &self.endpoint])
    }
}

/// One subject of one limit or quota.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subject(pub [u8; 16]);

impl Subject {
    /// `values` pairs each name in the rule's `per` with its value, in the names' order.
    pub fn of<'a>(
        namespace: &'a str,
        rule: &'a str,
        values: impl IntoIterator<Item = [&'a str; 2]>,
    ) -> Self {
        Self(hash([namespace, rule].into_iter().chain(values.into_iter().flatten())))
    }

    /// This needs no policy, so it also names the subjects of a rule that is gone.
    pub fn as_given(namespace: &str, rule: &str, values: &BTreeMap<String, String>) -> Self {
        Self::of(namespace, rule, values.iter().map(|(name, value)| [name.as_str(), value]))
    }

    /// The inverse of [`Self::counter`].
    pub fn of_counter(key: &[u8]) -> Option<Self> {
        key.strip_prefix(COUNTER)?.try_into().ok().map(Self)
    }

    pub fn counter(self) -> Bytes {
        join(&[COUNTER, &self.0])
    }

    /// For a counter that has no lease, this key exists for as long as its charges count.
    pub fn charged(self) -> Bytes {
        join(&[CHARGED, &self.0])
    }

    pub fn claims(self) -> Bytes {
        join(&[CLAIM, &self.0])
    }

    pub fn claim(self, resource: [u8; 16]) -> Bytes {
        join(&[CLAIM, &self.0, &resource])
    }

    pub fn expiries(self) -> Bytes {
        join(&[EXPIRY, &self.0])
    }

    pub fn expiry(self, time: Millis, resource: [u8; 16]) -> Bytes {
        join(&[EXPIRY, &self.0, &time.to_be_bytes(), &resource])
    }

    /// The inverse of [`Self::expiry`].
    pub fn split_expiry(key: &[u8]) -> Option<(Millis, [u8; 16])> {
        let (rest, resource) = key.split_last_chunk()?;
        Some((Millis::from_be_bytes(*rest.last_chunk()?), *resource))
    }

    pub fn listed_override(self, namespace: NamespaceId) -> Bytes {
        join(&[OVERRIDE, &namespace.0, &self.0])
    }
}

/// Counters are the only keys that replicas keep competing to write.
pub fn is_counter(key: &[u8]) -> bool {
    key.starts_with(COUNTER)
}

pub fn is_ticket(key: &[u8]) -> bool {
    key.starts_with(TICKET)
}

/// `None` unless this is the key of a large response.
pub fn namespace_of_response(key: &[u8]) -> Option<NamespaceId> {
    key.strip_prefix(RESPONSE)?.first_chunk().copied().map(NamespaceId)
}

/// Where a replica says how much space the work that it has granted may need.
pub fn load(replica: [u8; 8]) -> Bytes {
    join(&[&LOADS, &replica])
}

/// The key that exists for as long as a hold's lease does.
pub fn marker(lease: LeaseId) -> Bytes {
    join(&[MARKER, &lease.0.to_be_bytes()])
}

/// The key that says at which tick a retention lease is overdue. Earlier ticks sort first.
pub fn due(tick: u64, lease: LeaseId) -> Bytes {
    join(&[DUE, &tick.to_be_bytes(), &lease.0.to_be_bytes()])
}

/// The first key that is not yet due at this tick.
pub fn due_after(tick: u64) -> Bytes {
    join(&[DUE, &tick.saturating_add(1).to_be_bytes()])
}
