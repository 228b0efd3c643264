//! Semel with PostgreSQL as its store.

use std::time::Duration;

use anyhow::Result;
use tokio::time::interval;

use super::{BATCHES, ONE_CLIENT, PAIRS, on_new_etcd, on_new_postgres};
use crate::{
    Bench,
    load::RESPONSE_BYTES,
    peers::postgres::{self, Postgres},
    report::{Rounds, Table, rounded},
    semel::Semel,
};

const MIB: f64 = (1 << 20) as f64;
/// What the guide advises for a large ledger: buffers for its index, and rare checkpoints.
const FOR_MANY_RECORDS: [&str; 3] =
    ["shared_buffers=4GB", "max_wal_size=16GB", "checkpoint_timeout=15min"];

pub async fn speed(bench: &Bench) -> Result<Table> {
    const CALLS: &str = "Pairs a second, call by call";
    const BATCH: &str = "Pairs a second, Batch of 100";
    const TABLE: &str = "The plain table";
    const LATENCY: &str = "One client's median ms";
    const ON_ETCD: &str = "Semel on etcd, one client";
    const TABLE_LATENCY: &str = "The plain table, one client";
    let (mut rounds, duration) = (Rounds::default(), bench.duration());
    for _ in 0..bench.rounds {
        rounds.note(CALLS, on_new_postgres(bench, PAIRS).await?.per_second());
        rounds.note(TABLE, postgres::pairs(postgres::CONNECTIONS, duration).await?.per_second);
        rounds.note(BATCH, on_new_postgres(bench, BATCHES).await?.per_second());
        rounds.note(ON_ETCD, on_new_etcd(bench, 1, ONE_CLIENT).await?.latency_ms("p50"));
        rounds.note(LATENCY, on_new_postgres(bench, ONE_CLIENT).await?.latency_ms("p50"));
        rounds.note(TABLE_LATENCY, postgres::pairs(1, duration).await?.median_ms);
    }
    let pairs = [(CALLS, TABLE), (BATCH, TABLE), (LATENCY, ON_ETCD), (LATENCY, TABLE_LATENCY)];
    Ok(rounds.compare("Figure", &pairs))
}

/// The files are measured as the load leaves them, with no vacuum of the benchmark's own.
pub async fn bytes_per_record(bench: &Bench) -> Result<Table> {
    let records = bench.records.min(250_000);
    let mut table = Table::new(["JSON response, bytes", "PostgreSQL bytes a record"]);
    for response_bytes in [100, 600, 2000] {
        let postgres = Postgres::start(&[]).await?;
        Semel::on_postgres(bench, &postgres).await?.fill(records, response_bytes).await?;
        let bytes = postgres.ledger_bytes().await? / records as f64;
        table.row([&response_bytes.to_string(), &rounded(bytes)]);
    }
    Ok(table)
}

pub async fn many_records(bench: &Bench) -> Result<Table> {
    const MANY: &str = "Many live records";
    const FEW: &str = "Few live records";
    const MANY_BATCH: &str = "Many live records, Batch of 100";
    const FEW_BATCH: &str = "Few live records, Batch of 100";
    let few_records = bench.records.min(100_000);
    let filled = async || {
        let postgres = Postgres::start(&FOR_MANY_RECORDS).await?;
        let semel = Semel::on_postgres(bench, &postgres).await?;
        semel.fill(few_records, RESPONSE_BYTES).await?;
        anyhow::Ok((postgres, semel))
    };

    let (mut rounds, times) = (Rounds::default(), bench.records / few_records);
    let (postgres, many) = filled().await?;
    postgres.multiply_records(times).await?;
    let many_records = times * few_records;
    let bytes = postgres.ledger_bytes().await? / many_records as f64;
    for _ in 0..bench.rounds {
        let (_postgres, few) = filled().await?;
        for (few_name, many_name, flags) in [(FEW, MANY, PAIRS), (FEW_BATCH, MANY_BATCH, BATCHES)] {
            rounds.note(few_name, few.measure(bench, flags).await?.per_second());
            rounds.note(many_name, many.measure(bench, flags).await?.per_second());
        }
    }
    let table = rounds.compare("Pairs a second", &[(MANY, FEW), (MANY_BATCH, FEW_BATCH)]);
    Ok(table
        .with_note(MANY, many_records.to_string())
        .with_note(FEW, few_records.to_string())
        .with_note("Bytes a record", rounded(bytes))
        .with_note("The replica's peak MiB", rounded(many.replicas[0].peak_mib()?)))
}

/// Half the peak rate through Batch, of records that are kept for a minute.
pub async fn soak(bench: &Bench) -> Result<Table> {
    let peak = on_new_postgres(bench, BATCHES).await?.per_second();
    let postgres = Postgres::start(&FOR_MANY_RECORDS).await?;
    let semel = Semel::on_postgres(bench, &postgres).await?;
    let (rate, minutes) = ((peak / 2.).ceil(), bench.soak_minutes);
    let flags =
        format!("--namespace brief --clients 8 --batch 100 --rate {rate} --duration {minutes}m");

    let watch = async {
        let mut table = Table::new(["Minute", "Replica MiB", "Files MiB", "Rows to be purged"]);
        let mut each_minute = interval(Duration::from_secs(60));
        each_minute.tick().await;
        for minute in 1..=minutes {
            each_minute.tick().await;
            let (files, expired) = (postgres.ledger_bytes().await?, postgres.expired_rows().await?);
            let sizes = [semel.replicas[0].resident_mib()?, files / MIB].map(rounded);
            eprintln!("minute {minute}: {sizes:?}, {expired} rows to be purged");
            table.row([&minute.to_string(), &sizes[0], &sizes[1], &expired.to_string()]);
        }
        Ok(table)
    };
    let (summary, table) = tokio::try_join!(semel.load(&flags), watch)?;
    let table = table.with_note("Peak pairs a second", rounded(peak));
    Ok(table.with_note("Pairs a second", rounded(summary.per_second())))
}
