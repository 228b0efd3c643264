//! Times and durations, as the ledger counts them and as the API shows them.

use std::time::Duration;

/// Milliseconds since 1970, by one replica's clock.
pub type Millis = u64;

/// A tombstone lasts longer than the longest hold. A delayed write applies only while its hold's
/// marker exists, so none can apply after the tombstone has gone.
pub const TOMBSTONE_LIFE: Duration = Duration::from_secs(70 * 60);

/// A century. etcd grants leases of this length, but not of every length.
pub const LONGEST_LEASE_MILLIS: u64 = 100 * 365 * 24 * 3600 * 1000;

pub fn millis(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000) as u64
}

pub fn proto_duration(duration: Duration) -> prost_types::Duration {
    prost_types::Duration {
        seconds: duration.as_secs() as i64,
        nanos: duration.subsec_nanos() as i32,
    }
}

/// Rounds up, so that nothing expires early.
pub fn from_proto_time(time: prost_types::Timestamp) -> Millis {
    let millis = (time.nanos as u64).div_ceil(1_000_000);
    (time.seconds as u64).saturating_mul(1000).saturating_add(millis)
}

pub fn proto_time(time: Millis) -> prost_types::Timestamp {
    prost_types::Timestamp {
        seconds: (time / 1000) as i64,
        nanos: (time % 1000 * 1_000_000) as i32,
    }
}
