//! SIGKILL of the service and of etcd.

use tonic_health::pb::health_check_response::ServingStatus;

use super::{serving::health, vocabulary::*};

on_every_store!(everything_acknowledged_survives_a_crash, a_crash_never_reruns_work_silently);

async fn crash_and_restart(semel: &mut Cluster, store: Store) {
    semel.replicas[0].process.kill();
    if store == Store::Etcd {
        semel.etcd().restart(0);
    }
    semel.replicas[0].restart().await;
}

async fn everything_acknowledged_survives_a_crash(store: Store) {
    let policy = r#"
        [namespace.default]
        hold = "10m"
        limit.calls = { max = 100, window = "1h" }
        quota.projects = { max = 5, per = ["account"] }
    "#;
    let mut semel = Cluster::start(store, 1, policy).await;
    let acme = Owner::account("acme");
    let held = semel.acquire(&acme.request("held").claiming(claim("projects", "a"))).await;
    semel.extend(saving(&held.token, 1, "charged")).await.unwrap();
    let keys: Vec<_> = (0..20).map(|key| key.to_string()).collect();
    join_all(keys.iter().map(async |key| semel.complete(&request(key), response(key)).await)).await;

    crash_and_restart(&mut semel, store).await;
    for key in &keys {
        assert_eq!(replayed(&semel.reserve(&request(key).resuming()).await), key);
    }
    assert_eq!(semel.usage("calls").await.used, 21);
    assert_eq!(semel.resources(&acme, "projects").await, ["a"]);
    assert_eq!(semel.outcome(&request("held").resuming()).await, InProgress);
    assert_eq!(semel.get(&request("held")).await.unwrap().checkpoint, checkpoint(1, "charged"));
    semel.commit(&held.token, response("made")).await.unwrap();
}

async fn a_crash_never_reruns_work_silently(store: Store) {
    let mut semel = Cluster::start(store, 1, PLAIN).await;
    let start = Instant::now();
    let first = semel.acquire(&request("k").hold_seconds(2)).await;

    crash_and_restart(&mut semel, store).await;
    semel.lapse(&request("k")).await;
    assert_lasted(start, 2);
    assert_eq!(semel.outcome(&request("k")).await, Unresolved);
    let second = semel.acquire(&request("k").resuming()).await;
    assert_eq!((second.attempt, second.record_id), (2, first.record_id));
    assert!(second.fence > first.fence);
}

#[tokio::test]
async fn without_etcd_every_call_fails_closed_until_it_is_back() {
    let policy = r#"
        [namespace.default]
        hold = "10m"
        limit.calls = { max = 100, window = "1h", except = ["* /unlimited"] }
        quota.projects = { max = 5, per = ["account"] }
    "#;
    let semel = Cluster::start(Store::Etcd, 1, policy).await;
    let done = request("done").route("POST /unlimited");
    semel.complete(&done, response("paid")).await;
    let token = semel.acquire(&request("held")).await.token;
    semel.etcd().kill(0);

    let ledger = || semel.ledger();
    let commit = CommitRequest { token: token.clone(), ..Default::default() };
    let get = GetRequest { record: done.key.clone().map(get_request::Record::Key) };
    let take = Owner::account("acme").take([claim("projects", "a")]);
    let results = tokio::join!(
        async { ledger().reserve(request("new")).await.map(drop) },
        async { ledger().reserve(done.clone()).await.map(drop) },
        async { ledger().commit(commit).await.map(drop) },
        async { ledger().extend(extension(&token, 3600)).await.map(drop) },
        async { ledger().get(get).await.map(drop) },
        async { ledger().admit(admit()).await.map(drop) },
        async { ledger().update_claims(take).await.map(drop) },
    );
    for result in <[_; 7]>::from(results) {
        assert_fails(result, ErrorReason::StoreUnavailable);
    }
    let is_ready = async || semel.ops_get("/readyz").await.unwrap().0 == 200;
    eventually("/readyz fails", async || !is_ready().await).await;
    eventually("health fails", async || health(&semel, "").await == ServingStatus::NotServing)
        .await;
    assert_eq!(semel.ops_get("/livez").await.unwrap().0, 200);

    semel.etcd().restart(0);
    eventually("/readyz passes", is_ready).await;
    assert_eq!(replayed(&semel.reserve(&done).await), "paid");
    semel.commit(&token, Response::default()).await.unwrap();
}
