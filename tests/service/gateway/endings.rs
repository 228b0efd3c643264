//! Which of the upstream's answers commit a key, free it or abandon it.

use super::{
    api::Api,
    rig::{DEFAULT_POLICY, Gateway, Rig, exchange, launch, post},
};
use crate::support::{Cluster, Store, free_port};

const UNRESOLVED: &str = "409 idempotency_unresolved";

/// What a retry gets after the upstream has answered with this status.
async fn retry_after(rig: &Rig, status: u16) -> String {
    let call = post(&format!("key-{status}")).with("X-Size", 0);
    exchange!(rig; call.clone().with("X-Status", status) => format!("{status} "));
    rig.send(&call).await.summary()
}

#[tokio::test]
async fn statuses_free_abandon_or_commit() {
    let rig = Rig::start(DEFAULT_POLICY, "").await;
    for status in [401, 403, 408, 425, 429, 503] {
        assert_eq!(retry_after(&rig, status).await, "201 ", "{status}");
    }
    for status in [500, 502, 504] {
        assert_eq!(retry_after(&rig, status).await, UNRESOLVED, "{status}");
    }
    for status in [200, 303, 400, 402, 404, 409, 422] {
        assert_eq!(retry_after(&rig, status).await, format!("{status}  replayed"));
    }
}

#[tokio::test]
async fn both_lists_are_settings() {
    let rig = Rig::start(DEFAULT_POLICY, "--free-statuses 4xx --abandon-statuses 503").await;
    assert_eq!(retry_after(&rig, 422).await, "201 ");
    assert_eq!(retry_after(&rig, 503).await, UNRESOLVED);
    assert_eq!(retry_after(&rig, 500).await, "500  replayed");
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
}

#[tokio::test]
async fn a_timeout_abandons_the_key() {
    let rig = Rig::start(DEFAULT_POLICY, "--upstream-timeout 2s").await;
    let (no_head, no_end) = (post("a").with("X-Wait", 1), post("b").with("X-Body", "endless"));
    let (no_head, no_end) = tokio::join!(rig.send(&no_head), rig.send(&no_end));
    assert_eq!([no_head.summary(), no_end.summary()], ["504 upstream_timeout"; 2]);
    exchange!(rig; post("a") => UNRESOLVED, post("b") => UNRESOLVED);
}

#[tokio::test]
async fn a_resumed_attempt_is_told_so_and_cannot_free_the_key() {
    let rig = Rig::start("[namespace.default]\nresume = true", "").await;
    exchange!(rig; post("k").with("X-Status", 500) => "500 run 1");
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
