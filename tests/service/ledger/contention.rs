//! Many callers on one key or one counter, and what they cost etcd.

use std::cell::Cell;

use etcd_client::{Client, GetOptions};

use super::vocabulary::*;

on_every_store!(
    one_of_200_concurrent_reserves_acquires,
    one_of_many_concurrent_takeovers_acquires,
    concurrent_calls_get_exactly_a_limit_and_a_quota,
    no_replica_starves_on_a_hot_subject,
);

async fn race(semel: &Cluster, requests: impl Iterator<Item = ReserveRequest>) -> Vec<Outcome> {
    let call = async |(index, request)| semel.replica(index).outcome(&request).await;
    join_all(requests.enumerate().map(call)).await
}

async fn etcd_client(semel: &Cluster) -> Client {
    Client::connect(semel.etcd().urls(), None).await.unwrap()
}

async fn one_of_200_concurrent_reserves_acquires(store: Store) {
    let semel = Cluster::start(store, 3, PLAIN).await;
    let outcomes = race(&semel, (0..200).map(|_| request("k"))).await;
    assert_eq!((count(&outcomes, Acquired), count(&outcomes, InProgress)), (1, 199));
}

async fn one_of_many_concurrent_takeovers_acquires(store: Store) {
    let semel = Cluster::start(store, 3, &format!("{PLAIN}\nkey.per = 'scope'")).await;
    semel.abandon(&request("k")).await;
    let outcomes = race(&semel, (0..30).map(|_| request("k").resuming())).await;
    assert_eq!((count(&outcomes, Acquired), count(&outcomes, InProgress)), (1, 29));

    let on_endpoint = |index| request("new").route(&format!("POST /orders/{index}"));
    let outcomes = race(&semel, (0..30).map(on_endpoint)).await;
    assert_eq!((count(&outcomes, Acquired), count(&outcomes, Conflict)), (1, 29));
}

async fn concurrent_calls_get_exactly_a_limit_and_a_quota(store: Store) {
    let policy = r#"
        [namespace.default]
        limit.calls = { max = 40, window = "1h" }
        quota.projects = { max = 25, per = ["account"] }
    "#;
    let semel = Cluster::start(store, 3, policy).await;
    let acme = Owner::account("acme");

    let creation = |key: u32| acme.request(&key.to_string()).claiming(claim("projects", ""));
    let outcomes = race(&semel, (0..60).map(creation)).await;
    assert_eq!((count(&outcomes, Acquired), count(&outcomes, QuotaExceeded)), (25, 35));
    assert_eq!(semel.claims(&acme, "projects").await.len(), 25);

    let outcomes = race(&semel, (60..120).map(|key| request(&key.to_string()))).await;
    assert_eq!((count(&outcomes, Acquired), count(&outcomes, RateLimited)), (15, 45));
}

async fn no_replica_starves_on_a_hot_subject(store: Store) {
    let policy = "namespace.default.limit.calls = { max = 1_000_000, window = '1h' }";
    let semel = Cluster::start(store, 3, policy).await;
    let admitted = [const { Cell::new(0) }; 3];
    let unknown = Cell::new(0);

    // Every replica keeps up its load until the slowest has had its share.
    let start = Instant::now();
    let caller = async |replica: usize| {
        while admitted.iter().any(|count| count.get() < 100) {
            assert!(start.elapsed() < PATIENCE, "a replica starves: {admitted:?}");
            match semel.replica(replica).ledger().admit(admit()).await {
                Ok(reply) => {
                    admitted[replica].update(|it| it + u64::from(reply.get_ref().admitted))
                }
                Err(_) => unknown.update(|count| count + 1),
            }
        }
    };
    join_all([0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 2, 2].map(caller)).await;

    let total: u64 = admitted.iter().map(Cell::get).sum();
    let used = semel.usage("calls").await.used;
    assert!((total..=total + unknown.get()).contains(&used), "{used} used by {admitted:?}");
}

#[tokio::test]
async fn a_flood_of_refused_calls_writes_nothing_to_etcd() {
    let policy = r#"
        [namespace.default]
        limit.all = { max = 1, window = "1h", counts = "all", routes = ["* /all"] }
        limit.accepted = { max = 1, window = "1h", routes = ["* /accepted"] }
        quota.projects = { max = 0, per = ["account"] }
    "#;
    let semel = Cluster::start(Store::Etcd, 3, policy).await;
    let keyless = |path: &str| AdmitRequest { path: path.into(), ..admit() };
    for path in ["/all", "/accepted"] {
        assert!(semel.admit(&keyless(path)).await.admitted);
    }
    let refused_calls = async |index| {
        let replica = semel.replica(index);
        let new = Owner::account("acme").request(&rand::random::<u64>().to_string());
        for path in ["/all", "/accepted"] {
            assert!(!replica.admit(&keyless(path)).await.admitted);
            assert_eq!(
                replica.outcome(&new.clone().route(&format!("POST {path}"))).await,
                RateLimited
            );
        }
        assert_eq!(replica.outcome(&new.claiming(claim("projects", ""))).await, QuotaExceeded);
    };
    let etcd = etcd_client(&semel).await;
    let position = async || {
        let status = etcd.maintenance_client().status().await.unwrap();
        (status.header().unwrap().revision(), status.raft_index())
    };

    // Leases come and go by themselves now and then, so one flood that moves nothing is the proof.
    let mut moves = Vec::new();
    while moves.last() != Some(&(0, 0)) {
        assert!(moves.len() < 10, "each flood moved the revision and Raft index by {moves:?}");
        let before = position().await;
        join_all((0..30).map(&refused_calls)).await;
        let after = position().await;
        moves.push((after.0 - before.0, after.1 - before.1));
    }
}

#[tokio::test]
async fn idle_counters_expire() {
    let policy = r#"
        [namespace.default.limit]
        sliding = { max = 5, window = "2s" }
        fixed = { max = 5, window = "2s", algorithm = "fixed" }
        bucket = { max = 5, window = "2s", algorithm = "bucket" }
    "#;
    let semel = Cluster::start(Store::Etcd, 1, policy).await;
    let etcd = etcd_client(&semel).await;
    let keys_at = async |revision| {
        let count = GetOptions::new().with_prefix().with_count_only().with_revision(revision);
        etcd.kv_client().get("/semel", Some(count)).await.unwrap()
    };
    let before = keys_at(0).await;

    let read = |scope: u32| request("").scope(&scope.to_string()).route("GET /payments");
    semel.reserve_all((0..20).map(read)).await;
    let revisions =
        before.header().unwrap().revision()..=keys_at(0).await.header().unwrap().revision();
    let most = join_all(revisions.map(&keys_at)).await.iter().map(|keys| keys.count()).max();
    assert!(most.unwrap() >= before.count() + 20, "the counters were stored");

    eventually("the counters go", async || keys_at(0).await.count() < before.count() + 10).await;
}
