//! Which of the upstream's answers commit a key, free it or abandon it.

use semel::proto::Record;

use super::{
    api::Api,
    rig::{DEFAULT_POLICY, Gateway, Rig, exchange, launch, post},
};
use crate::support::{BuildReserve, Cluster, Store, free_port, request};

const UNRESOLVED: &str = "409 idempotency_unresolved";

async fn record(rig: &Rig, key: &str) -> Record {
    rig.ledger.get(&request(key).route("POST /payouts")).await.unwrap()
}

#[tokio::test]
async fn a_connection_never_made_frees_the_key() {
    let ledger = Cluster::start(Store::Embedded, 1, DEFAULT_POLICY).await;
    let port = free_port();
    let gateway = Gateway::start(launch(&ledger, &format!("http://127.0.0.1:{port}"), "")).await;
    exchange!(gateway; post("k") => "502 upstream_unreachable");
    let _api = Api::start_on(port).await;
    exchange!(gateway; post("k").json("[]") => "201 run 1");
}

#[tokio::test]
async fn a_connection_that_broke_abandons_the_key_and_is_not_sent_again() {
    let rig = Rig::start(DEFAULT_POLICY, "").await;
    exchange!(rig;
        // Leaves a connection in the pool, where HTTP libraries are tempted to retry.
        post("warm") => "201 run 1",
        post("a").with("X-Body", "none") => "502 upstream_broken",
        post("a") => UNRESOLVED,
        post("b").with("X-Body", "broken") => "502 upstream_broken",
        post("b") => UNRESOLVED,
    );
    assert_eq!(rig.api.runs(), 3);
    assert_eq!(record(&rig, "a").await.release_reason, "connection lost");
}

#[tokio::test]
async fn a_timeout_abandons_the_key() {
    let rig = Rig::start(DEFAULT_POLICY, "--upstream-timeout 2s").await;
    let (no_head, no_end) = (post("a").with("X-Wait", 1), post("b").with("X-Body", "endless"));
    let (no_head, no_end) = tokio::join!(rig.send(&no_head), rig.send(&no_end));
    assert_eq!([no_head.summary(), no_end.summary()], ["504 upstream_timeout"; 2]);
    exchange!(rig; post("a") => UNRESOLVED, post("b") => UNRESOLVED);
    assert_eq!(record(&rig, "b").await.release_reason, "timeout");
}

#[tokio::test]
async fn a_resumed_attempt_is_told_so_and_cannot_free_the_key() {
    let rig = Rig::start("[namespace.default]\nresume = true", "").await;
    exchange!(rig; post("k").with("X-Status", 500) => "500 run 1");
    assert_eq!(record(&rig, "k").await.release_reason, "status 500");
    let first = rig.api.last().headers().clone();
    exchange!(rig;
        post("k").with("X-Status", 429) => "429 run 2",
        post("k").json("[]") => "409 idempotency_conflict",
        post("k") => "201 run 3",
    );
    let third = rig.api.last().headers().clone();

    assert_eq!([&first["semel-attempt"], &third["semel-attempt"]], ["1", "3"]);
    assert_eq!(first["semel-record-id"], third["semel-record-id"]);
    let fences = [first, third].map(|it| it["semel-fence"].to_str().unwrap().parse::<i64>());
    assert!(fences[0].as_ref().unwrap() < fences[1].as_ref().unwrap());
}

#[tokio::test]
async fn the_upstream_gets_what_a_receipt_needs_and_it_outlasts_a_freed_key() {
    let rig = Rig::start("[namespace.default]\nretention = '2h'", "").await;
    exchange!(rig; post("k").with("X-Status", 429) => "429 run 1");
    let first = rig.api.last().headers().clone();
    exchange!(rig; post("k") => "201 run 2");
    let second = rig.api.last().headers().clone();

    let record = record(&rig, "k").await;
    assert_eq!([&first["semel-key-id"], &second["semel-key-id"]], [&record.key_id; 2]);
    assert_ne!(first["semel-record-id"], second["semel-record-id"]);
    assert_eq!(second["semel-fingerprint"], record.fingerprint);
    assert_eq!(second["semel-retention"], "7200");
}
