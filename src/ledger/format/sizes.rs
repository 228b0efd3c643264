//! How large stored values can be. A store limits a read by its number of keys, not by its bytes,
//! so these are what bound the memory that a read takes.

use super::keys;
use crate::{policy::MAX_RESPONSE_BYTES, store::Read};

/// A key, and what keeping an entry in memory adds to it.
const KEY_BYTES: usize = 256;
/// A checkpoint of 64 KiB, a path and its alias, labels and claims.
const MAX_RECORD_BYTES: usize = 100 << 10;
/// Counters, claims, overrides and tickets.
const MAX_OTHER_BYTES: usize = 4 << 10;

/// The most bytes that these reads can find.
pub fn most_read(reads: &[Read]) -> usize {
    let each = reads.iter().map(|read| match read {
        Read::Key(key) => largest_entry(key),
        Read::Range { limit, keys_only: true, .. } => limit * KEY_BYTES,
        Read::Range { start, limit, .. } => limit * largest_entry(start),
    });
    each.sum()
}

fn largest_entry(key: &[u8]) -> usize {
    if key.starts_with(&keys::RECORDS) {
        MAX_RECORD_BYTES
    } else if keys::namespace_of_response(key).is_some() {
        MAX_RESPONSE_BYTES + MAX_RECORD_BYTES
    } else {
        MAX_OTHER_BYTES
    }
}
