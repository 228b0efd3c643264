//! Replicas whose time of day is a day ahead or behind.

use super::sweeper::counts_abandoned;
use crate::ledger::vocabulary::*;

const POLICY: &str = r#"
    [namespace.default]
    hold = "10m"
    retention = "1h"
    abandoned_retention = "1h"
    limit.calls = { max = 2, window = "2s", routes = ["* /limited"] }
"#;
const DAY: i64 = 24 * 3600;

/// Replicas whose clocks are these many days off.
async fn with_clocks(days: &[i64]) -> Cluster {
    let mut cluster = Cluster::without_replicas(Some(Etcd::start()), POLICY);
    for days in days {
        add_replica(&mut cluster, *days).await;
    }
    cluster
}

async fn add_replica(cluster: &mut Cluster, days: i64) {
    cluster.add(cluster.serve().clock(&format!("{days:+}d"))).await;
    let (replica, key) = (cluster.replicas.last().unwrap(), request(&format!("clock {days}")));
    replica.complete(&key, response("")).await;
    let dated = replica.get(&key).await.unwrap().create_time.unwrap().seconds;
    let error = dated - prost_types::Timestamp::from(SystemTime::now()).seconds;
    assert!((error - days * DAY).abs() < 3600, "libfaketime did not move the clock");
}

#[tokio::test]
async fn a_wrong_clock_neither_ends_a_hold_nor_prolongs_it() {
    let semel = with_clocks(&[-1, 1]).await;
    let hold_on = async |holder: usize| {
        let [long, short] = ["long", "short"].map(|key| request(&format!("{key}{holder}")));
        let (start, other) = (Instant::now(), semel.replica(holder + 1));
        semel.replica(holder).acquire(&long).await;
        semel.replica(holder).acquire(&short.clone().hold_seconds(2)).await;
        other.lapse(&short).await;
        assert_lasted(start, 2);
        assert_eq!(other.outcome(&long.resuming()).await, InProgress);
    };
    tokio::join!(hold_on(0), hold_on(1));
}

#[tokio::test]
async fn a_fast_clock_deletes_no_record_early() {
    let mut semel = with_clocks(&[-1]).await;
    semel.complete(&request("done"), response("paid")).await;
    semel.abandon(&request("abandoned")).await;
    counts_abandoned(&semel, 1).await;

    add_replica(&mut semel, 1).await;
    let fast = semel.replica(1);
    counts_abandoned(fast, 1).await;
    assert_eq!(replayed(&fast.reserve(&request("done")).await), "paid");
    assert_eq!(fast.outcome(&request("abandoned")).await, Unresolved);
}

#[tokio::test]
async fn a_fast_clock_locks_no_subject_out_for_its_day() {
    let semel = with_clocks(&[0, 1]).await;
    semel.set_override("", "calls", &pairs(&[("scope", "overridden")]), Some(3)).await.unwrap();
    let recovers = async |scope: &str| {
        let call = AdmitRequest { scope: scope.into(), path: "/limited".into(), ..admit() };
        let mut last_charge = Instant::now();
        eventually("the fast replica spends the limit", async || {
            let sent = Instant::now();
            let admitted = semel.replica(1).admit(&call).await.admitted;
            last_charge = if admitted { sent } else { last_charge };
            !admitted
        })
        .await;
        eventually(&format!("{scope} gets in"), async || semel.admit(&call).await.admitted).await;
        assert_lasted(last_charge, 2);
    };
    tokio::join!(recovers("ordinary"), recovers("overridden"));
}
