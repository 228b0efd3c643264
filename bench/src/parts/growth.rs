//! What happens as records pile up.

use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;

use super::PAIRS;
use crate::{
    Bench,
    load::RESPONSE_BYTES,
    peers::etcd::Etcd,
    report::{Rounds, Table, rounded},
    semel::Semel,
};

pub async fn bytes_per_record(bench: &Bench) -> Result<Table> {
    const RECORDS: u64 = 50_000;
    let mut table = Table::new(["JSON response, bytes", "etcd bytes a record", "Defragmented"]);
    for response_bytes in [100, 600, 2000] {
        let etcd = Etcd::start(1).await?;
        let semel = Semel::on_etcd(bench, &etcd, 1).await?;
        let amount = format!("--operations {RECORDS} --response-bytes {response_bytes}");
        semel.load(&format!("{PAIRS} --duration 1h {amount}")).await?;
        let sizes = [etcd.compacted_bytes().await?, etcd.defragmented_bytes().await?];
        let [compacted, defragmented] = sizes.map(|bytes| rounded(bytes / RECORDS as f64));
        table.row([&response_bytes.to_string(), &compacted, &defragmented]);
    }
    Ok(table)
}

pub async fn million_records(bench: &Bench) -> Result<Table> {
    const MANY: &str = "1,000,000 live records";
    const FEW: &str = "100,000";
    let filled = async |records| {
        let etcd = Etcd::start(1).await?;
        let semel = Semel::on_etcd(bench, &etcd, 1).await?;
        semel.fill(records, RESPONSE_BYTES).await?;
        anyhow::Ok((etcd, semel))
    };

    let mut rounds = Rounds::default();
    let (_etcd, many) = filled(1_000_000).await?;
    for _ in 0..bench.rounds {
        let (_etcd, few) = filled(100_000).await?;
        rounds.note(FEW, few.measure(bench, PAIRS).await?.per_second());
        rounds.note(MANY, many.measure(bench, PAIRS).await?.per_second());
    }
    let table = rounds.compare("Pairs a second", &[(MANY, FEW)]);
    Ok(table.with_note("The replica's peak MiB", rounded(many.replicas[0].peak_mib()?)))
}

pub async fn soak(bench: &Bench) -> Result<Table> {
    const MINUTES: u64 = 10;
    let etcd = Etcd::with_flags(1, &["--auto-compaction-retention", "1m"]).await?;
    let semel = Semel::on_etcd(bench, &etcd, 1).await?;
    let flags = format!("--namespace brief --clients 256 --rate 1000 --duration {MINUTES}m");

    let watch = async {
        let mut table = Table::new(["Minute", "Replica MiB", "etcd's file MiB"]);
        for minute in 1..=MINUTES {
            sleep(Duration::from_secs(60)).await;
            let sizes = [semel.replicas[0].resident_mib()?, etcd.file_mib().await?].map(rounded);
            eprintln!("minute {minute}: {sizes:?}");
            table.row([&minute.to_string(), &sizes[0], &sizes[1]]);
        }
        Ok(table)
    };
    let (summary, table) = tokio::try_join!(semel.load(&flags), watch)?;
    Ok(table.with_note("Pairs a second", rounded(summary.per_second())))
}
