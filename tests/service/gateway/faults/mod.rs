//! Clients, gateways and ledgers that go away in the middle of a request.

mod burst;

use rustix::process::Signal;
use semel::proto::{ReserveRequest, State};
use tokio::net::TcpStream;

use super::rig::{DEFAULT_POLICY, Reply, Rig, call, exchange, get, post};
use crate::support::{BuildReserve, Cluster, Store, eventually, request, response};

const SHORT_HOLD: &str = "[namespace.default]\nhold = '2s'";

fn payout() -> ReserveRequest {
    request("k").route("POST /payouts")
}

async fn becomes(rig: &Rig, state: State) {
    let is_so = async || rig.ledger.get(&payout()).await.unwrap().state() == state;
    eventually(&format!("the record is {state:?}"), is_so).await;
}

/// Returns once the API has a request with the key `k`, which it answers on `proceed`.
async fn begin_work(rig: &Rig) -> TcpStream {
    let client = rig.gateway.begin(&post("k").with("X-Wait", 1)).await;
    rig.api.has_begun(1).await;
    client
}

#[tokio::test]
async fn a_drain_finishes_requests_and_takes_no_more() {
    let mut rig = Rig::start(DEFAULT_POLICY, "").await;
    let client = begin_work(&rig).await;
    let _idle = TcpStream::connect(rig.gateway.address).await.unwrap();
    rig.gateway.process.signal(Signal::TERM);
    rig.gateway.process.prints("draining").await;
    assert_eq!(rig.gateway.ops("/readyz").await.status, 503);
    assert!(TcpStream::connect(rig.gateway.address).await.is_err());

    rig.api.proceed();
    assert_eq!(Reply::read(client).await.summary(), "201 run 1");
    assert!(rig.gateway.process.exit().await.success());
}

#[tokio::test]
async fn a_drain_waits_for_work_whose_client_has_gone() {
    let mut rig = Rig::start(DEFAULT_POLICY, "").await;
    drop(begin_work(&rig).await);
    rig.gateway.process.signal(Signal::TERM);
    rig.gateway.process.prints("draining").await;
    let other = rig.another_gateway("").await;
    rig.api.proceed();
    assert!(rig.gateway.process.exit().await.success());
    exchange!(other; post("k") => "201 run 1 replayed");
}

#[tokio::test]
async fn a_killed_gateway_causes_no_second_run() {
    let mut rig = Rig::on(Cluster::start(Store::Etcd, 1, SHORT_HOLD).await, "").await;
    let other = rig.another_gateway("").await;
    let _client = begin_work(&rig).await;
    rig.gateway.process.kill();
    rig.api.proceed();

    eventually("the retry is told that the work is unresolved", async || {
        let retry = other.send(&post("k")).await.summary();
        assert!(retry.starts_with("409 "), "{retry}");
        retry == "409 idempotency_unresolved"
    })
    .await;
    assert_eq!(rig.api.runs(), 1);
}

#[tokio::test]
async fn work_that_outlives_its_hold_is_still_committed() {
    let rig = Rig::start(SHORT_HOLD, "").await;
    let client = begin_work(&rig).await;
    rig.gateway.process.signal(Signal::STOP);
    becomes(&rig, State::Abandoned).await;
    rig.gateway.process.signal(Signal::CONT);
    rig.api.proceed();

    assert_eq!(Reply::read(client).await.summary(), "201 run 1");
    exchange!(rig; post("k") => "201 run 1 replayed");
}

#[tokio::test]
async fn an_attempt_that_was_taken_over_cannot_replace_the_response() {
    let rig = Rig::start(SHORT_HOLD, "").await;
    let client = begin_work(&rig).await;
    rig.gateway.process.signal(Signal::STOP);
    becomes(&rig, State::Abandoned).await;
    rig.ledger.complete(&payout().resuming(), response("resumed")).await;
    rig.gateway.process.signal(Signal::CONT);
    rig.api.proceed();

    assert_eq!(Reply::read(client).await.summary(), "201 run 1");
    rig.gateway.process.prints("the key was taken over").await;
    exchange!(rig; post("k") => "201 resumed replayed");
}

#[tokio::test]
async fn a_commit_is_tried_until_the_ledger_is_back() {
    let mut rig = Rig::start(DEFAULT_POLICY, "").await;
    let client = begin_work(&rig).await;
    rig.ledger.replicas[0].process.kill();
    rig.api.proceed();
    assert_eq!(Reply::read(client).await.summary(), "201 run 1");

    rig.ledger.replicas[0].restart().await;
    becomes(&rig, State::Committed).await;
    exchange!(rig; post("k") => "201 run 1 replayed");
}

#[tokio::test]
async fn without_the_ledger_only_the_chosen_methods_pass_and_none_with_a_key() {
    let mut rig = Rig::start(DEFAULT_POLICY, "--pass-when-down GET,HEAD").await;
    let strict = rig.another_gateway("").await;
    rig.ledger.replicas[0].process.kill();

    let (keyed, keyless, read) = (post("k"), call("POST /payouts"), get("/payouts"));
    let keyed_read = read.clone().with("Idempotency-Key", "k");
    let refused = tokio::join!(
        rig.send(&keyed),
        rig.send(&keyless),
        rig.send(&keyed_read),
        strict.send(&read)
    );
    for reply in <[Reply; 4]>::from(refused) {
        assert_eq!(reply.summary(), "503 ledger_unavailable");
        assert_eq!(reply.headers["retry-after"], "1");
    }
    exchange!(rig; read => "201 run 1");

    rig.ledger.replicas[0].restart().await;
    exchange!(rig; keyed => "201 run 2");
}

#[tokio::test]
async fn a_ledger_that_refuses_the_gateway_lets_nothing_pass() {
    let rig = Rig::start(DEFAULT_POLICY, "--pass-when-down GET --namespace mistyped").await;
    exchange!(rig; get("/payouts") => "503 ledger_unavailable");
    rig.gateway.process.prints("mistyped").await;
}
