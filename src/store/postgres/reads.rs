//! Turns reads into one call of the function `read`.

use bytes::Bytes;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::connection::{Failure, Kind, Parameters};
use super::pool::Pool;
use crate::store::{Entry, LeaseId, Read, key_after};

/// What each read finds, all at one instant.
pub async fn read(pool: &Pool, reads: &[&Read]) -> Result<Vec<Vec<Entry>>, Failure> {
    let ranges = reads.iter().map(|read| match read {
        Read::Key(key) => (&key[..], key_after(key).to_vec(), 1, false),
        Read::Range { start, end, limit, keys_only } => {
            (&start[..], end.to_vec(), i64::try_from(*limit).unwrap_or(i64::MAX), *keys_only)
        }
    });
    let (starts, ends, limits, keys_only): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) = ranges.collect();
    let parameters: &Parameters = &[
        (&starts, Type::BYTEA_ARRAY),
        (&ends, Type::BYTEA_ARRAY),
        (&limits, Type::INT8_ARRAY),
        (&keys_only, Type::BOOL_ARRAY),
    ];
    let query = "select key, value, revision, lease, range_number from semel.read($1,$2,$3,$4)";
    let rows = match pool.query(query, parameters).await {
        // A connection can break unnoticed while it is idle, and a new one may find a new primary.
        Err(Failure { kind: Kind::Unanswered | Kind::ReadOnly, .. }) => {
            pool.query(query, parameters).await?
        }
        answer => answer?,
    };

    let mut found = vec![Vec::new(); reads.len()];
    for row in rows {
        found[row.get::<_, i64>(4) as usize - 1].push(entry(&row));
    }
    Ok(found)
}

/// Reads a row that starts with a key, a value, a revision and a lease.
pub fn entry(row: &Row) -> Entry {
    Entry {
        key: Bytes::copy_from_slice(row.get(0)),
        value: Bytes::copy_from_slice(row.get(1)),
        revision: row.get(2),
        lease: row.get::<_, Option<i64>>(3).map(LeaseId),
    }
}
