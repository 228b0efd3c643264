//! An etcd cluster, and its direct use.

use std::{process::Command, time::Duration};

use anyhow::{Context, Result, ensure};
use etcd_client::{
    Client, CompactionOptions, Compare, CompareOp::Equal, PutOptions, Txn, TxnOp, TxnOpResponse,
};

use super::{HOLD_SECONDS, RETENTION_SECONDS};
use crate::{
    load::{self, Run, Sample},
    server::{Server, free_port, get},
};

pub const QUOTA_BYTES: u64 = 8 << 30;
const MIB: f64 = (1 << 20) as f64;

pub struct Etcd {
    pub urls: Vec<String>,
    client: Client,
    _members: Vec<Server>,
}

impl Etcd {
    pub async fn start(members: usize) -> Result<Self> {
        Self::with_flags(members, &[]).await
    }

    pub async fn with_flags(members: usize, flags: &[&str]) -> Result<Self> {
        let new_url = |_| Ok(format!("http://127.0.0.1:{}", free_port()?));
        let urls: Vec<_> = (0..members).map(new_url).collect::<Result<_>>()?;
        let peers: Vec<_> = (0..members).map(new_url).collect::<Result<_>>()?;
        let cluster: Vec<_> = (0..members).map(|name| format!("{name}={}", peers[name])).collect();

        let mut servers = Vec::new();
        for (name, (url, peer)) in urls.iter().zip(&peers).enumerate() {
            let mut etcd = Command::new("etcd");
            etcd.args(["--name", &name.to_string(), "--initial-cluster", &cluster.join(",")])
                .args(["--listen-client-urls", url, "--advertise-client-urls", url])
                .args(["--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer])
                .args(["--quota-backend-bytes", &QUOTA_BYTES.to_string()])
                .args(["--snapshot-count", "5000"])
                .args(flags);
            servers.push(Server::start(&mut etcd, Server::folder()?)?);
        }
        for (server, url) in servers.iter_mut().zip(&urls) {
            server.ready(async || get(&format!("{url}/health")).await).await?;
        }
        Ok(Self { client: Client::connect(&urls, None).await?, urls, _members: servers })
    }

    /// How many gRPC calls the first member has answered.
    pub async fn calls(&self) -> Result<f64> {
        let metrics = get(&format!("{}/metrics", self.urls[0])).await?;
        let counts = metrics.lines().filter(|line| line.starts_with("grpc_server_handled_total"));
        counts.map(|line| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<f64>()?)).sum()
    }

    pub async fn file_mib(&self) -> Result<f64> {
        Ok(self.client.clone().status().await?.db_size() as f64 / MIB)
    }

    /// The bytes in use once all history is dropped.
    pub async fn compacted_bytes(&self) -> Result<f64> {
        let mut client = self.client.clone();
        let revision = client.status().await?.header().context("no header")?.revision();
        client.compact(revision, Some(CompactionOptions::new().with_physical())).await?;
        self.used_bytes().await
    }

    /// The bytes in use once the gaps that compaction leaves in pages are closed.
    pub async fn defragmented_bytes(&self) -> Result<f64> {
        self.client.clone().defragment().await?;
        self.used_bytes().await
    }

    async fn used_bytes(&self) -> Result<f64> {
        let mut client = self.client.clone();
        // The figure follows etcd's commits to its file, and freed pages count a commit later.
        for _ in 0..2 {
            client.put("flush", "", None).await?;
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        Ok(client.status().await?.raft_used_db_size() as f64)
    }

    pub async fn pairs(&self, clients: usize, duration: Duration) -> Result<Run> {
        load::run((0..clients).map(|_| Pairs(self.client.clone())), duration).await
    }

    pub async fn count_up(&self, clients: usize, duration: Duration) -> Result<Run> {
        let client = |_| CountUp { client: self.client.clone(), count: 0, revision: 0 };
        load::run((0..clients).map(client), duration).await
    }
}

/// A lease and a Txn for each Reserve and each Commit.
struct Pairs(Client);

impl Pairs {
    async fn swap(&mut self, key: &str, from: i64, value: Vec<u8>, seconds: u32) -> Result<i64> {
        let lease = self.0.lease_grant(seconds.into(), None).await?.id();
        let txn = Txn::new()
            .when([Compare::mod_revision(key, Equal, from)])
            .and_then([TxnOp::put(key, value, Some(PutOptions::new().with_lease(lease)))])
            .or_else([TxnOp::get(key, None)]);
        let answer = self.0.txn(txn).await?;
        ensure!(answer.succeeded(), "etcd refused a write");
        Ok(answer.header().context("no header")?.revision())
    }
}

impl load::Client for Pairs {
    async fn operate(&mut self) -> Result<()> {
        let sample = Sample::new();
        let key = sample.name();
        let reserved = self.swap(&key, 0, sample.reservation, HOLD_SECONDS).await?;
        self.swap(&key, reserved, sample.response, RETENTION_SECONDS).await.map(drop)
    }
}

/// A compare-and-swap on one counter for each request. One that loses brings the new count back.
struct CountUp {
    client: Client,
    count: u64,
    revision: i64,
}

impl load::Client for CountUp {
    async fn operate(&mut self) -> Result<()> {
        const KEY: &str = "counter";
        loop {
            let txn = Txn::new()
                .when([Compare::mod_revision(KEY, Equal, self.revision)])
                .and_then([TxnOp::put(KEY, (self.count + 1).to_string(), None)])
                .or_else([TxnOp::get(KEY, None)]);
            let answer = self.client.txn(txn).await?;
            let Some(TxnOpResponse::Get(found)) = answer.op_responses().pop() else {
                self.count += 1;
                self.revision = answer.header().context("no header")?.revision();
                return Ok(());
            };
            let counter = found.kvs().first().context("the counter is gone")?;
            (self.count, self.revision) = (counter.value_str()?.parse()?, counter.mod_revision());
        }
    }
}
