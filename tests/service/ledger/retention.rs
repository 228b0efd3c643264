//! What happens when a committed record's time is up.

use super::vocabulary::*;

on_every_store!(
    a_record_is_kept_for_its_retention_and_its_claims_for_longer,
    a_replica_that_saw_an_expired_record_answers_from_the_new_one,
);

const BRIEF: &str = r#"
    [namespace.default]
    retention = "2s"
    quota.projects = { max = 5, per = ["account"] }
"#;

async fn expiry(semel: &Replica, request: &ReserveRequest) {
    eventually("the record expires", async || semel.get(request).await.is_err()).await;
    assert_fails(semel.get(request).await, ErrorReason::NoRecord);
}

async fn a_record_is_kept_for_its_retention_and_its_claims_for_longer(store: Store) {
    let semel = Cluster::start(store, 1, BRIEF).await;
    let acme = Owner::account("acme");
    let creation = acme.request("k").claiming(claim("projects", "p1"));
    semel.abandon(&request("abandoned")).await;
    let first = semel.acquire(&creation).await;
    sleep(Duration::from_secs(1)).await;

    let committed = Instant::now();
    semel.commit(&first.token, response("made")).await.unwrap();
    expiry(&semel, &creation).await;
    assert_lasted(committed, 2);

    assert_fails(semel.commit(&first.token, response("made")).await, ErrorReason::ReservationLost);
    assert_fails(semel.extend(extension(&first.token, 5)).await, ErrorReason::ReservationLost);
    assert_eq!(semel.resources(&acme, "projects").await, ["p1"]);
    assert_eq!(semel.outcome(&request("abandoned")).await, Unresolved, "it has its own retention");

    let second = semel.acquire(&creation).await;
    assert_eq!(second.attempt, 1);
    assert_ne!(second.record_id, first.record_id);
    assert!(second.fence > first.fence);
    semel.release(&second.token, true).await.unwrap();
    assert_eq!(semel.resources(&acme, "projects").await, ["p1"], "the earlier use made it");
}

async fn a_replica_that_saw_an_expired_record_answers_from_the_new_one(store: Store) {
    let semel = Cluster::start(store, 2, BRIEF).await;
    let (stale, fresh) = (semel.replica(0), semel.replica(1));
    for key in ["same", "changed"] {
        stale.complete(&request(key), response("old")).await;
    }
    change_policy(&semel, PLAIN).await;

    for (key, body) in [("same", "{}"), ("changed", "[]")] {
        expiry(fresh, &request(key)).await;
        fresh.complete(&request(key).json(body), response("new")).await;
    }
    assert_eq!(replayed(&stale.reserve(&request("same")).await), "new");
    assert_eq!(stale.outcome(&request("changed")).await, Conflict);
}
