//! Pure decisions: stored values, a request and the time go in; writes and an answer come out.
//!
//! Each call is first checked and hashed into a [`Decision`], in its caller's task. The engine
//! then runs that against a [`Draft`], as often as it takes for the store to confirm the result.

mod admit;
mod attempt;
mod check;
mod claims;
mod codec;
mod counter;
mod draft;
mod error;
pub mod fingerprint;
mod identity;
pub mod keys;
mod limits;
mod lookup;
mod namespaces;
mod overrides;
mod quotas;
mod record;
mod refusal;
mod request;
mod reserve;
mod resolve;
mod response;
mod stored;
mod sweep;
mod tally;
#[cfg(test)]
mod tests;

use std::time::Duration;

use bytes::Bytes;

pub use self::{
    admit::Admit,
    attempt::{Commit, Extend, Release},
    check::{MAX_BATCH_ITEMS, page_size},
    claims::{ClaimsListing, UpdateClaims},
    codec::Keyring,
    draft::{Draft, Marker, Moment, Snapshot, Stop, Surroundings},
    error::Error,
    keys::{NamespaceId, RecordId, Token},
    lookup::{Get, RecordsListing},
    namespaces::Namespaces,
    overrides::{SetOverride, listed_override, subject_hash},
    request::Reserve,
    reserve::{Reserved, Try},
    resolve::{Redact, Resolve},
    response::Saved,
    sweep::{Sweep, Ticks},
};

/// Milliseconds since 1970, by one replica's clock.
pub type Millis = u64;

/// Random, and new for each call. It lets a call recognise its own write.
pub type Nonce = [u8; 16];

/// Outlasts the longest hold, and with it any delayed write, which names its hold's marker.
const TOMBSTONE_LIFE: Duration = Duration::from_secs(70 * 60);

/// A checked call, ready to be decided any number of times.
pub trait Decision: Send + Sync + 'static {
    type Answer: Send;

    /// Whether this ends work that has begun, and so goes before new work under overload.
    const FINISHES: bool = false;

    /// The records and counters that it touches. Calls that share a root are decided in order.
    fn roots(&self) -> Vec<Bytes>;

    /// About how many bytes it keeps in memory, beyond what every call does.
    fn weight(&self) -> usize {
        0
    }

    fn decide(&self, draft: &mut Draft) -> Result<Self::Answer, Stop>;

    /// Whether it may be decided again after the write behind this answer got no reply.
    fn is_repeatable(_: &Self::Answer) -> bool {
        true
    }
}

fn millis(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000) as u64
}

fn proto_duration(duration: Duration) -> prost_types::Duration {
    prost_types::Duration {
        seconds: duration.as_secs() as i64,
        nanos: duration.subsec_nanos() as i32,
    }
}

fn proto_time(time: Millis) -> prost_types::Timestamp {
    prost_types::Timestamp {
        seconds: (time / 1000) as i64,
        nanos: (time % 1000 * 1_000_000) as i32,
    }
}
