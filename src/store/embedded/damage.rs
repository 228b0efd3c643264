//! What to do about a file that was changed behind the store's back.
//!
//! redb verifies the whole file when we open it, but cannot say what is damaged. A damaged value
//! costs one caller an error, because values carry checksums of their own. A damaged key or lease
//! would make a record vanish, and its work run twice. So a store that closes leaves a checksum of
//! its outline: everything but the bytes of values. A file whose outline is intact is salvaged, and
//! any other damaged file is refused.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use crc32fast::Hasher;
use redb::{
    Builder, Database, Key, ReadTransaction, ReadableDatabase, ReadableTable, TableDefinition,
    Value, WriteTransaction,
};

use super::entries::{JOURNAL, Row, SETTLED};
use super::folder::Folder;
use super::tables::{ENDINGS, LEASED, LEASES, TOTALS, VERSION};

/// It holds only until the next commit, which changes the totals.
const OUTLINE: TableDefinition<(), u32> = TableDefinition::new("outline");
/// A value this short, such as the count of ticks, has no checksum and so is part of the outline.
const SHORT_VALUE_BYTES: usize = 8;

type Result<T> = std::result::Result<T, redb::Error>;

pub fn save_outline(database: &Database) -> Result<()> {
    let checksum = outline(&database.begin_read()?)?;
    let txn = database.begin_write()?;
    txn.open_table(OUTLINE)?.insert((), checksum)?;
    Ok(txn.commit()?)
}

/// Replaces a file in which only values are damaged by a sound copy, with those values as they are.
pub fn salvage(folder: &Folder, redb: &Builder) -> Result<()> {
    let damaged = redb.open_read_only(folder.database_path())?;
    let from = damaged.begin_read()?;
    let saved = from.open_table(OUTLINE)?.get(())?.map(|checksum| checksum.value());
    if saved != Some(outline(&from)?) {
        return Err(redb::Error::Corrupted("keys or leases have changed".into()));
    }
    folder.keep_damaged()?;
    folder.replace_database(redb, |to| {
        copy(&from, to, VERSION)?;
        copy(&from, to, TOTALS)?;
        copy(&from, to, LEASES)?;
        copy(&from, to, ENDINGS)?;
        copy(&from, to, LEASED)?;
        copy(&from, to, SETTLED)?;
        copy(&from, to, JOURNAL)
    })
}

fn copy<K: Key, V: Value>(
    from: &ReadTransaction,
    to: &WriteTransaction,
    table: TableDefinition<K, V>,
) -> Result<()> {
    let mut copied = to.open_table(table)?;
    for row in from.open_table(table)?.iter()? {
        let (key, value) = row?;
        copied.insert(key.value(), value.value())?;
    }
    Ok(())
}

fn outline(txn: &ReadTransaction) -> Result<u32> {
    let mut hasher = Hasher::new();
    hash_table(&mut hasher, txn, VERSION)?;
    hash_table(&mut hasher, txn, TOTALS)?;
    hash_table(&mut hasher, txn, LEASES)?;
    hash_table(&mut hasher, txn, ENDINGS)?;
    hash_table(&mut hasher, txn, LEASED)?;
    for row in txn.open_table(SETTLED)?.iter()? {
        let (key, row) = row?;
        hash_row(&mut hasher, key.value(), Some(row.value()));
    }
    for commit in txn.open_table(JOURNAL)?.iter()? {
        let (number, writes) = commit?;
        hasher.update(&number.value().to_be_bytes());
        writes.value().into_iter().for_each(|(key, row)| hash_row(&mut hasher, key, row));
    }
    Ok(hasher.finalize())
}

fn hash_table<K: Key, V: Value>(
    hasher: &mut Hasher,
    txn: &ReadTransaction,
    table: TableDefinition<K, V>,
) -> Result<()> {
    for row in txn.open_table(table)?.iter()? {
        let (key, value) = row?;
        hasher.update(K::as_bytes(&key.value()).as_ref());
        hasher.update(V::as_bytes(&value.value()).as_ref());
    }
    Ok(())
}

fn hash_row(hasher: &mut Hasher, key: &[u8], row: Option<Row>) {
    hasher.update(key);
    let Some((revision, lease, value)) = row else { return };
    for number in [revision, lease, value.len() as i64] {
        hasher.update(&number.to_be_bytes());
    }
    if value.len() <= SHORT_VALUE_BYTES {
        hasher.update(value);
    }
}

/// redb trusts the pages that it reads, and may panic on a damaged one. This makes that an error.
pub fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    thread_local!(static IS_CAUGHT: Cell<bool> = const { Cell::new(false) });
    static SILENCE: Once = Once::new();
    SILENCE.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_CAUGHT.get() {
                report(panic);
            }
        }));
    });

    let was_caught = IS_CAUGHT.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    IS_CAUGHT.set(was_caught);
    result.unwrap_or_else(|panic| {
        let reason = panic.downcast_ref::<String>().map(String::as_str);
        let reason = reason.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
        Err(redb::Error::Corrupted(format!("a page makes no sense: {reason}")))
    })
}
