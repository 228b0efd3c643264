//! What is measured. Contenders take turns in each round, each on new servers.

mod gateway;
mod growth;
mod hot;
mod latency;
mod on_postgres;
mod settling;
mod stream;
mod throughput;

use anyhow::Result;

use crate::{
    Bench,
    peers::{etcd::Etcd, postgres::Postgres},
    report::Table,
    semel::{Semel, Summary},
};

const CLIENTS: usize = 256;
const PAIRS: &str = "--namespace plain --clients 256";
const ONE_CLIENT: &str = "--namespace plain --clients 1";
const BATCHES: &str = "--namespace plain --clients 8 --batch 100";

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Part {
    /// Pairs a second, beside etcd, PostgreSQL and Redis
    Throughput,
    /// The same on three etcd members
    Members,
    /// One client's latency and round trips
    Single,
    /// Latency against load, with its chart
    Curve,
    /// One subject that three replicas compete for
    Hot,
    /// Work that settles its cost, beside work that does not
    Settling,
    /// The gateway beside its bare upstream
    Gateway,
    /// Calls on a stream, beside unary calls, the peers and the release: see --release
    Stream,
    /// What a record takes in etcd
    Bytes,
    /// A million live records
    Million,
    /// Ten minutes of steady load, with expiry and compaction
    Soak,
    /// Semel on PostgreSQL beside a plain table: pairs a second, and one client's latency
    PostgresSpeed,
    /// What a record takes in PostgreSQL
    PostgresBytes,
    /// Many live records in PostgreSQL: see --records
    PostgresRecords,
    /// Steady load on PostgreSQL, with expiry: see --soak-minutes
    PostgresSoak,
}

impl Part {
    pub async fn measure(self, bench: &Bench) -> Result<Table> {
        match self {
            Self::Throughput => throughput::beside_peers(bench).await,
            Self::Members => throughput::three_members(bench).await,
            Self::Single => latency::one_client(bench).await,
            Self::Curve => latency::against_load(bench).await,
            Self::Hot => hot::one_subject(bench).await,
            Self::Settling => settling::beside_fixed_costs(bench).await,
            Self::Gateway => gateway::beside_upstream(bench).await,
            Self::Stream => stream::beside_unary(bench).await,
            Self::Bytes => growth::bytes_per_record(bench).await,
            Self::Million => growth::million_records(bench).await,
            Self::Soak => growth::soak(bench).await,
            Self::PostgresSpeed => on_postgres::speed(bench).await,
            Self::PostgresBytes => on_postgres::bytes_per_record(bench).await,
            Self::PostgresRecords => on_postgres::many_records(bench).await,
            Self::PostgresSoak => on_postgres::soak(bench).await,
        }
    }
}

/// One run on new replicas over a new etcd member.
async fn on_new_etcd(bench: &Bench, replicas: usize, flags: &str) -> Result<Summary> {
    let etcd = Etcd::start(1).await?;
    Semel::on_etcd(bench, &etcd, replicas).await?.measure(bench, flags).await
}

/// One run on a new replica over a new server, with the default settings that the table gets.
async fn on_new_postgres(bench: &Bench, flags: &str) -> Result<Summary> {
    let postgres = Postgres::start(&[]).await?;
    Semel::on_postgres(bench, &postgres).await?.measure(bench, flags).await
}
