//! The file's format, and what each call does to it.

use std::ops::Bound;

use bytes::Bytes;
use redb::{ReadTransaction, ReadableTable, Table, TableDefinition, TableError, WriteTransaction};

use crate::store::{Entry, Error, Guard, LeaseId, Outcome, Read, Revision, Step, Write};

/// Raise this when older code could misread the tables.
pub const FORMAT: u64 = 1;

/// Milliseconds that the store has run, over all its starts. Leases end by this alone, so no wall
/// clock can end one early.
pub type Uptime = u64;

/// Revision, lease (0 for none) and value.
type Stored = (Revision, i64, &'static [u8]);
type Key = &'static [u8];

pub const VERSION: TableDefinition<(), u64> = TableDefinition::new("format");
/// The fields of [`Totals`], in order.
const TOTALS: TableDefinition<(), (Revision, i64, u64, Uptime)> = TableDefinition::new("totals");
const ENTRIES: TableDefinition<Key, Stored> = TableDefinition::new("entries");
/// When each lease ends.
const LEASES: TableDefinition<i64, Uptime> = TableDefinition::new("leases");
/// The same, soonest first.
const ENDINGS: TableDefinition<(Uptime, i64), ()> = TableDefinition::new("endings");
/// Every key that was ever put on each lease, whether or not it still is. Ordered by revision and
/// never edited, so that a batch of puts dirties one page here and not one each.
const LEASED: TableDefinition<(i64, Revision, Key), ()> = TableDefinition::new("leased");

type Result<T> = std::result::Result<T, redb::Error>;

#[derive(Clone, Copy, Default)]
pub struct Totals {
    revision: Revision,
    last_lease: i64,
    /// Bytes of keys and values.
    pub used: u64,
    /// As of the last commit.
    pub uptime: Uptime,
}

/// What the writer keeps in memory between commits.
#[derive(Clone, Copy, Default)]
pub struct Summary {
    pub totals: Totals,
    pub next_ending: Option<Uptime>,
}

/// `None` for a new file.
pub fn format(txn: &ReadTransaction) -> Result<Option<u64>> {
    match txn.open_table(VERSION) {
        Ok(table) => Ok(table.get(())?.map(|format| format.value())),
        Err(TableError::TableDoesNotExist(_)) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

pub fn create(txn: &WriteTransaction) -> Result<()> {
    txn.open_table(VERSION)?.insert((), FORMAT)?;
    Edit::begin(txn, Totals { revision: 1, ..Totals::default() }, 0)?.finish().map(drop)
}

pub fn summary(txn: &ReadTransaction) -> Result<Summary> {
    let totals = txn.open_table(TOTALS)?.get(())?.map(|totals| totals.value());
    let (revision, last_lease, used, uptime) =
        totals.ok_or_else(|| redb::Error::Corrupted("the totals are missing".into()))?;
    let next_ending = txn.open_table(ENDINGS)?.first()?.map(|(ending, _)| ending.value().0);
    Ok(Summary { totals: Totals { revision, last_lease, used, uptime }, next_ending })
}

pub fn read(txn: &ReadTransaction, steps: &[Step]) -> Result<Vec<Outcome>> {
    let entries = txn.open_table(ENTRIES)?;
    steps.iter().map(|step| found(&entries, step)).collect()
}

/// Changes that will be committed together.
pub struct Edit<'txn> {
    txn: &'txn WriteTransaction,
    entries: Table<'txn, Key, Stored>,
    leases: Table<'txn, i64, Uptime>,
    endings: Table<'txn, (Uptime, i64), ()>,
    leased: Table<'txn, (i64, Revision, Key), ()>,
    totals: Totals,
    changed_keys: Vec<Bytes>,
    /// Whether there is anything to commit.
    pub dirty: bool,
}

impl<'txn> Edit<'txn> {
    pub fn begin(txn: &'txn WriteTransaction, totals: Totals, uptime: Uptime) -> Result<Self> {
        Ok(Self {
            txn,
            entries: txn.open_table(ENTRIES)?,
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
        let Totals { revision, last_lease, used, uptime } = self.totals;
        self.txn.open_table(TOTALS)?.insert((), (revision, last_lease, used, uptime))?;
        let next_ending = self.endings.first()?.map(|(ending, _)| ending.value().0);
        Ok((Summary { totals: self.totals, next_ending }, self.changed_keys))
    }

    /// Decides every step before it writes, since other calls share the transaction and a refusal
    /// cannot be rolled back alone.
    pub fn apply(&mut self, steps: &[Step]) -> Result<std::result::Result<Vec<Outcome>, Error>> {
        let revision = self.totals.revision + 1;
        let mut outcomes = Vec::with_capacity(steps.len());
        let mut writes = Vec::new();
        for step in steps {
            if !step.writes.is_empty() && self.all_hold(&step.guards)? {
                writes.extend(&step.writes);
                outcomes.push(Outcome::Written(revision));
            } else {
                outcomes.push(found(&self.entries, step)?);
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
        Ok(Ok(outcomes))
    }

    pub fn grant(&mut self, seconds: u64) -> Result<LeaseId> {
        // One more millisecond, because uptime is rounded down.
        let ending = seconds.saturating_mul(1000).saturating_add(self.totals.uptime + 1);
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
            if self.entries.get(&*key)?.is_some_and(|stored| stored.value().1 == lease) {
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
            Guard::Unchanged { key, revision } => {
                Ok(self.entries.get(&**key)?.map_or(0, |stored| stored.value().0) == *revision)
            }
            Guard::NothingNewer { prefix, revision } => {
                for row in self.entries.range((Bound::Included(&**prefix), Bound::Unbounded))? {
                    let (key, stored) = row?;
                    if !key.value().starts_with(prefix) {
                        break;
                    }
                    if stored.value().0 > *revision {
                        return Ok(false);
                    }
                }
                Ok(true)
            }
        }
    }

    fn put(&mut self, key: &Bytes, value: &[u8], lease: Option<LeaseId>) -> Result<()> {
        let (revision, lease) = (self.totals.revision, lease.map_or(0, |lease| lease.0));
        let old = self.entries.insert(&**key, (revision, lease, value))?;
        let (old_lease, old_size) =
            old.map_or((0, 0), |old| (old.value().1, size(key, old.value().2)));
        if lease != 0 && lease != old_lease {
            self.leased.insert((lease, revision, &**key), ())?;
        }
        self.totals.used = self.totals.used + size(key, value) - old_size;
        self.changed_keys.push(key.clone());
        self.dirty = true;
        Ok(())
    }

    fn delete(&mut self, key: Bytes) -> Result<()> {
        if let Some(old) = self.entries.remove(&*key)? {
            self.totals.used -= size(&key, old.value().2);
            self.changed_keys.push(key);
        }
        // Even for an absent key: the caller is told a revision, which must never be used again.
        self.dirty = true;
        Ok(())
    }
}

fn size(key: &[u8], value: &[u8]) -> u64 {
    (key.len() + value.len()) as u64
}

fn found(entries: &impl ReadableTable<Key, Stored>, step: &Step) -> Result<Outcome> {
    let found = step.reads.iter().map(|read| match read {
        Read::Key(key) => {
            let stored = entries.get(&**key)?;
            Ok(stored.iter().map(|stored| entry(key.clone(), stored.value())).collect())
        }
        Read::Range { start, end, .. } if start >= end => Ok(Vec::new()),
        Read::Range { start, end, limit, keys_only } => {
            let rows = entries.range(&**start..&**end)?.take(*limit).map(|row| {
                let (key, stored) = row?;
                let (revision, lease, value) = stored.value();
                let value = if *keys_only { &[] } else { value };
                Ok(entry(Bytes::copy_from_slice(key.value()), (revision, lease, value)))
            });
            rows.collect()
        }
    });
    found.collect::<Result<_>>().map(Outcome::Read)
}

fn entry(key: Bytes, (revision, lease, value): (Revision, i64, &[u8])) -> Entry {
    let lease = (lease != 0).then_some(LeaseId(lease));
    Entry { key, value: Bytes::copy_from_slice(value), revision, lease }
}
