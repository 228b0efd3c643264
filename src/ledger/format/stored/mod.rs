//! The values in the store, as protobuf. Fields may be added; numbers and meanings never change.

mod limits;

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::{Enumeration, Message};

pub use self::limits::*;
use crate::proto;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Stage {
    /// The record is in progress while one of its holds lasts, and is abandoned after that.
    Begun = 0,
    Committed = 1,
    /// The record is abandoned, and its attempt can neither Commit nor Extend.
    Released = 2,
    /// A tombstone: the key is free.
    Freed = 3,
}

/// Tags up to 15 take only one byte, so they went to the fields that a committed record keeps.
#[derive(Clone, PartialEq, Message)]
pub struct Record {
    #[prost(enumeration = "Stage", tag = "1")]
    pub stage: i32,
    /// Tells this use of the key from earlier ones.
    #[prost(fixed64, tag = "2")]
    pub serial: u64,
    /// Names the latest attempt.
    #[prost(bytes = "bytes", tag = "3")]
    pub nonce: Bytes,
    #[prost(string, tag = "4")]
    pub key: String,
    #[prost(string, tag = "5")]
    pub method: String,
    /// The path as it was sent, without its query.
    #[prost(string, tag = "6")]
    pub path: String,
    /// What the path stood for when the record was made, if that differed.
    #[prost(string, optional, tag = "7")]
    pub alias: Option<String>,
    #[prost(message, required, tag = "8")]
    pub fingerprint: Fingerprint,
    #[prost(uint32, tag = "9")]
    pub attempt: u32,
    #[prost(uint64, tag = "10")]
    pub create_time: u64,
    #[prost(uint64, tag = "11")]
    pub commit_time: u64,
    #[prost(uint64, tag = "12")]
    pub retention_millis: u64,
    #[prost(message, optional, tag = "13")]
    pub response: Option<Response>,
    #[prost(btree_map = "string, string", tag = "14")]
    pub labels: BTreeMap<String, String>,
    /// The first attempt's trace id and span id.
    #[prost(bytes = "bytes", tag = "15")]
    pub trace: Bytes,
    #[prost(message, repeated, tag = "16")]
    pub claims: Vec<RecordClaim>,
    /// When the latest attempt began, unless it is the first.
    #[prost(uint64, optional, tag = "17")]
    pub attempt_time: Option<u64>,
    /// The revision of the write that acquired. That write cannot know its own revision, so it
    /// stores zero, and the next write of the record fills this in.
    #[prost(int64, tag = "18")]
    pub fence: i64,
    /// A hash of the caller's `attempt_id`.
    #[prost(bytes = "bytes", tag = "19")]
    pub attempt_id: Bytes,
    /// The leases that hold the record, with the longest first.
    #[prost(message, repeated, tag = "20")]
    pub holds: Vec<HoldLease>,
    /// This is only shown to people. Whether a record is held depends on its holds' markers alone.
    #[prost(uint64, tag = "21")]
    pub hold_expire_time: u64,
    #[prost(message, optional, tag = "22")]
    pub checkpoint: Option<proto::Checkpoint>,
    #[prost(uint64, tag = "23")]
    pub abandoned_retention_millis: u64,
    /// When the sweeper first found it abandoned.
    #[prost(uint64, optional, tag = "24")]
    pub abandoned_tick: Option<u64>,
    /// The part of the key id that names the endpoint. Release 0.1.0 does not write it.
    #[prost(fixed64, optional, tag = "25")]
    pub endpoint_id: Option<u64>,
    /// What the latest attempt said when it released the key.
    #[prost(string, tag = "26")]
    pub release_reason: String,
    /// What the latest attempt has to settle.
    #[prost(message, repeated, tag = "27")]
    pub charges: Vec<Charge>,
}

impl Record {
    /// The path as it was sent, and what it stood for when the record was made.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        [self.path.as_str()].into_iter().chain(self.alias.as_deref())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
pub enum Comparison {
    Content = 0,
    Bytes = 1,
    Nothing = 2,
}

/// `body` and `query` each hold the digest of that part's bytes, followed by the digest of its
/// content if the two differ.
#[derive(Clone, PartialEq, Message)]
pub struct Fingerprint {
    #[prost(enumeration = "Comparison", tag = "1")]
    pub comparison: i32,
    #[prost(bytes = "bytes", tag = "2")]
    pub body: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    pub query: Bytes,
    /// The digest of the body's content without the fields that the policy ignored, or empty.
    #[prost(bytes = "bytes", tag = "4")]
    pub pruned_body: Bytes,
    /// The same for the query.
    #[prost(bytes = "bytes", tag = "5")]
    pub pruned_query: Bytes,
}

#[derive(Clone, PartialEq, Message)]
pub struct Response {
    /// A digest of the response as it was sent, by which a repeated Commit is recognised.
    #[prost(fixed64, tag = "1")]
    pub digest: u64,
    /// An encoded `semel.v1.Response`.
    #[prost(bytes = "bytes", tag = "2")]
    pub packed: Bytes,
    /// Its length when unpacked.
    #[prost(uint32, tag = "3")]
    pub length: u32,
    #[prost(bool, tag = "4")]
    pub compressed: bool,
    /// `packed` is empty here, and is found in a copy of this message under a key of its own.
    #[prost(bool, tag = "5")]
    pub apart: bool,
    #[prost(bool, tag = "6")]
    pub body_omitted: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct RecordClaim {
    #[prost(message, required, tag = "1")]
    pub claim: proto::Claim,
    /// With this, giving the claim back needs neither the call's attributes nor today's policy.
    #[prost(bytes = "bytes", tag = "2")]
    pub subject: Bytes,
}

#[derive(Clone, PartialEq, Message)]
pub struct Claim {
    #[prost(string, tag = "1")]
    pub resource: String,
    #[prost(message, optional, tag = "2")]
    pub expire_time: Option<prost_types::Timestamp>,
    /// The serial of the record that created it, until any other call takes it too.
    #[prost(fixed64, optional, tag = "3")]
    pub creator: Option<u64>,
}

/// One subject of one limit or quota.
#[derive(Clone, PartialEq, Message)]
pub struct Counter {
    /// An override. It lives here so that every decision sees it at no extra cost.
    #[prost(uint64, optional, tag = "1")]
    pub max: Option<u64>,
    /// There is a tally for each window and algorithm in use. While a new policy reaches the
    /// replicas, those with the old policy and those with the new then do not reset each other.
    #[prost(message, repeated, tag = "2")]
    pub tallies: Vec<Tally>,
    #[prost(uint64, tag = "3")]
    pub claims: u64,
    /// No claim expires before this.
    #[prost(uint64, optional, tag = "4")]
    pub next_expiry: Option<u64>,
    #[prost(message, optional, tag = "5")]
    pub lapsed: Option<Lapsed>,
    /// When the override ends.
    #[prost(uint64, optional, tag = "6")]
    pub max_expire_time: Option<u64>,
    /// Release 0.1.0 does not write it, and drops it when it rewrites the counter.
    #[prost(message, optional, tag = "7")]
    pub origin: Option<Origin>,
}

/// The quota that a counter's claims were taken under. The counter's key is a hash, so nothing else
/// can tell whether the policy still has that quota.
#[derive(Clone, PartialEq, Message)]
pub struct Origin {
    /// A hash of the namespace's name.
    #[prost(fixed64, tag = "1")]
    pub namespace: u64,
    #[prost(string, tag = "2")]
    pub quota: String,
    /// A hash of the names in the quota's `per`.
    #[prost(fixed64, tag = "3")]
    pub per: u64,
}

/// The first of a counter's claims, which have expired and are not deleted yet.
#[derive(Clone, PartialEq, Message)]
pub struct Lapsed {
    /// How many keys of the index by expiry are no later than `through`.
    #[prost(uint64, tag = "1")]
    pub claims: u64,
    #[prost(bytes = "bytes", tag = "2")]
    pub through: Bytes,
    /// No later claim expires before this.
    #[prost(uint64, optional, tag = "3")]
    pub next_expiry: Option<u64>,
    /// How many were counted since the counting last reached a live claim.
    #[prost(uint64, tag = "4")]
    pub run: u64,
}
