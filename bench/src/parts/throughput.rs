//! Reserve and Commit pairs a second.

use anyhow::Result;

use super::{BATCHES, CLIENTS, PAIRS, on_new_etcd};
use crate::{
    Bench,
    peers::{etcd::Etcd, postgres, redis},
    report::{Rounds, Table},
    semel::Semel,
};

const SEMEL: &str = "Semel";
const BATCH: &str = "Semel, Batch of 100";
const LIMITED: &str = "Semel, two limits";
const EMBEDDED: &str = "Semel, embedded store";
const ETCD: &str = "etcd directly";
const POSTGRES: &str = "PostgreSQL";
const REDIS: &str = "Redis";

pub async fn beside_peers(bench: &Bench) -> Result<Table> {
    let (mut rounds, duration) = (Rounds::default(), bench.duration());
    let limited = format!("--namespace limited --clients {CLIENTS}");
    for _ in 0..bench.rounds {
        for (name, flags) in [(BATCH, BATCHES), (LIMITED, &limited), (SEMEL, PAIRS)] {
            rounds.note(name, on_new_etcd(bench, 1, flags).await?.per_second());
        }
        rounds.note(POSTGRES, postgres::pairs(postgres::CONNECTIONS, duration).await?.per_second);
        rounds.note(ETCD, Etcd::start(1).await?.pairs(CLIENTS, duration).await?.per_second);
        rounds.note(REDIS, redis::pairs(CLIENTS, duration).await?.per_second);
        let embedded = Semel::embedded(bench).await?;
        rounds.note(EMBEDDED, embedded.measure(bench, PAIRS).await?.per_second());
    }
    let pairs = [
        (SEMEL, ETCD),
        (SEMEL, POSTGRES),
        (SEMEL, REDIS),
        (BATCH, POSTGRES),
        (BATCH, REDIS),
        (LIMITED, SEMEL),
        (EMBEDDED, SEMEL),
    ];
    Ok(rounds.compare("Pairs a second", &pairs))
}

pub async fn three_members(bench: &Bench) -> Result<Table> {
    const THREE: &str = "Semel, three members";
    const BATCH_THREE: &str = "Semel, Batch of 100, three members";
    const ETCD_THREE: &str = "etcd directly, three members";
    let mut rounds = Rounds::default();
    for _ in 0..bench.rounds {
        rounds.note(SEMEL, on_new_etcd(bench, 1, PAIRS).await?.per_second());
        for (name, flags) in [(THREE, PAIRS), (BATCH_THREE, BATCHES)] {
            let etcd = Etcd::start(3).await?;
            let semel = Semel::on_etcd(bench, &etcd, 1).await?;
            rounds.note(name, semel.measure(bench, flags).await?.per_second());
        }
        let direct = Etcd::start(3).await?.pairs(CLIENTS, bench.duration()).await?;
        rounds.note(ETCD_THREE, direct.per_second);
    }
    let pairs = [(THREE, SEMEL), (THREE, ETCD_THREE), (BATCH_THREE, ETCD_THREE)];
    Ok(rounds.compare("Pairs a second", &pairs))
}
