//! A PostgreSQL server, and a plain table of keys in it.

use std::{
    os::unix::{
        fs::{MetadataExt, chown},
        process::CommandExt,
    },
    path::Path,
    process::Command,
    time::Duration,
};

use anyhow::{Result, ensure};
use tokio_postgres::{Client, NoTls, Statement};

use super::{HOLD_SECONDS, RETENTION_SECONDS};
use crate::{
    load::{self, Run, Sample},
    server::{Server, free_port},
};

pub const CONNECTIONS: usize = 64;
/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

const SCHEMA: &str = "
    CREATE TABLE keys (
        scope text, key text, reservation bytea NOT NULL, response bytea,
        expires timestamptz NOT NULL, PRIMARY KEY (scope, key));
    CREATE INDEX ON keys (expires)";

pub struct Postgres {
    port: u16,
    client: Client,
    _server: Server,
}

impl Postgres {
    /// Starts a server with these `name=value` settings, and the defaults for the rest.
    pub async fn start(settings: &[&str]) -> Result<Self> {
        let port = free_port()?;
        let mut server = start(port, settings)?;
        Ok(Self {
            port,
            client: server.ready(async || connect(port).await).await?,
            _server: server,
        })
    }

    pub fn url(&self) -> String {
        format!("postgres://bench@127.0.0.1:{}/postgres", self.port)
    }

    /// The size of the files of Semel's tables, with their indexes and free pages.
    pub async fn ledger_bytes(&self) -> Result<f64> {
        self.figure(
            "SELECT sum(pg_total_relation_size(oid))::float8 FROM pg_class
             WHERE relnamespace = 'semel'::regnamespace AND relkind = 'r'",
        )
        .await
    }

    /// How many rows have expired and are not yet purged.
    pub async fn expired_rows(&self) -> Result<f64> {
        self.figure(
            "SELECT count(*)::float8 FROM semel.leased
             WHERE lease = ANY(ARRAY(TABLE semel.ended_leases))",
        )
        .await
    }

    /// Makes a ledger of this many times its records, far faster than calls could. Each copy of a
    /// record has a new random key, and each copy of the ledger has leases of its own.
    pub async fn multiply_records(&self, times: u64) -> Result<()> {
        const RECORD_KEYS: &str = "key >= 'r' AND key < 's'";
        let originals = format!(
            "CREATE TEMPORARY TABLE records AS SELECT * FROM semel.leased WHERE {RECORD_KEYS};
             CREATE TEMPORARY TABLE leases AS
                 SELECT * FROM semel.leases WHERE id IN (SELECT lease FROM records)"
        );
        self.client.batch_execute(&originals).await?;
        for copy in 1..times {
            // The 16 bytes from the 26th on are the hash of the idempotency key.
            let copy = format!(
                "INSERT INTO semel.leases SELECT id # {copy}, seconds, ends FROM leases;
                 INSERT INTO semel.leased
                 SELECT revision, lease # {copy}, growth,
                     overlay(key PLACING uuid_send(gen_random_uuid()) FROM 26), value
                 FROM records"
            );
            self.client.batch_execute(&copy).await?;
        }
        // A ledger that had grown at the pace of its calls would have been vacuumed meanwhile.
        self.client.batch_execute("VACUUM ANALYZE semel.leased").await?;
        Ok(self.client.batch_execute("CHECKPOINT").await?)
    }

    async fn figure(&self, query: &str) -> Result<f64> {
        Ok(self.client.query_one(query, &[]).await?.get(0))
    }
}

/// Pairs on a plain table, in a new server with the default settings.
pub async fn pairs(connections: usize, duration: Duration) -> Result<Run> {
    let postgres = Postgres::start(&[]).await?;
    postgres.client.batch_execute(SCHEMA).await?;

    let reserve = format!(
        "INSERT INTO keys VALUES ($1, $2, $3, NULL, now() + interval '{HOLD_SECONDS} s')
         ON CONFLICT DO NOTHING"
    );
    let commit = format!(
        "UPDATE keys SET response = $4, expires = now() + interval '{RETENTION_SECONDS} s'
         WHERE scope = $1 AND key = $2 AND reservation = $3"
    );
    let mut clients = Vec::new();
    for _ in 0..connections {
        let client = connect(postgres.port).await?;
        let (reserve, commit) = (client.prepare(&reserve).await?, client.prepare(&commit).await?);
        clients.push(Pairs { client, reserve, commit });
    }
    load::run(clients, duration).await
}

fn start(port: u16, settings: &[&str]) -> Result<Server> {
    let folder = Server::folder()?;
    let user = Some(folder.path().metadata()?.uid()).filter(|user| *user != 0).unwrap_or(NOBODY);
    chown(&folder, Some(user), None)?;
    let programs = String::from_utf8(Command::new("pg_config").arg("--bindir").output()?.stdout)?;
    let program = |name: &str| {
        let mut command = Command::new(Path::new(programs.trim()).join(name));
        command.uid(user).current_dir(&folder).args(["-D", "data"]);
        command
    };

    let made = program("initdb").args(["--username=bench", "--no-locale"]).output()?;
    ensure!(made.status.success(), "initdb: {}", String::from_utf8_lossy(&made.stderr));
    let mut postgres = program("postgres");
    postgres.args(settings.iter().flat_map(|setting| ["-c", setting]));
    Server::start(postgres.args(["-h", "127.0.0.1", "-p", &port.to_string(), "-k", ""]), folder)
}

async fn connect(port: u16) -> Result<Client> {
    let settings = format!("host=127.0.0.1 port={port} user=bench dbname=postgres");
    let (client, connection) = tokio_postgres::connect(&settings, NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

struct Pairs {
    client: Client,
    reserve: Statement,
    commit: Statement,
}

impl load::Client for Pairs {
    async fn operate(&mut self) -> Result<()> {
        let Sample { scope, key, reservation, response } = &Sample::new();
        let reserved = self.client.execute(&self.reserve, &[scope, key, reservation]).await?;
        let committed =
            self.client.execute(&self.commit, &[scope, key, reservation, response]).await?;
        ensure!((reserved, committed) == (1, 1), "PostgreSQL refused a write");
        Ok(())
    }
}
