//! What the gateway alone does about costs and places. tests/http has the rules that it shares.

use rustix::process::Signal;
use semel::{client::Client, proto::GetUsageRequest};
use tokio::{io::AsyncWriteExt, net::TcpSocket};

use super::rig::{Call, Gateway, Rig, exchange, get, launch, post, read_through};
use crate::support::eventually;

/// The hold outlasts a test's patience, so only the gateway can free the place in time.
const POLICY: &str = "[namespace.default]
    hold = '5m'
    limit.tokens = { max = 1000, window = '1h', cost = 'tokens' }
    limit.running = { max = 1, algorithm = 'concurrent' }";
const ESTIMATE: &str = "--cost tokens=const:100";

/// Waits until the account has used this many tokens and places.
async fn has_used(rig: &Rig, tokens: u64, places: u64) {
    let ledger = Client::new([format!("http://{}", rig.ledger.replicas[0].address)]).unwrap();
    let request = GetUsageRequest { scope: "acme".into(), ..Default::default() };
    eventually(&format!("{tokens} tokens and {places} places are used"), async || {
        let usage = ledger.get_usage(request.clone()).await.unwrap().usage;
        let used = |rule| usage.iter().find(|usage| usage.rule == rule).unwrap().used;
        (used("tokens"), used("running")) == (tokens, places)
    })
    .await;
}

/// Its response sends one part, waits for [`super::api::Api::proceed`], and ends with a trailer.
fn stream_costing(cost: &str) -> Call {
    get("/events").with("X-Body", "paused").with("X-Cost", cost)
}

#[tokio::test]
async fn a_client_that_has_its_response_finds_its_place_free() {
    let rig = Rig::start(POLICY, "").await;
    // The connection stays open, so only the response's own framing says where it ends.
    let kept_alive = get("/report").without("Connection");
    for run in 1..=20 {
        let (call, end) = match run % 2 {
            0 => (kept_alive.clone(), format!("run {run}")),
            _ => (kept_alive.clone().with("X-Body", "chunked"), "\r\n0\r\n\r\n".into()),
        };
        let mut client = rig.gateway.begin(&call).await;
        assert_eq!(read_through(&mut client, "\r\n").await, "HTTP/1.1 201 Created\r\n");
        read_through(&mut client, &end).await;
    }
}

#[tokio::test]
async fn a_request_that_never_reached_the_api_costs_nothing() {
    let rig = Rig::start(POLICY, "").await;
    // A port that is bound and not listening refuses connections, and nothing else can take it.
    let unanswered = TcpSocket::new_v4().unwrap();
    unanswered.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let upstream = format!("http://{}", unanswered.local_addr().unwrap());
    let gateway = Gateway::start(launch(&rig.ledger, &upstream, ESTIMATE)).await;
    exchange!(gateway;
        post("k") => "502 upstream_unreachable",
        get("/report") => "502 upstream_unreachable",
    );
    has_used(&rig, 0, 0).await;
}

#[tokio::test]
async fn a_stream_that_announces_no_cost_is_cut_off_when_its_client_hangs_up() {
    let rig = Rig::start(POLICY, &format!("{ESTIMATE} --upstream-timeout 1h")).await;
    let mut client = rig.gateway.begin(&get("/events").with("X-Body", "endless")).await;
    read_through(&mut client, "run 1").await;
    has_used(&rig, 100, 1).await;
    drop(client);
    has_used(&rig, 100, 0).await;
}

#[tokio::test]
async fn a_stream_without_a_client_has_the_upstream_timeout_to_state_its_cost() {
    let rig = Rig::start(POLICY, &format!("{ESTIMATE} --upstream-timeout 3s")).await;
    read_through(&mut rig.gateway.begin(&stream_costing("tokens=7")).await, "run 1").await;
    has_used(&rig, 100, 0).await;
}

#[tokio::test]
async fn a_stream_that_breaks_off_breaks_off_for_its_client_too() {
    let rig = Rig::start(POLICY, ESTIMATE).await;
    let mut client = rig.gateway.begin(&get("/events").with("X-Body", "broken")).await;
    let mut received = Vec::new();
    let _ = tokio::io::copy(&mut client, &mut received).await;
    assert!(!received.ends_with(b"0\r\n\r\n"), "{}", received.escape_ascii());
    has_used(&rig, 100, 0).await;
}

#[tokio::test]
async fn a_websocket_keeps_its_place_until_it_closes() {
    let rig = Rig::start(POLICY, "").await;
    let handshake = get("/feed").with("Connection", "Upgrade").with("Upgrade", "websocket");
    let mut client = rig.gateway.begin(&handshake).await;
    client.write_all(b"a frame").await.unwrap();
    read_through(&mut client, "a frame").await;
    exchange!(rig; get("/report") => "429 rate_limited");
    drop(client);
    has_used(&rig, 0, 0).await;
}

#[tokio::test]
async fn a_drain_waits_for_the_cost_of_a_stream_whose_client_has_gone() {
    let mut rig = Rig::start(POLICY, ESTIMATE).await;
    read_through(&mut rig.gateway.begin(&stream_costing("tokens=7")).await, "run 1").await;
    rig.gateway.process.signal(Signal::TERM);
    eventually("the gateway drains", async || rig.gateway.ops("/readyz").await.status == 503).await;
    rig.api.proceed();
    assert!(rig.gateway.process.exit().await.success());
    has_used(&rig, 7, 0).await;
}

#[tokio::test]
async fn the_trailer_never_reaches_a_client_that_asks_for_trailers() {
    let rig = Rig::start(POLICY, ESTIMATE).await;
    rig.api.proceed();
    let mut client = rig.gateway.begin(&stream_costing("tokens=7").with("TE", "trailers")).await;
    let response = read_through(&mut client, "\r\n0\r\n\r\n").await;
    assert!(!response.to_lowercase().contains("semel-cost"), "{response}");
    has_used(&rig, 7, 0).await;
}
