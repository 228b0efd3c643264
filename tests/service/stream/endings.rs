//! How a stream ends, and what becomes of its calls.

use rustix::process::Signal;

use super::*;
use crate::operations::fixtures::{metric, serve};

#[tokio::test]
async fn a_drain_answers_the_calls_that_wait_and_those_still_on_their_way() {
    let mut semel = Cluster::start(Store::Etcd, 1, PLAIN).await;
    let mut stream = Stream::open(&semel).await;
    let mut tokens = Vec::new();
    for key in ["a", "b"] {
        tokens.push(stream.reserve(request(key)).await.reservation.unwrap().token);
    }
    stream.send([call(1, Ask::Reserve(request("a").wait_seconds(60)))]);
    stream.catch_up().await;
    // This Commit keeps the replica from finding itself idle, however slow the test is.
    semel.etcd().freeze(0);
    stream.send([call(2, commit(&tokens[1], "paid"))]);

    semel.process.signal(Signal::TERM);
    stream.is_asked_to_close().await;
    stream.send([call(3, Ask::Reserve(request("c")))]);
    stream.requests = None;
    semel.etcd().thaw(0);
    stream.end().await.unwrap();
    for _ in 1..=3 {
        stream.next().await.1.unwrap();
    }
    assert!(semel.replicas[0].process.exit().await.success());
    assert!(!semel.process.stderr().contains("unfinished"));
}

#[tokio::test]
async fn an_idle_stream_does_not_delay_an_exit() {
    let mut semel = Cluster::start(Store::Embedded, 1, PLAIN).await;
    let _idle = Stream::open(&semel).await;
    semel.process.signal(Signal::TERM);
    assert!(semel.replicas[0].process.exit().await.success());
    assert!(!semel.process.stderr().contains("unfinished"));
}

#[tokio::test]
async fn a_caller_that_will_not_close_an_old_stream_gets_its_answers_and_is_then_cut_off() {
    let semel = serve(PLAIN, |launch| launch.flag("--max-connection-age", "2s")).await;
    let mut stream = Stream::open(&semel).await;
    stream.reserve(request("k")).await;
    stream.is_asked_to_close().await;
    stream.send([call(1, Ask::Reserve(request("k").wait_seconds(11)))]);
    assert_eq!(stream.end().await.unwrap_err().code(), Code::Unavailable);
    assert_eq!(reserved(stream.next().await.1).outcome(), InProgress);
}

#[tokio::test]
async fn cancelling_a_stream_cancels_its_waiting_calls() {
    let semel = Cluster::start(Store::Embedded, 1, PLAIN).await;
    let token = semel.acquire(&request("k")).await.token;
    let (sender, requests) = mpsc::unbounded_channel();
    let calls = vec![call(1, Ask::Reserve(request("k").wait_seconds(60)))];
    sender.send(StreamRequest { calls }).unwrap();
    drop(sender);
    let stream = semel.ledger().stream(UnboundedReceiverStream::new(requests)).await.unwrap();

    drop(stream);
    eventually("it ends", async || metric(&semel, "semel_streams", &[]).await == Some(0.)).await;
    semel.release(&token, true).await.unwrap();
    semel.acquire(&request("k")).await;
}

#[tokio::test]
async fn a_message_over_4_mib_ends_the_stream_after_the_earlier_answers() {
    let semel = Cluster::start(Store::Embedded, 1, PLAIN).await;
    let mut stream = Stream::open(&semel).await;
    stream.send([call(1, Ask::Reserve(request("small")))]);
    stream.send([call(2, Ask::Reserve(request("huge").body("text/plain", vec![0; 4 << 20])))]);
    assert_eq!(stream.end().await.unwrap_err().code(), Code::OutOfRange);
    assert_eq!(reserved(stream.next().await.1).outcome(), Acquired);
    semel.acquire(&request("huge")).await;
}
