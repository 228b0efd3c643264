//! Keys and their values: a table, with recent writes held in memory in front of it.
//!
//! Keys are hashes, so writing one to the table copies a page of its own and that page's parents.
//! A commit therefore only appends its writes to a journal. They settle into the table later, a
//! few with each commit and in key order, so that they share parents, and a record that was
//! reserved and then committed is written once.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included};

use bytes::Bytes;
use redb::{ReadTransaction, ReadableTable, TableDefinition, WriteTransaction};

use crate::store::{Revision, prefix_end, unleased::Unleased};

pub type Key = &'static [u8];
/// Revision, lease (0 for none) and value.
pub type Row<'a> = (Revision, i64, &'a [u8]);

pub const SETTLED: TableDefinition<Key, Row> = TableDefinition::new("entries");
/// The writes of each commit. `None` is a deletion.
pub const JOURNAL: TableDefinition<u64, Vec<(Key, Option<Row>)>> = TableDefinition::new("journal");

/// The journal, and so memory, holds about two rounds.
pub const ROUND_BYTES: usize = 8 << 20;
/// What a write costs in memory besides its key and value.
const OVERHEAD: usize = 128;
/// Calls wait while the walk reads this many rows.
pub const WALK_ROWS: usize = 1000;

type Result<T> = std::result::Result<T, redb::Error>;
type OwnedRow = (Revision, i64, Box<[u8]>);

/// The writes that have not settled. It holds a write before its commit does, so it must be loaded
/// again if the commit fails.
#[derive(Default)]
pub struct Recent {
    /// `None` is a deletion, which hides the settled row.
    rows: BTreeMap<Bytes, Option<OwnedRow>>,
    next_commit: u64,
    round_bytes: usize,
    round: Round,
    /// This is kept only once somebody has asked for it.
    unleased: Option<Unleased>,
    /// Where the walk that fills `unleased` goes on, until it has met every key.
    unwalked: Option<Bytes>,
}

/// Settles every key that was recent when it began, at the pace that the journal grows.
#[derive(Default)]
struct Round {
    /// When the round ends, the journal before this commit is no longer needed.
    first_commit: u64,
    keys: Vec<Bytes>,
    settled: usize,
    journaled_bytes: usize,
    /// The round ends when this many bytes have been journaled.
    length: usize,
}

impl Recent {
    pub fn create_tables(txn: &WriteTransaction) -> Result<()> {
        txn.open_table(SETTLED)?;
        txn.open_table(JOURNAL)?;
        Ok(())
    }

    pub fn load(txn: &ReadTransaction, round_bytes: usize) -> Result<Self> {
        let mut recent = Self { round_bytes, ..Self::default() };
        let mut journaled_bytes = 0;
        for commit in txn.open_table(JOURNAL)?.iter()? {
            let (number, writes) = commit?;
            recent.next_commit = number.value() + 1;
            for (key, row) in writes.value() {
                journaled_bytes += cost(key, row);
                recent.set(key, row);
            }
        }
        // A long journal makes a short round, or frequent restarts would let it grow for ever.
        recent.begin_round(round_bytes.saturating_sub(journaled_bytes / 3).max(1));
        Ok(recent)
    }

    /// Copies the key and the value, because a caller's slice may keep a much larger buffer alive.
    pub fn set(&mut self, key: &[u8], row: Option<Row>) {
        if let Some(unleased) = &mut self.unleased {
            unleased.note(key, matches!(row, Some((_, 0, _))));
        }
        let row = row.map(|(revision, lease, value)| (revision, lease, value.into()));
        match self.rows.get_mut(key) {
            Some(old) => *old = row,
            None => drop(self.rows.insert(Bytes::copy_from_slice(key), row)),
        }
    }

    /// Journals the keys that were set since the last commit, and settles a share of older ones.
    pub fn save(&mut self, txn: &WriteTransaction, keys: &[Bytes]) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        let mut journal = txn.open_table(JOURNAL)?;
        let writes: Vec<_> = keys.iter().map(|key| (&**key, borrow(&self.rows[key]))).collect();
        let round = &mut self.round;
        round.journaled_bytes += writes.iter().map(|(key, row)| cost(key, *row)).sum::<usize>();
        journal.insert(self.next_commit, writes)?;
        self.next_commit += 1;

        let mut settled = txn.open_table(SETTLED)?;
        let progress = round.journaled_bytes.min(round.length);
        let due = round.keys.len() * progress / round.length;
        for key in &round.keys[round.settled..due] {
            match borrow(&self.rows.remove(key).expect("only its round removes a key")) {
                Some(row) => settled.insert(&**key, row)?,
                None => settled.remove(&**key)?,
            };
        }
        round.settled = due;
        if progress == round.length {
            let oldest = journal.first()?.map_or(0, |(number, _)| number.value());
            for obsolete in oldest..round.first_commit {
                journal.remove(obsolete)?;
            }
            self.begin_round(self.round_bytes);
        }
        Ok(())
    }

    /// What `look` makes of the key's row, if it has one.
    pub fn get<T>(
        &self,
        settled: &impl ReadableTable<Key, Row<'static>>,
        key: &[u8],
        look: impl FnOnce(Row) -> T,
    ) -> Result<Option<T>> {
        Ok(match self.rows.get(key) {
            Some(row) => borrow(row).map(look),
            None => settled.get(key)?.map(|row| look(row.value())),
        })
    }

    /// Visits the rows of `start..end` in order, for as long as `visit` says to go on.
    pub fn scan(
        &self,
        settled: &impl ReadableTable<Key, Row<'static>>,
        (start, end): (&[u8], &[u8]),
        mut visit: impl FnMut(&[u8], Row) -> bool,
    ) -> Result<()> {
        if start >= end {
            return Ok(());
        }
        let mut recent = self.rows.range::<[u8], _>((Included(start), Excluded(end))).peekable();
        for row in settled.range(start..end)? {
            let (key, row) = row?;
            let mut hidden = false;
            while let Some((newer, row)) = recent.next_if(|(newer, _)| newer[..] <= *key.value()) {
                hidden = newer == key.value();
                if borrow(row).is_some_and(|row| !visit(newer, row)) {
                    return Ok(());
                }
            }
            if !hidden && !visit(key.value(), row.value()) {
                return Ok(());
            }
        }
        recent.all(|(key, row)| borrow(row).is_none_or(|row| visit(key, row)));
        Ok(())
    }

    /// The keys under the prefix that have no lease. Finding them takes one walk over the prefix,
    /// of which each call does a part. The answer is `None` until the walk is done.
    pub fn unleased(&mut self, txn: &ReadTransaction, prefix: &Bytes) -> Result<Option<&Unleased>> {
        let known = self.unleased.take().filter(|unleased| unleased.prefix() == prefix);
        let start = if known.is_some() { self.unwalked.take() } else { Some(prefix.clone()) };
        let mut unleased = known.unwrap_or_else(|| Unleased::new(prefix.clone()));
        if let Some(start) = start {
            let (mut rows, mut unwalked) = (0, None);
            let visit = |key: &[u8], (_, lease, _): Row| {
                unleased.note(key, lease == 0);
                rows += 1;
                unwalked = (rows == WALK_ROWS).then(|| Bytes::copy_from_slice(key));
                unwalked.is_none()
            };
            self.scan(&txn.open_table(SETTLED)?, (&start, &prefix_end(prefix)), visit)?;
            self.unwalked = unwalked;
        }
        self.unleased = Some(unleased);
        Ok(self.unleased.as_ref().filter(|_| self.unwalked.is_none()))
    }

    fn begin_round(&mut self, length: usize) {
        let keys = self.rows.keys().cloned().collect();
        self.round = Round { first_commit: self.next_commit, keys, length, ..Round::default() };
    }
}

fn borrow(row: &Option<OwnedRow>) -> Option<Row<'_>> {
    row.as_ref().map(|(revision, lease, value)| (*revision, *lease, &**value))
}

fn cost(key: &[u8], row: Option<Row>) -> usize {
    OVERHEAD + key.len() + row.map_or(0, |(_, _, value)| value.len())
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};
    use redb::backends::InMemoryBackend;
    use redb::{Database, ReadableDatabase, ReadableTableMetadata};

    use super::*;

    #[test]
    fn entries_match_a_plain_map_through_rounds_and_restarts() {
        const WRITES_PER_ROUND: usize = 20;
        let database = Database::builder().create_with_backend(InMemoryBackend::new()).unwrap();
        let txn = database.begin_write().unwrap();
        Recent::create_tables(&txn).unwrap();
        txn.commit().unwrap();
        let load = || Recent::load(&database.begin_read().unwrap(), WRITES_PER_ROUND * OVERHEAD);

        let mut random = StdRng::seed_from_u64(1);
        let (mut recent, mut model) = (load().unwrap(), BTreeMap::new());
        for revision in 1..400 {
            // At the end it restarts after every commit.
            if revision > 300 || random.random_ratio(1, 30) {
                recent = load().unwrap();
            }
            let mut keys = Vec::new();
            for _ in 0..random.random_range(1..4) {
                let (key, is_put) = (random.random_range(0..40u8), random.random_bool(0.6));
                recent.set(&[key], is_put.then_some((revision, 0, &[])));
                model.insert(key, is_put.then_some(revision));
                keys.push(Bytes::from(vec![key]));
            }
            let txn = database.begin_write().unwrap();
            recent.save(&txn, &keys).unwrap();
            txn.commit().unwrap();

            let txn = database.begin_read().unwrap();
            let settled = txn.open_table(SETTLED).unwrap();
            let (start, limit) = (random.random_range(0..20u8), random.random_range(1..20));
            let mut found = Vec::new();
            let visit = |key: &[u8], row: Row| {
                found.push((key[0], row.0));
                found.len() < limit
            };
            recent.scan(&settled, (&[start], &[start + 20]), visit).unwrap();
            let live = model.range(start..start + 20).filter_map(|(key, at)| Some((*key, (*at)?)));
            assert_eq!(found, live.take(limit).collect::<Vec<_>>());
            for (key, at) in &model {
                assert_eq!(recent.get(&settled, &[*key], |row| row.0).unwrap(), *at);
            }
            let journaled = txn.open_table(JOURNAL).unwrap().len().unwrap();
            assert!(journaled <= 3 * WRITES_PER_ROUND as u64, "the journal is never trimmed");
        }
    }
}
