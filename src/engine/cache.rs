//! Remembers what each key last held. A cached value is only a guess, which a step's guards
//! confirm.

use std::mem;

use bytes::Bytes;
use foldhash::HashMap;

use crate::{
    ledger::{Snapshot, keys},
    store::{Entry, Read, Revision, Write},
};

const GENERATION_BYTES: usize = 8 << 20;
/// The map's slot and the allocations behind one entry.
const ENTRY_OVERHEAD: usize = 256;

/// The cache has two generations. When the young generation is full, it replaces the old one.
#[derive(Default)]
pub struct Cache {
    young: HashMap<Bytes, Entry>,
    young_bytes: usize,
    old: HashMap<Bytes, Entry>,
}

impl Cache {
    pub fn get(&self, key: &[u8]) -> Option<Entry> {
        self.young.get(key).or_else(|| self.old.get(key)).cloned()
    }

    pub fn wrote(&mut self, writes: Vec<Write>, revision: Revision) {
        for write in writes {
            match write {
                Write::Put { key, value, lease } => {
                    self.insert(Entry { key, value, revision, lease })
                }
                Write::Delete { key } => self.remove(&key),
            }
        }
    }

    pub fn read(&mut self, snapshot: &Snapshot) {
        for (read, found) in snapshot {
            match (read, found.first()) {
                (Read::Key(_), Some(entry)) => self.insert(entry.clone()),
                (Read::Key(key), None) => self.remove(key),
                (Read::Range { .. }, _) => {}
            }
        }
    }

    fn insert(&mut self, entry: Entry) {
        self.remove(&entry.key);
        // Of the keys on a lease, only counters and tickets are written again.
        if entry.lease.is_some() && !keys::is_counter(&entry.key) && !keys::is_ticket(&entry.key) {
            return;
        }
        if self.young_bytes >= GENERATION_BYTES {
            self.old = mem::take(&mut self.young);
            self.young_bytes = 0;
        }
        self.young_bytes += size(&entry);
        self.young.insert(entry.key.clone(), entry);
    }

    fn remove(&mut self, key: &[u8]) {
        match self.young.remove(key) {
            Some(entry) => self.young_bytes -= size(&entry),
            None => drop(self.old.remove(key)),
        }
    }
}

fn size(entry: &Entry) -> usize {
    ENTRY_OVERHEAD + entry.key.len() + entry.value.len()
}
