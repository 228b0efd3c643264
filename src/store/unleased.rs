//! The keys under one prefix that have no lease, for stores that keep that list in memory.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Unbounded};

use bytes::Bytes;

pub struct Unleased {
    prefix: Bytes,
    keys: BTreeSet<Bytes>,
}

impl Unleased {
    pub fn new(prefix: Bytes) -> Self {
        Self { prefix, keys: BTreeSet::new() }
    }

    pub fn prefix(&self) -> &Bytes {
        &self.prefix
    }

    /// Takes in the latest state of any key. A deleted key is not unleased.
    pub fn note(&mut self, key: &[u8], is_unleased: bool) {
        if !is_unleased {
            self.keys.remove(key);
        } else if key.starts_with(&self.prefix) {
            self.keys.insert(Bytes::copy_from_slice(key));
        }
    }

    pub fn page(&self, after: &[u8], limit: usize) -> Vec<Bytes> {
        self.keys.range::<[u8], _>((Excluded(after), Unbounded)).take(limit).cloned().collect()
    }
}
