//! Counts the space in the store that granted work may need for its Commits.
//!
//! A response's size is unknown until its Commit. Counting every hold at `max_response_bytes` would
//! refuse ordinary bursts on an empty store, so only [`WORST_CASES`] holds are counted at that
//! size. Each other hold counts as the largest response that its namespace has committed lately.

use std::time::Duration;

use foldhash::HashMap;
use tokio::time::Instant;

use super::context::PATIENCE;
use crate::{
    ledger::{
        Error, NamespaceId,
        keys::{self, Address},
    },
    store::{Revision, Seen, Write},
};

const WORST_CASES: u64 = 256;
/// The least that a hold counts for. This covers the hold's record too.
const LEAST_BYTES: u64 = 16 << 10;
/// How long a large response is remembered.
const LATELY: Duration = Duration::from_mins(10);

/// Some holds, and the bytes that their Commits will need if they are like recent ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub holds: u64,
    pub bytes: u64,
}

impl Load {
    pub fn plus(self, other: Self) -> Self {
        Self {
            holds: self.holds.saturating_add(other.holds),
            bytes: self.bytes.saturating_add(other.bytes),
        }
    }

    /// The bytes needed if up to [`WORST_CASES`] of the holds also commit responses of `max_bytes`.
    pub fn need(self, max_bytes: u64) -> u64 {
        self.bytes.saturating_add(self.holds.min(WORST_CASES) * max_bytes)
    }
}

#[derive(Default)]
pub struct Headroom {
    /// `None` while the store has no known quota, and nothing is counted.
    measure: Option<Measure>,
    /// The records whose Commits this replica expects.
    expected: HashMap<Address, Expected>,
    namespaces: HashMap<NamespaceId, Usage>,
    own: Load,
    /// The bytes that this replica has ever written. The last measure may not include the latest.
    written: u64,
    /// A key was refused since the last measure.
    refused: bool,
}

/// What the store and the other replicas said, at most a moment ago.
#[derive(Clone, Copy)]
pub struct Measure {
    /// The bytes that were left below `--full-at`.
    pub free: u64,
    pub others: Load,
    /// [`Headroom::written`] before the store was asked.
    pub written: u64,
    /// This replica's load before the store was asked.
    pub own: Load,
}

struct Expected {
    hold_end: Instant,
    decided: Instant,
    /// `None` until the store has written the hold. It may never do so, because a decision can rest
    /// on a wrong guess: every replay is first decided as if its key were new.
    written: Option<Revision>,
}

#[derive(Default)]
struct Usage {
    holds: u64,
    /// The largest recent response, and when it was committed.
    largest: Option<(u64, Instant)>,
}

impl Usage {
    fn bytes_each(&self) -> u64 {
        LEAST_BYTES + self.largest.map_or(0, |(bytes, _)| bytes)
    }

    fn load(&self) -> Load {
        Load { holds: self.holds, bytes: self.holds * self.bytes_each() }
    }
}

impl Headroom {
    pub fn check_space_for(&mut self, record: Address, max_bytes: usize) -> Result<(), Error> {
        let Some(Measure { free, others, written, own }) = self.measure else { return Ok(()) };
        if self.expected.contains_key(&record) || self.own.plus(others).holds == 0 {
            return Ok(());
        }
        let need = |load: Load| load.plus(others).need(max_bytes as u64);
        let usage = self.namespaces.entry(record.family.namespace()).or_default();
        let needed = need(self.own.plus(Load { holds: 1, bytes: usage.bytes_each() }));
        let needed = needed.saturating_add(self.written - written);

        // One namespace must leave some space for the others.
        if needed.saturating_add(usage.load().bytes / 8) > free {
            self.refused = true;
            return Err(Error::LedgerFull);
        }
        // Other replicas may be granting too, so each takes only a quarter of what is left until
        // the next measure. Callers send the refused calls again.
        let quarter = free.saturating_sub(need(own)) / 4;
        if needed > need(own).saturating_add(quarter) && self.own.holds > own.holds {
            return Err(Error::Overloaded);
        }
        Ok(())
    }

    pub fn expect(&mut self, record: Address, now: Instant, hold: Duration) {
        if self.measure.is_none() {
            return;
        }
        match self.expected.get_mut(&record) {
            Some(known) => known.hold_end = known.hold_end.max(now + hold),
            None => {
                self.expected
                    .insert(record, Expected { hold_end: now + hold, decided: now, written: None });
                self.change(record.family.namespace(), |usage| usage.holds += 1);
            }
        }
    }

    pub fn forget(&mut self, record: Address) {
        if self.expected.remove(&record).is_some() {
            self.change(record.family.namespace(), |usage| usage.holds -= 1);
        }
    }

    /// Learns from a step that was written.
    pub fn wrote(&mut self, writes: &[Write], revision: Revision, now: Instant) {
        if self.measure.is_none() {
            return;
        }
        for write in writes {
            let Write::Put { key, value, lease } = write else { continue };
            let bytes = value.len() as u64;
            self.written += key.len() as u64 + bytes;
            if let Some(namespace) = keys::namespace_of_response(key) {
                self.change(namespace, |usage| {
                    // The largest response is remembered for longer when another is at least half
                    // its size.
                    let largest = usage.largest.map_or(0, |(largest, _)| largest);
                    if bytes >= largest / 2 {
                        usage.largest = Some((bytes.max(largest), now));
                    }
                });
            } else if let Ok(record) = Address::of_key(key) {
                // A record gets a lease when it is committed or freed.
                if lease.is_some() {
                    self.forget(record);
                } else if let Some(expected) = self.expected.get_mut(&record) {
                    expected.written = Some(revision);
                }
            }
        }
    }

    /// Learns from a step whose guards failed.
    pub fn did_not_write(&mut self, writes: &[Write]) {
        for write in writes {
            if let Write::Put { key, .. } = write
                && let Ok(record) = Address::of_key(key)
                && self.expected.get(&record).is_some_and(|it| it.written.is_none())
            {
                self.forget(record);
            }
        }
    }

    /// Forgets the holds that have ended, and the large responses of long ago.
    pub fn age(&mut self, now: Instant) {
        let ended = self.expected.iter().filter(|(_, expected)| {
            let has_failed = expected.written.is_none() && now > expected.decided + PATIENCE;
            has_failed || now > expected.hold_end
        });
        for record in ended.map(|(record, _)| *record).collect::<Vec<_>>() {
            self.forget(record);
        }
        self.namespaces.retain(|_, usage| {
            usage.largest.take_if(|(_, committed)| now > *committed + LATELY);
            usage.holds > 0 || usage.largest.is_some()
        });
        self.own = self.namespaces.values().map(Usage::load).fold(Load::default(), Load::plus);
    }

    /// Takes a new measure. Returns whether a key was refused since the previous measure.
    pub fn measured(&mut self, measure: Option<Measure>) -> bool {
        self.measure = measure;
        std::mem::take(&mut self.refused)
    }

    pub fn own(&self) -> Load {
        self.own
    }

    pub fn written(&self) -> u64 {
        self.written
    }

    /// Each record whose hold this replica has written, and the revision of that write.
    pub fn written_holds(&self) -> Vec<(Address, Revision)> {
        self.expected.iter().filter_map(|(record, it)| Some((*record, it.written?))).collect()
    }

    /// Stops expecting a record's Commit if the record has changed since `revision`. The replica
    /// that changed it has either ended the attempt, or extended the hold and now counts that hold
    /// itself.
    pub fn found(&mut self, record: Address, revision: Revision, seen: Seen) {
        let is_latest = self.expected.get(&record).is_some_and(|it| it.written == Some(revision));
        if is_latest && seen != Seen::At(revision) {
            self.forget(record);
        }
    }

    fn change(&mut self, namespace: NamespaceId, change: impl FnOnce(&mut Usage)) {
        let usage = self.namespaces.entry(namespace).or_default();
        let before = usage.load();
        change(usage);
        let rest =
            Load { holds: self.own.holds - before.holds, bytes: self.own.bytes - before.bytes };
        self.own = rest.plus(usage.load());
    }
}
