//! Single calls on one stream, beside unary calls and the peers.

use anyhow::Result;

use super::{CLIENTS, ONE_CLIENT, PAIRS, gateway, on_new_postgres};
use crate::{
    Bench,
    peers::{etcd::Etcd, postgres, redis},
    report::{Rounds, Table},
    semel::{Semel, Summary},
};

const ON_ETCD: &str = "Pairs a second on a stream, on etcd";
const ON_POSTGRES: &str = "Pairs a second on a stream, on PostgreSQL";
const UNARY: &str = "Unary calls, on etcd";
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

type Figure = fn(&Summary) -> f64;

pub async fn beside_unary(bench: &Bench) -> Result<Table> {
    let (mut rounds, duration) = (Rounds::default(), bench.duration());
    let hot = format!("--namespace hot --scopes 1 --admits 1 --clients {CLIENTS}");
    let paced = format!("{PAIRS} --rate 3000");
    let upstream = gateway::serve_upstream().await?;
    for round in 0..bench.rounds {
        let figures: [(_, &str, Figure); _] = [
            ([UNARY_ALONE, ALONE], ONE_CLIENT, |run| run.latency_ms("p50")),
            ([UNARY_TAIL, TAIL], &paced, |run| run.latency_ms("p99")),
            ([UNARY_ADMITS, ADMITS], &hot, Summary::per_second),
            ([UNARY, ON_ETCD], PAIRS, Summary::per_second),
        ];
        for (names, flags, figure) in figures {
            // The disk's speed drifts, so the two ways run one after the other on the same servers.
            let etcd = Etcd::start(1).await?;
            let semel = Semel::on_etcd(bench, &etcd, 1).await?;
            let mut ways = [(names[0], ""), (names[1], " --stream")];
            ways.rotate_left(round as usize % 2);
            for (name, way) in ways {
                rounds.note(name, figure(&semel.measure(bench, &format!("{flags}{way}")).await?));
            }
        }
        let streamed = format!("{PAIRS} --stream");
        rounds.note(ON_POSTGRES, on_new_postgres(bench, &streamed).await?.per_second());
        rounds.note(TABLE, postgres::pairs(postgres::CONNECTIONS, duration).await?.per_second);
        rounds.note(REDIS, redis::pairs(CLIENTS, duration).await?.per_second);

        rounds.note(GATEWAY, through_gateway(bench, &upstream, "").await?);
        rounds.note(UNARY_GATEWAY, through_gateway(bench, &upstream, "--no-ledger-stream").await?);
        if let Some(semel) = bench.release.clone() {
            // The release lacks some settings of the usual policy.
            let release = Bench { semel, policy: "[namespace.plain]", ..bench.clone() };
            rounds.note(RELEASE, through_gateway(&release, &upstream, "").await?);
        }
    }
    let mut pairs = vec![
        (ON_ETCD, UNARY),
        (ON_ETCD, TABLE),
        (ON_POSTGRES, TABLE),
        (ON_POSTGRES, REDIS),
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
