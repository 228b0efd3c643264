//! Turns the steps that write into one call of the procedure `write`.

use foldhash::HashMap;
use tokio_postgres::types::Type;

use super::connection::Failure;
use super::pool::Pool;
use crate::store::{Guard, Revision, Seen, Step, Write, key_after, prefix_end};

/// Keys that start with the same so many bytes share a lock. That lets a guard on a prefix of this
/// length keep out keys that do not exist yet. A guard on a shorter one locks the whole ledger.
///
/// All the replicas of a ledger must name locks alike, so this is part of the stored format.
pub const LOCKED_PREFIX: usize = 41;
/// A call that needs more locks than this takes the whole ledger instead.
const MAX_LOCKS: usize = 1024;

pub struct Outcome {
    /// The revision of all that was written.
    pub written: Option<Revision>,
    /// The indexes of the steps whose guards failed.
    pub stopped: Vec<i32>,
    pub lease_has_ended: bool,
}

pub async fn write(pool: &Pool, steps: &[Step]) -> Result<Outcome, Failure> {
    let (mut locks, mut guards, mut writes) = <(Locks, Guards, Writes)>::default();
    for (index, step) in (0..).zip(steps).filter(|(_, step)| !step.writes.is_empty()) {
        for guard in &step.guards {
            if guards.add(index, guard) {
                locks.share(guard);
            }
        }
        for write in &step.writes {
            locks.take(writes.add(index, write, &step.guards));
        }
    }
    let (locks, lock_is_exclusive) = locks.in_order().unzip();

    let call = "call semel.write($1,$2,$3,$4,$5,$6,$7,$8,$9,$10,$11,$12,null,null,null)";
    let rows = pool
        .query(
            call,
            &[
                (&locks, Type::INT4_ARRAY),
                (&lock_is_exclusive, Type::BOOL_ARRAY),
                (&guards.keys, Type::BYTEA_ARRAY),
                (&guards.ends, Type::BYTEA_ARRAY),
                (&guards.revisions, Type::INT8_ARRAY),
                (&guards.guarded_steps, Type::INT4_ARRAY),
                (&guards.their_guards, Type::INT4_ARRAY),
                (&writes.steps, Type::INT4_ARRAY),
                (&writes.keys, Type::BYTEA_ARRAY),
                (&writes.values, Type::BYTEA_ARRAY),
                (&writes.leases, Type::INT8_ARRAY),
                (&writes.is_new, Type::BOOL_ARRAY),
            ],
        )
        .await?;
    let row = &rows[0];
    Ok(Outcome { written: row.get(0), stopped: row.get(1), lease_has_ended: row.get(2) })
}

/// A key that is only guarded, such as a hold's marker, takes a shared lock, so that the replicas
/// that rely on it do not wait for each other.
#[derive(Default)]
struct Locks {
    /// Each lock's number, and whether it is only shared.
    wanted: Vec<(i32, bool)>,
    needs_whole_ledger: bool,
}

impl Locks {
    fn take(&mut self, key: &[u8]) {
        self.wanted.push((lock_number(key), false));
    }

    fn share(&mut self, guard: &Guard) {
        match guard {
            Guard::NothingNewer { prefix, .. } if prefix.len() < LOCKED_PREFIX => {
                self.needs_whole_ledger = true;
            }
            Guard::Unchanged { key, .. } | Guard::NothingNewer { prefix: key, .. } => {
                self.wanted.push((lock_number(key), true));
            }
        }
    }

    /// Every caller takes its locks in one order, so none can deadlock. `None` is the whole ledger.
    fn in_order(mut self) -> Option<(Vec<i32>, Vec<bool>)> {
        self.wanted.sort_unstable();
        self.wanted.dedup_by_key(|(number, _)| *number);
        (!self.needs_whole_ledger && self.wanted.len() <= MAX_LOCKS)
            .then(|| self.wanted.iter().map(|&(number, is_shared)| (number, !is_shared)).unzip())
    }
}

fn lock_number(key: &[u8]) -> i32 {
    crc32fast::hash(&key[..key.len().min(LOCKED_PREFIX)]).cast_signed()
}

/// Each distinct guard once, and the steps that have it.
#[derive(Default)]
struct Guards<'a> {
    numbers: HashMap<&'a Guard, i32>,
    keys: Vec<&'a [u8]>,
    ends: Vec<Option<Vec<u8>>>,
    revisions: Vec<Revision>,
    guarded_steps: Vec<i32>,
    their_guards: Vec<i32>,
}

impl<'a> Guards<'a> {
    /// Returns whether no earlier step had this guard.
    fn add(&mut self, step: i32, guard: &'a Guard) -> bool {
        let next = self.keys.len() as i32 + 1;
        let number = *self.numbers.entry(guard).or_insert(next);
        self.guarded_steps.push(step);
        self.their_guards.push(number);
        if number != next {
            return false;
        }
        let (key, end, revision) = match guard {
            Guard::Unchanged { key, seen: Seen::Absent | Seen::At(0) } => {
                (key, Some(key_after(key).into()), 0)
            }
            Guard::Unchanged { key, seen: Seen::At(revision) } => (key, None, *revision),
            Guard::NothingNewer { prefix, revision } => {
                (prefix, Some(prefix_end(prefix).into()), *revision)
            }
        };
        self.keys.push(key);
        self.ends.push(end);
        self.revisions.push(revision);
        true
    }
}

#[derive(Default)]
struct Writes<'a> {
    steps: Vec<i32>,
    keys: Vec<&'a [u8]>,
    values: Vec<Option<&'a [u8]>>,
    leases: Vec<Option<i64>>,
    is_new: Vec<bool>,
}

impl<'a> Writes<'a> {
    /// Returns the key.
    fn add(&mut self, step: i32, write: &'a Write, guards: &[Guard]) -> &'a [u8] {
        let (key, value, lease) = match write {
            Write::Put { key, value, lease } => (key, Some(&value[..]), *lease),
            Write::Delete { key } => (key, None, None),
        };
        self.steps.push(step);
        self.keys.push(key);
        self.values.push(value);
        self.leases.push(lease.map(|lease| lease.0));
        self.is_new.push(guards.iter().any(|guard| match guard {
            Guard::Unchanged { key: guarded, seen } => guarded == key && *seen == Seen::Absent,
            Guard::NothingNewer { prefix, revision } => *revision == 0 && key.starts_with(prefix),
        }));
        key
    }
}
