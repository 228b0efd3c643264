//! Reading for export and for the sweeper.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::Mutex;
use tokio::time::timeout;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::connection::{Connection, Failure, Parameters};
use super::pool::Pool;
use super::{reads, schema};
use crate::store::{Entry, Error, LeaseId, Read, Revision, View, key_after, prefix_end};

const READ_TIMEOUT: Duration = Duration::from_secs(60);
/// An open snapshot holds vacuum back, so the server ends one whose reader has stalled.
const BEGIN: &str = "begin isolation level repeatable read, read only;
    set local idle_in_transaction_session_timeout = '10min';
    set local enable_seqscan = off; set local enable_sort = off; set local jit = off";

/// One transaction, on a connection of its own. Closing the connection ends it.
pub struct Snapshot {
    connection: Mutex<Connection>,
    schema: String,
    revision: Revision,
}

impl Snapshot {
    pub async fn take(pool: &Pool) -> Result<Self, Error> {
        let mut connection = pool.search().await.map_err(unavailable)?;
        in_time(connection.run_script(BEGIN)).await?;
        let schema = pool.settings.schema.clone();
        let mut snapshot = Self { connection: Mutex::new(connection), schema, revision: 0 };
        // The first query takes the snapshot, and a sequence is read as it stands after that.
        snapshot.revision =
            snapshot.query("select last_value from semel.revisions", &[]).await?[0].get(0);
        pool.query("select semel.confirm_primary()", &[]).await.map_err(unavailable)?;
        Ok(snapshot)
    }

    async fn query(&self, statement: &str, parameters: &Parameters<'_>) -> Result<Vec<Row>, Error> {
        let statement = schema::qualify(statement, &self.schema);
        in_time(self.connection.lock().await.query(&statement, parameters)).await
    }
}

#[async_trait]
impl View for Snapshot {
    fn revision(&self) -> Revision {
        self.revision
    }

    async fn read(&self, read: Read) -> Result<Vec<Entry>, Error> {
        let (start, end, limit, keys_only) = match read {
            Read::Key(key) => (key.clone(), key_after(&key), 1, false),
            Read::Range { start, end, limit, keys_only } => (start, end, limit, keys_only),
        };
        let (start, end, limit) = (&start[..], &end[..], i64::try_from(limit).unwrap_or(i64::MAX));
        let query = "select key, case when $4 then '' else value end, revision, lease
                       from semel.entries where key >= $1 and key < $2 order by key limit $3";
        let parameters: &Parameters = &[
            (&start, Type::BYTEA),
            (&end, Type::BYTEA),
            (&limit, Type::INT8),
            (&keys_only, Type::BOOL),
        ];
        Ok(self.query(query, parameters).await?.iter().map(reads::entry).collect())
    }

    async fn seconds_left(&self, lease: LeaseId) -> Result<u64, Error> {
        let query = "select greatest(1, coalesce((ends - reading + 999) / 1000, seconds))
                       from semel.leases, semel.clock where id = $1";
        let rows = self.query(query, &[(&lease.0, Type::INT8)]).await?;
        Ok(rows.first().map_or(0, |row| row.get::<_, i64>(0).cast_unsigned()))
    }
}

pub async fn unleased(
    pool: &Pool,
    prefix: &[u8],
    after: &[u8],
    limit: usize,
) -> Result<Vec<Bytes>, Error> {
    let (start, end) =
        (key_after(after).to_vec().max(prefix.to_vec()), prefix_end(prefix).to_vec());
    let limit = i64::try_from(limit).unwrap_or(i64::MAX);
    let query = "select key from semel.unleased where key >= $1 and key < $2 order by key limit $3";
    let parameters: &Parameters =
        &[(&start, Type::BYTEA), (&end, Type::BYTEA), (&limit, Type::INT8)];
    let rows = pool.query(query, parameters).await.map_err(unavailable)?;
    Ok(rows.iter().map(|row| Bytes::copy_from_slice(row.get(0))).collect())
}

async fn in_time<T>(call: impl Future<Output = Result<T, Failure>>) -> Result<T, Error> {
    let answer = timeout(READ_TIMEOUT, call).await;
    answer.map_err(|_| Error::Unavailable("timed out".into()))?.map_err(unavailable)
}

fn unavailable(failure: Failure) -> Error {
    Error::Unavailable(failure.reason)
}
