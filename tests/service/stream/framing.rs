//! A large call is the same call however its bytes are ordered and paced.

use std::convert::Infallible;

use bytes::Bytes;
use http_body::Frame;
use http_body_util::StreamBody;
use prost::Message;
use rustix::process::Signal;
use tokio_stream::StreamExt;
use tonic::{body::Body, codec::BufferSettings};
use tonic_prost::ProstDecoder;
use tower::ServiceExt;

use super::*;
use crate::{operations::fixtures::metric, support::noise};

/// Opens a stream whose requests are the bytes given to the sender.
async fn open(replica: &Replica) -> (mpsc::UnboundedSender<Vec<u8>>, Stream) {
    let (sender, bytes) = mpsc::unbounded_channel::<Vec<u8>>();
    let frame = |data| Ok::<_, Infallible>(Frame::data(Bytes::from(data)));
    let body = Body::new(StreamBody::new(UnboundedReceiverStream::new(bytes).map(frame)));
    let request = http::Request::post("/semel.v1.Ledger/Stream").body(body).unwrap();
    let (head, body) = replica.channel().oneshot(request).await.unwrap().into_parts();
    let decoder = ProstDecoder::new(BufferSettings::default());
    let responses = Streaming::new_response(decoder, body, head.status, None, None);
    (sender, Stream { requests: None, responses, answers: VecDeque::new(), is_closing: false })
}

/// A gRPC message with one call, which protobuf merges from these parts.
fn message_of(parts: &[Call]) -> Vec<u8> {
    let call: Vec<u8> = parts.iter().flat_map(Message::encode_to_vec).collect();
    let mut message = Vec::new();
    prost::encoding::bytes::encode(1, &call, &mut message);
    [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat()
}

#[tokio::test]
async fn the_last_id_and_request_of_a_large_call_count() {
    let semel = Cluster::start(Store::Embedded, 1, PLAIN).await;
    let (sender, mut stream) = open(&semel).await;
    let large = |key: &str| Ask::Reserve(request(key).body("text/plain", noise(1, 20_000)));
    let cancel = Ask::Cancel(stream_request::Cancel {});
    for (id, parts) in [
        (1, [call(0, large("a")), Call { id: 1, ..Call::default() }]),
        (2, [call(9, commit("token", noise(2, 20_000))), call(2, large("b"))]),
        (3, [Call { tracestate: "a".repeat(20_000), ..Call::default() }, call(3, large("c"))]),
        (4, [call(9, cancel), call(4, large("d"))]),
    ] {
        sender.send(message_of(&parts)).unwrap();
        let (answered, result) = stream.next().await;
        assert_eq!(answered, id);
        reserved(result);
    }
    assert_eq!(metric(&semel, "semel_call_duration_seconds_count", &["Reserve"]).await, Some(4.));
}

#[tokio::test]
async fn a_drain_waits_for_a_large_commit_that_is_still_arriving() {
    let mut semel = Cluster::start(Store::Embedded, 1, PLAIN).await;
    let token = semel.acquire(&request("k")).await.token;
    let (sender, mut stream) = open(&semel).await;
    let mut start = message_of(&[call(1, commit(&token, noise(1, 20_000)))]);
    let rest = start.split_off(15_000);
    sender.send(start).unwrap();
    // This call follows those bytes on the same connection.
    semel.acquire(&request("other")).await;

    semel.process.signal(Signal::TERM);
    stream.is_asked_to_close().await;
    // Once a second, the replica exits if it finds itself idle.
    sleep(Duration::from_millis(2500)).await;
    sender.send(rest).unwrap();
    drop(sender);
    stream.next().await.1.unwrap();
    assert!(semel.replicas[0].process.exit().await.success());
}
