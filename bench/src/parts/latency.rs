//! How long a Reserve and its Commit take together.

use anyhow::Result;

use super::{PAIRS, on_new_etcd};
use crate::{
    Bench, chart,
    peers::etcd::Etcd,
    report::{Rounds, Table, median, rounded},
    semel::{Semel, Summary},
};

/// Shares of the rate that closed-loop clients reach.
const LOADS: [f64; 6] = [0.05, 0.2, 0.35, 0.5, 0.65, 0.8];

pub async fn one_client(bench: &Bench) -> Result<Table> {
    const SEMEL: &str = "Semel, one client";
    const ETCD: &str = "etcd directly";
    const TRIPS: &str = "Calls to etcd for each call to Semel, with leases and probes";
    let mut rounds = Rounds::default();
    for _ in 0..bench.rounds {
        rounds.note(ETCD, Etcd::start(1).await?.pairs(1, bench.duration()).await?.median_ms);
        let etcd = Etcd::start(1).await?;
        let semel = Semel::on_etcd(bench, &etcd, 1).await?;
        let flags = "--namespace plain --clients 1";
        rounds.note(SEMEL, semel.measure(bench, flags).await?.latency_ms("p50"));
        let before = etcd.calls().await?;
        let pairs = semel.load(&format!("{flags} --operations 2000")).await?.count();
        rounds.note(TRIPS, (etcd.calls().await? - before) / (2. * pairs));
    }
    Ok(rounds.compare("Median ms", &[(SEMEL, ETCD)]).with_note(TRIPS, rounds.median(TRIPS)))
}

pub async fn against_load(bench: &Bench) -> Result<Table> {
    let most = on_new_etcd(bench, 1, PAIRS).await?.per_second();
    let rates = LOADS.map(|share| (most * share / 100.).ceil() * 100.);
    let mut runs = rates.map(|_| Vec::new());
    for _ in 0..bench.rounds {
        for (rate, runs) in rates.iter().zip(&mut runs) {
            let flags = format!("--namespace plain --clients 1024 --rate {rate}");
            runs.push(on_new_etcd(bench, 1, &flags).await?);
        }
    }

    let lines = ["p50", "p99"].map(|percentile| {
        let latency = |runs: &Vec<Summary>| {
            median(runs.iter().map(|run| run.latency_ms(percentile)).collect())
        };
        (percentile, runs.iter().map(latency).collect::<Vec<_>>())
    });
    chart::draw(&bench.out.join("latency.svg"), &rates, &lines)?;
    let mut table = Table::new(["Pairs a second", "p50 ms", "p99 ms"]);
    for ((rate, p50), p99) in rates.iter().zip(&lines[0].1).zip(&lines[1].1) {
        table.row([&rounded(*rate), &rounded(*p50), &rounded(*p99)]);
    }
    Ok(table)
}
