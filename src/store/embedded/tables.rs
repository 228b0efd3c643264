//! The file's format, and what each call does to it.

use std::ops::Range;

use bytes::Bytes;
use redb::{ReadTransaction, ReadableTable, Table, TableDefinition, TableError, WriteTransaction};

use super::entries::{Key, Recent, Row, SETTLED};
use crate::store::{
    Entry, Error, Guard, LeaseId, Read, Revision, Seen, Step, StepResult, Write, prefix_end,
};

/// Raise this when older code could misread the tables.
pub const FORMAT: u64 = 1;

/// Milliseconds that the store has run, over all its starts. Leases end by this alone, so no wall
/// clock can end one early.
pub type Uptime = u64;

pub const VERSION: TableDefinition<(), u64> = TableDefinition::new("format");
/// The fields of [`Totals`], in order.
pub const TOTALS: TableDefinition<(), (Revision, i64, u64, Uptime)> =
    TableDefinition::new("totals");
/// When each lease ends.
pub const LEASES: TableDefinition<i64, Uptime> = TableDefinition::new("leases");
/// The leases in the order in which they end.
pub const ENDINGS: TableDefinition<(Uptime, i64), ()> = TableDefinition::new("endings");
/// Every key that was ever put on each lease, whether or not it still is. Rows are ordered by
/// revision and never edited, so that a whole batch of puts dirties only one page of this table.
pub const LEASED: TableDefinition<(i64, Revision, Key), ()> = TableDefinition::new("leased");

/// Lease ids count up from a random number in this range, so that they differ between stores.
const FIRST_LEASES: Range<i64> = 1 << 32..1 << 62;

type Result<T> = std::result::Result<T, redb::Error>;

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub revision: Revision,
    last_lease: i64,
    /// Bytes of keys and values.
    pub used: u64,
    /// The uptime at the last commit.
    pub uptime: Uptime,
}

/// What the writer keeps in memory between commits.
#[derive(Clone, Copy, Default)]
pub struct Summary {
    pub totals: Totals,
    pub next_ending: Option<Uptime>,
}

/// The format of the file, or `None` if it holds no ledger.
pub fn format(txn: &ReadTransaction) -> Result<Option<u64>> {
    match txn.open_table(VERSION) {
        Ok(table) => Ok(table.get(())?.map(|format| format.value())),
        Err(TableError::TableDoesNotExist(_)) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

pub fn create(txn: &WriteTransaction) -> Result<()> {
    txn.open_table(VERSION)?.insert((), FORMAT)?;
    Recent::create_tables(txn)?;
    let totals = Totals { revision: 1, ..Totals::default() };
    Edit::begin(txn, &mut Recent::default(), totals, 0)?.finish().map(drop)
}

pub fn summary(txn: &ReadTransaction) -> Result<Summary> {
    let totals = txn.open_table(TOTALS)?.get(())?.map(|totals| totals.value());
    let (revision, last_lease, used, uptime) =
        totals.ok_or_else(|| redb::Error::Corrupted("the totals are missing".into()))?;
    let next_ending = txn.open_table(ENDINGS)?.first()?.map(|(ending, _)| ending.value().0);
    Ok(Summary { totals: Totals { revision, last_lease, used, uptime }, next_ending })
}

pub fn read(txn: &ReadTransaction, recent: &Recent, steps: &[Step]) -> Result<Vec<StepResult>> {
    let settled = txn.open_table(SETTLED)?;
    steps.iter().map(|step| found(recent, &settled, step)).collect()
}

pub fn read_one(txn: &ReadTransaction, recent: &Recent, read: &Read) -> Result<Vec<Entry>> {
    entries(recent, &txn.open_table(SETTLED)?, read)
}

/// When a lease ends, unless it has ended.
pub fn ending(txn: &ReadTransaction, lease: LeaseId) -> Result<Option<Uptime>> {
    Ok(txn.open_table(LEASES)?.get(lease.0)?.map(|ending| ending.value()))
}

/// Changes that will be committed together.
pub struct Edit<'txn> {
    txn: &'txn WriteTransaction,
    recent: &'txn mut Recent,
    settled: Table<'txn, Key, Row<'static>>,
    leases: Table<'txn, i64, Uptime>,
    endings: Table<'txn, (Uptime, i64), ()>,
    leased: Table<'txn, (i64, Revision, Key), ()>,
    totals: Totals,
    changed_keys: Vec<Bytes>,
    /// Whether there is anything to commit.
    pub dirty: bool,
}

impl<'txn> Edit<'txn> {
    pub fn begin(
        txn: &'txn WriteTransaction,
        recent: &'txn mut Recent,
        totals: Totals,
        uptime: Uptime,
    ) -> Result<Self> {
        Ok(Self {
            txn,
            recent,
            settled: txn.open_table(SETTLED)?,
            leases: txn.open_table(LEASES)?,
            endings: txn.open_table(ENDINGS)?,
            leased: txn.open_table(LEASED)?,
            totals: Totals { uptime, ..totals },
            changed_keys: Vec::new(),
            dirty: false,
        })
    }

    /// Gives what will be true after the commit, and the keys written or deleted.
    pub fn finish(self) -> Result<(Summary, Vec<Bytes>)> {
        drop(self.settled);
        self.recent.save(self.txn, &self.changed_keys)?;
        let Totals { revision, last_lease, used, uptime } = self.totals;
        self.txn.open_table(TOTALS)?.insert((), (revision, last_lease, used, uptime))?;
        let next_ending = self.endings.first()?.map(|(ending, _)| ending.value().0);
        Ok((Summary { totals: self.totals, next_ending }, self.changed_keys))
    }

    /// Decides every step before it writes, since other calls share the transaction and a refusal
    /// cannot be rolled back alone.
    pub fn apply(&mut self, steps: &[Step]) -> Result<std::result::Result<Vec<StepResult>, Error>> {
        let revision = self.totals.revision + 1;
        let mut results = Vec::with_capacity(steps.len());
        let mut writes = Vec::new();
        for step in steps {
            if !step.writes.is_empty() && self.all_hold(&step.guards)? {
                writes.extend(&step.writes);
                results.push(StepResult::Written(revision));
            } else {
                results.push(found(self.recent, &self.settled, step)?);
            }
        }
        let mut live_lease = None;
        for write in &writes {
            if let Write::Put { lease: Some(lease), .. } = write
                && live_lease.replace(lease) != Some(lease)
                && self.leases.get(lease.0)?.is_none()
            {
                return Ok(Err(Error::LeaseEnded));
            }
        }
        for write in writes {
            self.totals.revision = revision;
            match write {
                Write::Put { key, value, lease } => self.put(key, value, *lease)?,
                Write::Delete { key } => self.delete(key.clone())?,
            }
        }
        Ok(Ok(results))
    }

    pub fn grant(&mut self, seconds: u64) -> Result<LeaseId> {
        // The lease gets one more millisecond, because uptime is rounded down.
        let ending = seconds.saturating_mul(1000).saturating_add(self.totals.uptime + 1);
        if self.totals.last_lease < FIRST_LEASES.start {
            self.totals.last_lease = rand::random_range(FIRST_LEASES);
        }
        self.totals.last_lease += 1;
        let lease = self.totals.last_lease;
        self.leases.insert(lease, ending)?;
        self.endings.insert((ending, lease), ())?;
        self.dirty = true;
        Ok(LeaseId(lease))
    }

    pub fn revoke(&mut self, LeaseId(lease): LeaseId) -> Result<()> {
        let Some(ending) = self.leases.remove(lease)?.map(|ending| ending.value()) else {
            return Ok(());
        };
        self.endings.remove((ending, lease))?;
        self.dirty = true;
        self.totals.revision += 1;
        let mut keys = Vec::new();
        self.leased.retain_in(
            (lease, 0, &[][..])..(lease + 1, 0, &[][..]),
            |(_, _, key), ()| {
                keys.push(Bytes::copy_from_slice(key));
                false
            },
        )?;
        for key in keys {
            if self.recent.get(&self.settled, &key, |(_, lease, _)| lease)? == Some(lease) {
                self.delete(key)?;
            }
        }
        Ok(())
    }

    /// Ends leases that are due, each whole, until about `max_keys` keys have gone.
    pub fn expire(&mut self, max_keys: usize) -> Result<()> {
        while self.changed_keys.len() < max_keys {
            let next = self.endings.first()?.map(|(ending, _)| ending.value());
            match next {
                Some((ending, lease)) if ending <= self.totals.uptime => {
                    self.revoke(LeaseId(lease))?;
                }
                _ => break,
            }
        }
        Ok(())
    }

    fn all_hold(&self, guards: &[Guard]) -> Result<bool> {
        for guard in guards {
            if !self.holds(guard)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn holds(&self, guard: &Guard) -> Result<bool> {
        match guard {
            Guard::Unchanged { key, seen } => {
                let written = self.recent.get(&self.settled, key, |(written, ..)| written)?;
                Ok(written.map_or(Seen::Absent, Seen::At) == *seen)
            }
            Guard::NothingNewer { prefix, revision } => {
                let mut holds = true;
                self.recent.scan(
                    &self.settled,
                    (prefix, &prefix_end(prefix)),
                    |_, (written, ..)| {
                        holds = written <= *revision;
                        holds
                    },
                )?;
                Ok(holds)
            }
        }
    }

    fn put(&mut self, key: &Bytes, value: &[u8], lease: Option<LeaseId>) -> Result<()> {
        let (revision, lease) = (self.totals.revision, lease.map_or(0, |lease| lease.0));
        let old = self.recent.get(&self.settled, key, |(_, lease, old)| (lease, size(key, old)))?;
        let (old_lease, old_size) = old.unwrap_or_default();
        if lease != 0 && lease != old_lease {
            self.leased.insert((lease, revision, &**key), ())?;
        }
        self.recent.set(key, Some((revision, lease, value)));
        self.totals.used = self.totals.used + size(key, value) - old_size;
        self.changed_keys.push(key.clone());
        self.dirty = true;
        Ok(())
    }

    fn delete(&mut self, key: Bytes) -> Result<()> {
        if let Some(size) = self.recent.get(&self.settled, &key, |(.., old)| size(&key, old))? {
            self.recent.set(&key, None);
            self.totals.used -= size;
            self.changed_keys.push(key);
        }
        // Deleting an absent key is committed too, because its revision must never be used again.
        self.dirty = true;
        Ok(())
    }
}

fn size(key: &[u8], value: &[u8]) -> u64 {
    (key.len() + value.len()) as u64
}

fn found(
    recent: &Recent,
    settled: &impl ReadableTable<Key, Row<'static>>,
    step: &Step,
) -> Result<StepResult> {
    let found = step.reads.iter().map(|read| entries(recent, settled, read));
    found.collect::<Result<_>>().map(StepResult::Read)
}

fn entries(
    recent: &Recent,
    settled: &impl ReadableTable<Key, Row<'static>>,
    read: &Read,
) -> Result<Vec<Entry>> {
    match read {
        Read::Key(key) => Ok(Vec::from_iter(recent.get(settled, key, |row| entry(key, row))?)),
        Read::Range { limit: 0, .. } => Ok(Vec::new()),
        Read::Range { start, end, limit, keys_only } => {
            let mut entries = Vec::new();
            recent.scan(settled, (start, end), |key, (revision, lease, value)| {
                entries.push(entry(key, (revision, lease, if *keys_only { &[] } else { value })));
                entries.len() < *limit
            })?;
            Ok(entries)
        }
    }
}

fn entry(key: &[u8], (revision, lease, value): Row) -> Entry {
    let lease = (lease != 0).then_some(LeaseId(lease));
    Entry {
        key: Bytes::copy_from_slice(key),
        value: Bytes::copy_from_slice(value),
        revision,
        lease,
    }
}
