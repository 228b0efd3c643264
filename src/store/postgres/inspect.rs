//! The facts that `semel doctor` judges. Gathering them changes nothing in the database.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;
use tokio_postgres::types::Type;

use super::connection::{Connection, Failure};
use super::schema;
use super::settings::{Host, PostgresSettings};

const PATIENCE: Duration = Duration::from_secs(5);

pub const USED_BYTES: &str = "select coalesce(sum(bytes), 0)::bigint from semel.sizes";

/// Everything that receives the server's log. A logical subscriber or an archiver is no standby,
/// because it cannot be promoted. Only members of `pg_monitor` see `sync_state`.
pub const RECEIVERS: &str = "
    select application_name, sync_state,
           application_name not in ('pg_basebackup', 'pg_receivewal')
             and not exists (select from pg_replication_slots s
                              where s.active_pid = r.pid and s.slot_type = 'logical') as is_standby
      from pg_stat_replication r";

/// Picks the receivers that can confirm a commit in place of a standby.
pub const IS_FALSE_STANDBY: &str = "not is_standby and sync_state <> 'async'";

const SERVER: &str = "
    select current_setting('server_version_num')::int / 10000 as version,
           pg_is_in_recovery() as is_standby,
           current_setting('transaction_read_only')::boolean as is_read_only,
           current_setting('fsync')::boolean as fsync,
           current_setting('full_page_writes')::boolean as full_page_writes,
           current_setting('autovacuum')::boolean and current_setting('track_counts')::boolean
             as autovacuum,
           current_setting('synchronous_standby_names') as synchronous_standby_names,
           coalesce((select has_schema_privilege(oid, 'create') from pg_namespace
                      where nspname = $1),
                    has_database_privilege(current_database(), 'create')) as may_create";

const LEDGER: &str = "
    select sum(pg_total_relation_size(oid))::bigint as file_bytes,
           bool_or(relpersistence <> 'p') as has_unlogged_tables
      from pg_class
     where oid = any(array['semel.leased', 'semel.unleased', 'semel.leases']::regclass[])";

pub struct HostReport {
    pub host: String,
    pub status: Result<ServerStatus, String>,
}

pub struct ServerStatus {
    /// The major version.
    pub version: i32,
    pub is_standby: bool,
    pub is_read_only: bool,
    pub fsync: bool,
    pub full_page_writes: bool,
    pub autovacuum: bool,
    pub synchronous_standby_names: String,
    /// The `sync_state` of each connected standby, if this user may see it.
    pub standbys: Vec<Option<String>>,
    /// The names of the receivers that can confirm a commit, and cannot be promoted.
    pub false_standbys: Vec<String>,
    pub ledger: LedgerStatus,
}

pub enum LedgerStatus {
    Absent { may_create: bool },
    Newer { format: i32 },
    Present { format: i32, used_bytes: u64, file_bytes: u64, has_unlogged_tables: bool },
}

impl ServerStatus {
    /// Whether a store can connect to this server without making or migrating the schema.
    pub fn serves_this_format(&self) -> bool {
        !self.is_standby
            && matches!(self.ledger, LedgerStatus::Present { format: schema::FORMAT, .. })
    }
}

impl PostgresSettings {
    /// Asks every host.
    pub async fn inspect(&self) -> Vec<HostReport> {
        let report = async |host: &Host| {
            let status = match timeout(PATIENCE, self.status(host)).await {
                Ok(status) => status.map_err(|failure| failure.reason),
                Err(_) => Err("timed out".into()),
            };
            HostReport { host: host.to_string(), status }
        };
        join_all(self.hosts.iter().map(report)).await
    }

    async fn status(&self, host: &Host) -> Result<ServerStatus, Failure> {
        let mut connection = Connection::open(self, host).await?;
        let server = connection.query(SERVER, &[(&self.schema, Type::TEXT)]).await?.remove(0);
        let standbys = format!("select sync_state from ({RECEIVERS}) r where is_standby");
        let standbys = connection.query(&standbys, &[]).await?;
        let false_standbys =
            format!("select application_name from ({RECEIVERS}) r where {IS_FALSE_STANDBY}");
        let false_standbys = connection.query(&false_standbys, &[]).await?;
        let ledger = match schema::format(&mut connection, &self.schema).await? {
            0 => LedgerStatus::Absent { may_create: server.get("may_create") },
            format if format > schema::FORMAT => LedgerStatus::Newer { format },
            format => {
                let [used, tables] =
                    [USED_BYTES, LEDGER].map(|query| schema::qualify(query, &self.schema));
                let used: i64 = connection.query(&used, &[]).await?[0].get(0);
                let tables = connection.query(&tables, &[]).await?.remove(0);
                LedgerStatus::Present {
                    format,
                    used_bytes: used.try_into().unwrap_or(0),
                    file_bytes: tables.get::<_, i64>("file_bytes").cast_unsigned(),
                    has_unlogged_tables: tables.get("has_unlogged_tables"),
                }
            }
        };
        Ok(ServerStatus {
            version: server.get("version"),
            is_standby: server.get("is_standby"),
            is_read_only: server.get("is_read_only"),
            fsync: server.get("fsync"),
            full_page_writes: server.get("full_page_writes"),
            autovacuum: server.get("autovacuum"),
            synchronous_standby_names: server.get("synchronous_standby_names"),
            standbys: standbys.iter().map(|standby| standby.get(0)).collect(),
            false_standbys: false_standbys.iter().map(|receiver| receiver.get(0)).collect(),
            ledger,
        })
    }
}
