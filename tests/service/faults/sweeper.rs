//! What leases alone would keep for ever. The sweeper ticks once a minute, so it takes two.

use etcd_client::{CompactionOptions, DeleteOptions};

use super::{interposer::RECORDS, operator};
use crate::{ledger::vocabulary::*, operations::fixtures::metric};

const SWEEPING: Duration = Duration::from_mins(10);

/// Waits for a scan that finds so many.
pub async fn counts_abandoned(semel: &Replica, records: u32) {
    let count = async || metric(semel, "semel_records_abandoned", &[]).await;
    eventually("the abandoned are counted", async || count().await == Some(records.into())).await;
}

/// Version 0.1.0 writes a record and nothing else, and puts no checksum in it.
#[tokio::test]
async fn a_record_that_the_first_release_writes_meanwhile_is_found() {
    let semel = Cluster::start(Store::Etcd, 1, PLAIN).await;
    semel.abandon(&request("k")).await;
    counts_abandoned(&semel, 1).await;
    let mut etcd = operator(semel.etcd()).await;
    let all = DeleteOptions::new().with_prefix().with_prev_key();
    let record = etcd.delete(RECORDS, Some(all)).await.unwrap().take_prev_kvs().remove(0);
    counts_abandoned(&semel, 0).await;

    let unchecked = [&record.value()[..1], &record.value()[7..]].concat();
    etcd.put(record.key(), unchecked, None).await.unwrap();
    counts_abandoned(&semel, 1).await;
}

#[tokio::test]
async fn records_are_found_after_the_history_that_told_of_them_is_compacted() {
    let semel = Cluster::start(Store::Etcd, 2, PLAIN).await;
    semel.abandon(&request("before")).await;
    counts_abandoned(semel.replica(1), 1).await;

    semel.replica(1).process.signal(rustix::process::Signal::STOP);
    semel.etcd().restart(0);
    semel.abandon(&request("missed")).await;
    let mut etcd = operator(semel.etcd()).await;
    let latest = etcd.put("other", "", None).await.unwrap().header().unwrap().revision();
    etcd.compact(latest, Some(CompactionOptions::new().with_physical())).await.unwrap();
    semel.replica(1).process.signal(rustix::process::Signal::CONT);
    counts_abandoned(semel.replica(1), 2).await;
}

async fn is_gone(semel: &Replica, key: &str) -> bool {
    semel.get(&request(key)).await.is_err_and(|status| reason(&status) == ErrorReason::NoRecord)
}

#[tokio::test]
#[ignore = "slow: make test-faults"]
async fn a_record_expires_although_etcd_keeps_renewing_its_lease() {
    let semel = Cluster::start(Store::Etcd, 1, "[namespace.default]\nretention = '50s'").await;
    let committed = Instant::now();
    semel.complete(&request("k"), response("paid")).await;
    while !is_gone(&semel, "k").await {
        assert!(committed.elapsed() < SWEEPING, "the record is still there");
        semel.etcd().restart(0);
        sleep(Duration::from_secs(5)).await;
    }
    // Left alone, its lease would have ended within a minute.
    assert_lasted(committed, 60);
}

#[tokio::test]
#[ignore = "slow: make test-faults"]
async fn abandoned_records_are_counted_and_go_after_their_retention() {
    let policy = r#"
        [namespace.default]
        hold = "1h"
        abandoned_retention = "50s"
        [namespace.patient]
    "#;
    let on = async |store| {
        let semel = Cluster::start(store, 2, policy).await;
        let (abandoned, kept) = (Instant::now(), request("kept").namespace("patient"));
        semel.acquire(&request("held")).await;
        semel.acquire(&request("lapsed").hold_seconds(1)).await;
        semel.abandon(&request("released")).await;
        semel.abandon(&kept).await;
        counts_abandoned(semel.replica(1), 3).await;

        for key in ["released", "lapsed"] {
            while !is_gone(&semel, key).await {
                assert!(abandoned.elapsed() < SWEEPING, "{key} is still there");
                sleep(Duration::from_secs(1)).await;
            }
            assert_lasted(abandoned, 50);
        }
        counts_abandoned(semel.replica(1), 1).await;
        assert_eq!(semel.outcome(&kept).await, Unresolved);
        assert_eq!(semel.outcome(&request("held")).await, InProgress);
        assert_eq!(semel.acquire(&request("lapsed")).await.attempt, 1);
    };
    tokio::join!(on(Store::Etcd), on(Store::Postgres), on(Store::Embedded));
}
