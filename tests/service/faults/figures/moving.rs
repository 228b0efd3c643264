//! How fast a ledger is exported and imported, and in how much memory.

use std::fs;

use crate::{
    ledger::vocabulary::*,
    operations::fixtures::{Files, Run, operator},
};

const MAX_MEBIBYTES: u64 = 200;

/// `MOVED_RECORDS` sets the size of the ledger.
#[tokio::test]
#[ignore = "a measurement: make measure-faults"]
async fn export_and_import() {
    let records: u32 = std::env::var("MOVED_RECORDS").map_or(300_000, |it| it.parse().unwrap());
    let (mut filled, files) = (Cluster::start(Store::Embedded, 1, PLAIN).await, Files::new());
    let fill = format!("bench --operations {records} --duration 1h --batch 100 --clients 8");
    Run::of(operator(&filled, &fill)).await.text();
    filled.replicas.clear();
    let source = filled.store_flags(Launch::new("export")).arg(files.path("source"));
    measure(source, records).await;

    println!("\n{records} records with 500-byte responses, as records a second and peak memory");
    println!("| Store | Import | Export |");
    for store in [Store::Embedded, Store::Etcd, Store::Postgres] {
        let cluster = Cluster::on(store, PLAIN);
        let run = |command, file| cluster.store_flags(Launch::new(command)).arg(files.path(file));
        let import = measure(run("import", "source"), records).await;
        let export = measure(run("export", "again"), records).await;
        println!("| {store:?} | {import} | {export} |");
    }
}

async fn measure(launch: Launch, records: u32) -> String {
    let (began, mut process, mut mebibytes) = (Instant::now(), launch.spawn(), 0);
    while !process.has_exited() {
        let status = fs::read_to_string(format!("/proc/{}/status", process.pid())).unwrap();
        if let Some((_, peak)) = status.split_once("VmHWM:") {
            mebibytes = peak.split_whitespace().next().unwrap().parse::<u64>().unwrap() >> 10;
        }
        sleep(Duration::from_millis(20)).await;
    }
    let rate = f64::from(records) / began.elapsed().as_secs_f64();
    assert!(process.exit().await.success());
    assert!(mebibytes <= MAX_MEBIBYTES, "it took {mebibytes} MiB");
    format!("{rate:.0}, {mebibytes} MiB")
}
