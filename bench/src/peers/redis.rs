//! Keys in one Redis, which fsyncs every write.

use std::{process::Command, time::Duration};

use anyhow::{Result, ensure};
use redis::{AsyncConnectionConfig, Client, Script, aio::MultiplexedConnection, cmd};

use super::{HOLD_SECONDS, RETENTION_SECONDS};
use crate::{
    load::{self, Run, Sample},
    server::{Server, free_port},
};

const COMMIT: &str = "
    if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
    redis.call('SET', KEYS[1], ARGV[2], 'EX', ARGV[3])
    return 1";

pub async fn pairs(clients: usize, duration: Duration) -> Result<Run> {
    let port = free_port()?;
    let mut redis = Command::new("redis-server");
    redis.args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""]);
    redis.args(["--appendonly", "yes", "--appendfsync", "always"]);
    let mut server = Server::start(&mut redis, Server::folder()?)?;

    let client = Client::open(format!("redis://127.0.0.1:{port}"))?;
    let patient = AsyncConnectionConfig::new().set_response_timeout(None);
    let connect =
        async || Ok(client.get_multiplexed_async_connection_with_config(&patient).await?);
    let connection = server.ready(connect).await?;
    let client = |_| Pairs { connection: connection.clone(), commit: Script::new(COMMIT) };
    load::run((0..clients).map(client), duration).await
}

struct Pairs {
    connection: MultiplexedConnection,
    commit: Script,
}

impl load::Client for Pairs {
    async fn operate(&mut self) -> Result<()> {
        let sample = Sample::new();
        let (key, Sample { reservation, response, .. }) = (sample.name(), &sample);
        let mut reserve = cmd("SET");
        reserve.arg(&key).arg(reservation).arg("NX").arg("EX").arg(HOLD_SECONDS);
        let reserved: bool = reserve.query_async(&mut self.connection).await?;
        let mut commit = self.commit.key(&key);
        commit.arg(reservation).arg(response).arg(RETENTION_SECONDS);
        let committed: bool = commit.invoke_async(&mut self.connection).await?;
        ensure!(reserved && committed, "Redis refused a write");
        Ok(())
    }
}
