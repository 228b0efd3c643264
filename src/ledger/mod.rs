//! Pure decisions: stored values, a request and the time go in; writes and an answer come out.
//!
//! Each call is first checked and hashed into a [`Decision`], in its caller's task. The engine
//! then runs that decision against a [`Draft`], as often as it takes for the store to confirm it.
//!
//! The modules are listed from the top down, and each uses only those after it.

// What the ledger keeps, and the calls that change it.
mod records;
mod support;

mod limits;
mod quotas;

// What those calls share.
mod counter;
mod hold;
mod refusal;
mod request;

// The working copy that every decision reads and writes.
mod decision;
mod draft;

// How everything is laid out in the store.
mod format;

mod error;
mod time;

#[cfg(test)]
mod tests;

pub use self::{
    decision::Decision,
    draft::{Draft, Marker, Moment, Snapshot, Stop, Surroundings, UNWRITTEN},
    error::Error,
    format::{
        codec::Keyring,
        keys::{self, NamespaceId, RecordId, Ticket, Token},
        layout,
        sizes::most_read,
    },
    limits::{Admit, Judged, Report, Settle, ShouldRateLimit},
    quotas::{ClaimsListing, ClearStranded, Finding, Reap, Stranded, UpdateClaims},
    records::{
        Commit, Extend, Forget, Get, RecordsListing, Redact, Release, Reserve, Reserved, Resolve,
        Saved, Sweep, Ticks, Try,
    },
    request::{
        check::{MAX_BATCH_ITEMS, page_size},
        namespaces::Namespaces,
    },
    support::{ReadUsage, ResetUsage, SetOverride, listed_override, subject_hash},
    time::Millis,
};
#[cfg(any(test, feature = "fuzzing"))]
pub use self::{format::codec, request::fingerprint};
use self::{
    format::keys::Nonce,
    time::{TOMBSTONE_LIFE, millis, proto_duration, proto_time},
};
