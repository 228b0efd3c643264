//! Semel's replicas and gateway, and load on them from `semel bench`.

use std::{collections::HashMap, fs, path::PathBuf, process::Command};

use anyhow::{Result, ensure};
use serde::Deserialize;

use crate::{
    Bench,
    load::{RESPONSE_BYTES, WARM_UP},
    peers::{
        etcd::{self, Etcd},
        postgres::Postgres,
    },
    server::{Server, free_port, get},
};

pub struct Semel {
    pub replicas: Vec<Server>,
    urls: Vec<String>,
    binary: PathBuf,
    policy: &'static str,
}

/// What `semel bench --json` prints.
#[derive(Deserialize)]
pub struct Summary {
    seconds: f64,
    operations: HashMap<String, Operations>,
    by_replica: Vec<f64>,
    failed: HashMap<String, u64>,
}

#[derive(Deserialize)]
struct Operations {
    latency_ms: HashMap<String, f64>,
}

impl Semel {
    pub async fn on_etcd(bench: &Bench, etcd: &Etcd, replicas: usize) -> Result<Self> {
        let (urls, quota) = (etcd.urls.join(","), etcd::QUOTA_BYTES);
        Self::start(bench, &format!("--etcd {urls} --etcd-quota-bytes {quota}"), replicas).await
    }

    pub async fn on_postgres(bench: &Bench, postgres: &Postgres) -> Result<Self> {
        Self::start(bench, &format!("--postgres {}", postgres.url()), 1).await
    }

    pub async fn embedded(bench: &Bench) -> Result<Self> {
        Self::start(bench, "--data-dir data", 1).await
    }

    async fn start(bench: &Bench, store: &str, replicas: usize) -> Result<Self> {
        let (binary, policy) = (bench.semel.canonicalize()?, bench.policy);
        let mut semel = Self { replicas: Vec::new(), urls: Vec::new(), binary, policy };
        for _ in 0..replicas {
            let (server, url) =
                semel.listen(&format!("serve --policy policy.toml {store}")).await?;
            semel.replicas.push(server);
            semel.urls.push(url);
        }
        Ok(semel)
    }

    pub async fn gateway(&self, upstream: &str, flags: &str) -> Result<(Server, String)> {
        let ledger = self.urls.join(",");
        let settings = format!("--namespace plain --scope header:Account {flags}");
        self.listen(&format!("gateway --upstream {upstream} --ledger {ledger} {settings}")).await
    }

    async fn listen(&self, words: &str) -> Result<(Server, String)> {
        let folder = Server::folder()?;
        fs::write(folder.path().join("policy.toml"), self.policy)?;
        let [address, ops] = [free_port()?, free_port()?].map(|port| format!("127.0.0.1:{port}"));
        let mut command = Command::new(&self.binary);
        command.args(words.split_whitespace()).args(["--listen", &address, "--ops-listen", &ops]);
        let mut server = Server::start(&mut command, folder)?;
        server.ready(async || get(&format!("http://{ops}/readyz")).await).await?;
        Ok((server, format!("http://{address}")))
    }

    /// A warm-up and a measured run, as the peers get.
    pub async fn measure(&self, bench: &Bench, flags: &str) -> Result<Summary> {
        let flags = format!("{flags} --response-bytes {RESPONSE_BYTES}");
        self.load(&format!("{flags} --duration {}s", WARM_UP.as_secs())).await?;
        self.load(&format!("{flags} --duration {}s", bench.seconds)).await
    }

    /// Commits this many new keys.
    pub async fn fill(&self, records: u64, response_bytes: usize) -> Result<()> {
        let amount = format!("--operations {records} --response-bytes {response_bytes}");
        let flags = format!("--namespace plain --batch 100 --clients 8 --duration 24h {amount}");
        self.load(&flags).await.map(drop)
    }

    pub async fn load(&self, flags: &str) -> Result<Summary> {
        let mut command = tokio::process::Command::new(&self.binary);
        command.args(["bench", "--json", "--ledger", &self.urls.join(",")]).args(flags.split(' '));
        let output = command.kill_on_drop(true).output().await?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let summary: Summary = serde_json::from_slice(&output.stdout)?;
        ensure!(summary.failed.is_empty(), "calls failed: {:?}", summary.failed);
        ensure!(!summary.operations.contains_key("refused"), "calls were refused");
        Ok(summary)
    }
}

impl Summary {
    pub fn count(&self) -> f64 {
        self.by_replica.iter().sum()
    }

    pub fn per_second(&self) -> f64 {
        self.count() / self.seconds
    }

    /// Of a Reserve and its Commit together.
    pub fn latency_ms(&self, percentile: &str) -> f64 {
        self.operations["new"].latency_ms[percentile]
    }

    /// What the slowest replica did, where 1 is an equal share.
    pub fn least_share(&self) -> f64 {
        let least = self.by_replica.iter().copied().fold(f64::MAX, f64::min);
        least * self.by_replica.len() as f64 / self.count()
    }
}
