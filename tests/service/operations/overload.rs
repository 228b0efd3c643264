//! Callers who send or read slowly fill only bounded memory, and Commits outlast Reserves.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::stream::{self, StreamExt};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use hyper::{body::Incoming, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use semel::proto::{CommitRequest, ErrorReason, Outcome};
use tokio::{net::TcpStream, task::JoinHandle};
use tonic::{Status, body::Body};
use tonic_types::StatusExt;

use super::fixtures::{POLICY, is_serving, metric, serve};
use crate::support::{BuildReserve, Replica, eventually, reason, request, response};

/// An HTTP/2 connection that takes a reply's headers and leaves the rest unread.
struct SlowCaller {
    sender: http2::SendRequest<Body>,
    connection: JoinHandle<hyper::Result<()>>,
}

impl SlowCaller {
    async fn connect(replica: &Replica) -> Self {
        let io = TokioIo::new(TcpStream::connect(replica.address).await.unwrap());
        let mut builder = http2::Builder::new(TokioExecutor::new());
        let (sender, connection) =
            builder.initial_stream_window_size(1024).handshake(io).await.unwrap();
        Self { sender, connection: tokio::spawn(connection) }
    }

    /// Declares a Reserve of `length` bytes and sends `message`, a byte of its prefix at first.
    fn reserve(
        &mut self,
        length: usize,
        message: &[u8],
    ) -> impl Future<Output = hyper::Result<http::Response<Incoming>>> + use<> {
        let chunks = [vec![0], [&(length as u32).to_be_bytes(), message].concat()];
        let frames = chunks.map(|chunk| Ok::<_, Infallible>(Frame::data(Bytes::from(chunk))));
        let frames = stream::iter(frames).chain(stream::pending());
        let frames = frames.take(if message.len() == length { 2 } else { 3 });
        let request = http::Request::post("http://semel/semel.v1.Ledger/Reserve");
        self.sender.send_request(request.body(Body::new(StreamBody::new(frames))).unwrap())
    }
}

#[tokio::test]
async fn unfinished_requests_push_out_reserves_before_commits() {
    let cluster = serve(POLICY, |launch| launch).await;
    let token = cluster.acquire(&request("held").hold_seconds(600)).await.token;
    let mut slow = SlowCaller::connect(&cluster).await;
    let stalled: Vec<_> = (0..40).map(|_| slow.reserve(4 << 20, b"")).collect();

    let is_refused = async || cluster.ledger().reserve(request("held")).await.is_err();
    eventually("Reserves are refused", is_refused).await;
    let refusal = cluster.ledger().reserve(request("new")).await.unwrap_err();
    assert_eq!(reason(&refusal), ErrorReason::Overloaded);
    assert!(refusal.get_details_retry_info().is_some());
    let response = Some(response(vec![0; 1_000_000]));
    cluster.ledger().commit(CommitRequest { token, response, ..Default::default() }).await.unwrap();
    assert!(is_serving(cluster.channel()).await.unwrap());

    slow.connection.abort();
    drop((slow, stalled));
    assert_eq!(cluster.acquire(&request("new")).await.attempt, 1);
}

#[tokio::test]
async fn unread_replays_are_bounded_and_stop_no_other_call() {
    let cluster = serve(POLICY, |launch| launch).await;
    cluster.complete(&request("large"), response(vec![0; 1_000_000])).await;
    let (mut slow, replay) =
        (SlowCaller::connect(&cluster).await, request("large").encode_to_vec());
    let mut unread = Vec::new();
    let refusal = loop {
        let reply = slow.reserve(replay.len(), &replay).await.unwrap();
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
