//! Bodies that are large, slow or many.

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{
    api::pattern,
    rig::{DEFAULT_POLICY, Rig, connect, exchange, get, post},
};
use crate::support::{PATIENCE, eventually};

const BYTES: &str = "application/octet-stream";
const MIB: usize = 1 << 20;

#[tokio::test]
async fn a_body_over_the_limit_passes_only_on_an_exempt_route() {
    let policy = "
        [namespace.default]
        key.required = false
        exempt = ['POST /uploads']
        limit.requests = { max = 5, window = '24h', counts = 'all' }";
    let rig = Rig::start(policy, "--max-body-bytes 1000").await;
    let large = post("large").body(BYTES, pattern(1001));
    exchange!(rig;
        post("k").body(BYTES, pattern(1000)) => "201 run 1",
        large.clone() => "413 body_too_large",
        large.clone().chunked(true) => "413 body_too_large",
        large.clone().to("POST /uploads") => "201 run 2",
        large.clone().to("POST /uploads").chunked(true) => "201 run 3",
        // Each of the five was charged, once.
        large => "429 rate_limited",
    );
    assert_eq!(rig.api.last().body(), &pattern(1001));
}

#[tokio::test]
async fn a_body_too_large_for_a_reserve_is_compared_by_its_digest() {
    let rig = Rig::start(DEFAULT_POLICY, "").await;
    let mut body = pattern(4 * MIB + 1).to_vec();
    exchange!(rig;
        post("k").body(BYTES, &body) => "201 run 1",
        post("k").body(BYTES, &body) => "201 run 1 replayed",
    );
    assert!(rig.api.last().body() == &body);
    body[4 * MIB] ^= 1;
    exchange!(rig; post("k").body(BYTES, &body) => "409 idempotency_conflict");
}

#[tokio::test]
async fn a_response_too_large_to_keep_passes_whole_once() {
    let rig = Rig::start(DEFAULT_POLICY, "").await;
    for (call, size) in
        [(post("a"), 5 * MIB), (post("b").with("X-Body", "chunked"), 5 * MIB), (post("c"), MIB)]
    {
        let first = rig.send(&call.clone().with("X-Size", size)).await;
        assert!(first.status == 201 && first.body == pattern(size));
        exchange!(rig; call => "410 idempotency_response_not_kept");
    }

    let kept = post("d").with("X-Size", MIB - 2000).with("X-Body", "chunked");
    assert!(rig.send(&kept).await.body == pattern(MIB - 2000));
    assert!(rig.send(&kept).await.body == pattern(MIB - 2000));
    assert_eq!(rig.api.runs(), 4);
}

#[tokio::test]
async fn a_client_that_is_slow_to_send_times_out_and_uses_no_key() {
    let rig = Rig::start(DEFAULT_POLICY, "--client-timeout 2s").await;
    let mut no_head = connect(rig.gateway.address, b"POST /payouts HT").await;
    exchange!(rig; post("k").chunked(false) => "408 request_timeout");
    let closed = tokio::time::timeout(PATIENCE, no_head.read_to_end(&mut Vec::new())).await.is_ok();
    assert!(closed);
    exchange!(rig; post("k").json("[]") => "201 run 1");
}

#[tokio::test]
async fn a_client_that_does_not_read_is_cut_off() {
    let rig = Rig::start(DEFAULT_POLICY, "--client-timeout 2s").await;
    let mut client = rig.gateway.begin(&get("/").with("X-Size", 64 * MIB)).await;
    eventually("the gateway hangs up", async || client.write_all(b"\r\n").await.is_err()).await;
}

#[tokio::test]
async fn a_body_that_breaks_off_never_reaches_the_upstream() {
    let rig = Rig::start(DEFAULT_POLICY, "").await;
    drop(rig.gateway.begin(&post("k").with("Content-Length", 100)).await);
    eventually("the request has ended", async || {
        rig.gateway.ops("/metrics").await.text().contains(r#"outcome="bad_request""#)
    })
    .await;
    exchange!(rig; post("k").json("[]") => "201 run 1");
}
