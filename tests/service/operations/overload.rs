//! Callers who send or read slowly fill only bounded memory, and stop nobody else.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::{
    future::{join_all, select_all},
    stream::{self, FuturesUnordered, StreamExt},
};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use hyper::{body::Incoming, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use semel::proto::{CommitRequest, ErrorReason, Outcome};
use tokio::net::TcpStream;
use tonic::{Code, Status, body::Body};
use tonic_types::StatusExt;

use super::fixtures::{POLICY, is_serving, metric, serve};
use crate::support::{BuildReserve, Replica, reason, request, response};

/// An HTTP/2 connection that takes a reply's headers and leaves the rest unread.
struct SlowCaller {
    sender: http2::SendRequest<Body>,
}

impl SlowCaller {
    async fn connect(replica: &Replica) -> Self {
        let io = TokioIo::new(TcpStream::connect(replica.address).await.unwrap());
        let mut builder = http2::Builder::new(TokioExecutor::new());
        let (sender, connection) =
            builder.initial_stream_window_size(1024).handshake(io).await.unwrap();
        tokio::spawn(connection);
        Self { sender }
    }

    /// Announces a request of `length` bytes and sends `message`, a byte of its prefix at first.
    fn call(
        &mut self,
        method: &str,
        length: usize,
        message: &[u8],
    ) -> impl Future<Output = hyper::Result<http::Response<Incoming>>> + use<> {
        let chunks = [vec![0], [&(length as u32).to_be_bytes(), message].concat()];
        let frames = chunks.map(|chunk| Ok::<_, Infallible>(Frame::data(Bytes::from(chunk))));
        let frames = stream::iter(frames).chain(stream::pending());
        let frames = frames.take(if message.len() == length { 2 } else { 3 });
        let request = http::Request::post(format!("http://semel/semel.v1.Ledger/{method}"));
        self.sender.send_request(request.body(Body::new(StreamBody::new(frames))).unwrap())
    }
}

/// Sends each call once, so that a refusal fails the test.
async fn serves_small_and_large_calls(replica: &Replica) {
    let large = request("large").body("text/plain", vec![0; 1_000_000]);
    for request in [request("small"), large] {
        let reply = replica.ledger().reserve(request).await.unwrap().into_inner();
        let (token, response) = (reply.reservation.unwrap().token, response(vec![0; 1_000_000]));
        let commit = CommitRequest { token, response: Some(response), ..Default::default() };
        replica.ledger().commit(commit).await.unwrap();
    }
    assert!(is_serving(replica.channel()).await.unwrap());
}

fn status(reply: hyper::Result<http::Response<Incoming>>) -> Status {
    Status::from_header_map(reply.unwrap().headers()).expect("the call fails")
}

#[tokio::test]
async fn requests_that_announce_much_and_send_nothing_stop_nobody_and_time_out() {
    let cluster = serve(POLICY, |launch| launch).await;
    let mut stalled = Vec::new();
    for _ in 0..40 {
        stalled.push(SlowCaller::connect(&cluster).await.call("Commit", 4 << 20, b""));
    }
    serves_small_and_large_calls(&cluster).await;
    for reply in join_all(stalled).await {
        assert_eq!(status(reply).code(), Code::DeadlineExceeded);
    }
}

#[tokio::test]
async fn a_caller_who_stalls_just_before_the_end_fills_only_its_own_share() {
    let cluster = serve(POLICY, |launch| launch).await;
    let (mut slow, most) = (SlowCaller::connect(&cluster).await, vec![0; (4 << 20) - 1]);
    let mut stalled = FuturesUnordered::new();
    for method in ["Commit", "Reserve"] {
        stalled.extend((0..15).map(|_| slow.call(method, 4 << 20, &most)));
    }
    let refusal = status(stalled.next().await.unwrap());
    assert_eq!(reason(&refusal), ErrorReason::Overloaded);
    assert!(refusal.get_details_retry_info().is_some());
    serves_small_and_large_calls(&cluster).await;
}

#[tokio::test]
async fn connections_that_fill_a_budget_together_give_way_before_they_time_out() {
    let cluster = serve(POLICY, |launch| launch).await;
    let (most, mut stalled) = (vec![0; (4 << 20) - 1], Vec::new());
    // These just fit, so none is refused for growing.
    for _ in 0..11 {
        stalled.push(SlowCaller::connect(&cluster).await.call("Commit", 4 << 20, &most));
    }
    let (first, ..) = select_all(stalled.into_iter().map(Box::pin)).await;
    assert_eq!(reason(&status(first)), ErrorReason::Overloaded);
    serves_small_and_large_calls(&cluster).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn thousands_of_small_calls_at_once_do_not_end_their_connection() {
    let cluster = serve(POLICY, |launch| launch).await;
    cluster.complete(&request("k"), response("paid")).await;
    // The calls pile up unread while the replica is stopped, as they do when it is busy.
    cluster.process.signal(rustix::process::Signal::STOP);
    let calls = (0..2000).map(|_| {
        let mut ledger = cluster.ledger();
        tokio::spawn(async move {
            ledger.commit(CommitRequest { token: "x".into(), ..Default::default() }).await
        })
    });
    let calls: Vec<_> = calls.collect();
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    cluster.process.signal(rustix::process::Signal::CONT);
    for result in join_all(calls).await {
        assert_eq!(reason(&result.unwrap().unwrap_err()), ErrorReason::BadRequest);
    }
}

#[tokio::test]
async fn unread_replays_are_bounded_and_stop_no_other_call() {
    let cluster = serve(POLICY, |launch| launch).await;
    cluster.complete(&request("large"), response(vec![0; 1_000_000])).await;
    let (mut slow, replay) =
        (SlowCaller::connect(&cluster).await, request("large").encode_to_vec());
    let mut unread = Vec::new();
    let refusal = loop {
        let reply = slow.call("Reserve", replay.len(), &replay).await.unwrap();
        match Status::from_header_map(reply.headers()) {
            Some(refusal) => break refusal,
            None => unread.push(reply),
        }
        assert!(unread.len() < 64, "nothing bounds the replies");
    };
    assert_eq!(reason(&refusal), ErrorReason::Overloaded);
    assert_eq!(metric(&cluster, "semel_rejections_total", &["OVERLOADED"]).await, Some(1.0));
    cluster.complete(&request("small"), response("paid")).await;
    assert_eq!(cluster.outcome(&request("small")).await, Outcome::Replayed);

    let read = unread.pop().unwrap().into_body().collect().await.unwrap().to_bytes();
    assert!(read.len() > 1_000_000);
    assert_eq!(cluster.outcome(&request("large")).await, Outcome::Replayed);
}
