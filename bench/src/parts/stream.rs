//! Single calls on one stream, beside unary calls and the peers.

use anyhow::Result;

use super::{BATCHES, CLIENTS, ONE_CLIENT, PAIRS, gateway, on_new_etcd, on_new_postgres};
use crate::{
    Bench,
    peers::{etcd::Etcd, postgres, redis},
    report::{Rounds, Table},
    semel::Semel,
};

const ON_ETCD: &str = "Pairs a second on a stream, on etcd";
const ON_POSTGRES: &str = "Pairs a second on a stream, on PostgreSQL";
const UNARY: &str = "Unary calls, on etcd";
const BATCH: &str = "Pairs a second in Batches of 100, on PostgreSQL";
const TABLE: &str = "The plain table";
const REDIS: &str = "Redis";
const ADMITS: &str = "Admits a second on a stream, of one subject";
const UNARY_ADMITS: &str = "Unary Admits";
const TAIL: &str = "p99 ms on a stream, at 3,000 pairs a second";
const UNARY_TAIL: &str = "Unary calls at that rate";
const ALONE: &str = "One client's median ms on a stream";
const UNARY_ALONE: &str = "One client's unary calls";
const GATEWAY: &str = "Requests a second through the gateway";
const UNARY_GATEWAY: &str = "The gateway with --no-ledger-stream";
const RELEASE: &str = "The release's gateway and replica";

pub async fn beside_unary(bench: &Bench) -> Result<Table> {
    let (mut rounds, duration) = (Rounds::default(), bench.duration());
    let hot = format!("--namespace hot --scopes 1 --admits 1 --clients {CLIENTS}");
    let paced = format!("{PAIRS} --rate 3000");
    let upstream = gateway::serve_upstream().await?;
    for _ in 0..bench.rounds {
        for (way, [pairs, admits, tail, alone]) in [
            (" --stream", [ON_ETCD, ADMITS, TAIL, ALONE]),
            ("", [UNARY, UNARY_ADMITS, UNARY_TAIL, UNARY_ALONE]),
        ] {
            let run = async |flags: &str| on_new_etcd(bench, 1, &format!("{flags}{way}")).await;
            rounds.note(pairs, run(PAIRS).await?.per_second());
            rounds.note(admits, run(&hot).await?.per_second());
            rounds.note(tail, run(&paced).await?.latency_ms("p99"));
            rounds.note(alone, run(ONE_CLIENT).await?.latency_ms("p50"));
        }
        let streamed = format!("{PAIRS} --stream");
        rounds.note(ON_POSTGRES, on_new_postgres(bench, &streamed).await?.per_second());
        rounds.note(TABLE, postgres::pairs(postgres::CONNECTIONS, duration).await?.per_second);
        rounds.note(BATCH, on_new_postgres(bench, BATCHES).await?.per_second());
        rounds.note(REDIS, redis::pairs(CLIENTS, duration).await?.per_second);

        rounds.note(GATEWAY, through_gateway(bench, &upstream, "").await?);
        rounds.note(UNARY_GATEWAY, through_gateway(bench, &upstream, "--no-ledger-stream").await?);
        if let Some(semel) = bench.release.clone() {
            let release = Bench { semel, ..bench.clone() };
            rounds.note(RELEASE, through_gateway(&release, &upstream, "").await?);
        }
    }
    let mut pairs = vec![
        (ON_ETCD, UNARY),
        (ON_ETCD, TABLE),
        (ON_POSTGRES, TABLE),
        (ON_POSTGRES, REDIS),
        (BATCH, TABLE),
        (ADMITS, UNARY_ADMITS),
        (TAIL, UNARY_TAIL),
        (ALONE, UNARY_ALONE),
        (GATEWAY, UNARY_GATEWAY),
    ];
    pairs.extend(bench.release.as_ref().map(|_| (GATEWAY, RELEASE)));
    Ok(rounds.compare("Figure", &pairs))
}

/// Requests a second, with a new gateway, replica and etcd member.
async fn through_gateway(bench: &Bench, upstream: &str, flags: &str) -> Result<f64> {
    let etcd = Etcd::start(1).await?;
    let semel = Semel::on_etcd(bench, &etcd, 1).await?;
    let (_gateway, url) = semel.gateway(upstream, flags).await?;
    Ok(gateway::pay(&url, CLIENTS, bench).await?.per_second)
}
