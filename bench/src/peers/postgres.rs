//! A table of keys in PostgreSQL, with its default settings.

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

const CONNECTIONS: usize = 64;
/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

const SCHEMA: &str = "
    CREATE TABLE keys (
        scope text, key text, reservation bytea NOT NULL, response bytea,
        expires timestamptz NOT NULL, PRIMARY KEY (scope, key));
    CREATE INDEX ON keys (expires)";

pub async fn pairs(duration: Duration) -> Result<Run> {
    let port = free_port()?;
    let mut server = start(port)?;
    server.ready(async || connect(port).await).await?.batch_execute(SCHEMA).await?;

    let reserve = format!(
        "INSERT INTO keys VALUES ($1, $2, $3, NULL, now() + interval '{HOLD_SECONDS} s')
         ON CONFLICT DO NOTHING"
    );
    let commit = format!(
        "UPDATE keys SET response = $4, expires = now() + interval '{RETENTION_SECONDS} s'
         WHERE scope = $1 AND key = $2 AND reservation = $3"
    );
    let mut clients = Vec::new();
    for _ in 0..CONNECTIONS {
        let client = connect(port).await?;
        let (reserve, commit) = (client.prepare(&reserve).await?, client.prepare(&commit).await?);
        clients.push(Pairs { client, reserve, commit });
    }
    load::run(clients, duration).await
}

fn start(port: u16) -> Result<Server> {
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
