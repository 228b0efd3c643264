//! `--max-buffered-bytes`: room follows the bytes, and no client can keep it from the others.

use futures_util::future::join_all;
use tokio::io::AsyncWriteExt;

use super::{
    api::pattern,
    rig::{DEFAULT_POLICY, Reply, Rig, exchange, get, post},
};

const BYTES: &str = "application/octet-stream";
const MIB: usize = 1 << 20;

/// It has 2 MiB for requests, and 2 MiB for responses.
async fn small_gateway() -> Rig {
    let flags = format!("--max-body-bytes {} --max-buffered-bytes {}", 2 * MIB, 4 * MIB);
    Rig::start(DEFAULT_POLICY, &format!("{flags} --client-timeout 1h --upstream-timeout 1h")).await
}

#[tokio::test]
async fn requests_past_the_budget_are_refused_until_it_is_given_back() {
    let rig = small_gateway().await;
    let filling = post("a").body(BYTES, pattern(2 * MIB)).with("X-Wait", 1);
    let filling = rig.gateway.begin(&filling).await;
    rig.api.has_begun(1).await;
    exchange!(rig; post("b") => "503 gateway_overloaded", get("/") => "201 run 2");

    rig.api.proceed();
    assert_eq!(Reply::read(filling).await.summary(), "201 run 1");
    exchange!(rig; post("b") => "201 run 3");
}

#[tokio::test]
async fn uploads_that_send_nothing_take_no_room() {
    let rig = small_gateway().await;
    let announced = post("idle").body(BYTES, "").with("Content-Length", 2 * MIB);
    let mut idle = join_all((0..200).map(|_| rig.gateway.begin(&announced))).await;
    exchange!(rig; post("k").body(BYTES, pattern(MIB)) => "201 run 1");

    idle[0].write_all(&pattern(2 * MIB)).await.unwrap();
    assert_eq!(Reply::read(idle.swap_remove(0)).await.summary(), "201 run 2");
}

#[tokio::test]
async fn an_upload_that_stalls_gives_way_when_the_budget_is_spent() {
    let rig = small_gateway().await;
    let unfinished = post("stalled").body(BYTES, pattern(2 * MIB)).chunked(false);
    let stalled = rig.gateway.begin(&unfinished).await;
    // Requests keep coming, so one of them meets the spent budget however late the upload is read.
    let stalled = tokio::spawn(Reply::read(stalled));
    for run in (1..).take_while(|_| !stalled.is_finished()) {
        exchange!(rig; post(&run.to_string()) => format!("201 run {run}"));
    }
    assert_eq!(stalled.await.unwrap().summary(), "408 request_timeout");
}

#[tokio::test]
async fn slow_responses_of_a_few_bytes_take_a_few_bytes() {
    let rig = small_gateway().await;
    let slow: Vec<_> = (0..50).map(|n| post(&n.to_string()).with("X-Body", "endless")).collect();
    let _clients = join_all(slow.iter().map(|call| rig.gateway.begin(call))).await;
    rig.api.has_begun(slow.len()).await;

    let large = post("k").with("X-Size", MIB / 2).with("X-Body", "chunked");
    for _ in 0..2 {
        assert!(rig.send(&large).await.body == pattern(MIB / 2));
    }
    assert_eq!(rig.api.runs(), slow.len() + 1);
}

#[tokio::test]
async fn responses_that_together_pass_the_budget_are_all_kept() {
    let rig = small_gateway().await;
    let large = |n: usize| post(&n.to_string()).with("X-Size", MIB / 2).with("X-Body", "chunked");
    let calls: Vec<_> = (0..12).map(|n| large(n).with("X-Wait", 1)).collect();
    let clients = join_all(calls.iter().map(|call| rig.gateway.begin(call))).await;
    rig.api.has_begun(calls.len()).await;
    rig.api.proceed();
    join_all(clients.into_iter().map(Reply::read)).await;

    for call in &calls {
        assert!(rig.send(call).await.body == pattern(MIB / 2));
    }
    assert_eq!(rig.api.runs(), calls.len());
}
