//! Times and durations, as the ledger counts them and as the API shows them.

use std::time::Duration;

/// Milliseconds since 1970, by one replica's clock.
pub type Millis = u64;

/// A tombstone lasts longer than the longest hold. A delayed write applies only while its hold's
/// marker exists, so none can apply after the tombstone has gone.
pub const TOMBSTONE_LIFE: Duration = Duration::from_secs(70 * 60);

pub fn millis(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000) as u64
}

pub fn proto_duration(duration: Duration) -> prost_types::Duration {
    prost_types::Duration {
        seconds: duration.as_secs() as i64,
        nanos: duration.subsec_nanos() as i32,
    }
}

pub fn proto_time(time: Millis) -> prost_types::Timestamp {
    prost_types::Timestamp {
        seconds: (time / 1000) as i64,
        nanos: (time % 1000 * 1_000_000) as i32,
    }
}
