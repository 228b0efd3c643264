//! A request with millions of empty entries is refused before it is decoded.

use bytes::Bytes;
use http_body_util::Full;
use prost::encoding::bytes::encode;
use tonic::body::Body;
use tower::ServiceExt;

use crate::ledger::vocabulary::*;

const ENVOY: &str = "envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";

/// One field with this content.
fn field(number: u32, content: impl Into<Vec<u8>>) -> Vec<u8> {
    let mut field = Vec::new();
    encode(number, &content.into(), &mut field);
    field
}

fn empty_entries(number: u32, count: usize) -> Vec<u8> {
    field(number, []).repeat(count)
}

/// Each method, the field that must be blamed, and the request.
pub fn swollen_requests() -> Vec<(&'static str, &'static str, Vec<u8>)> {
    let millions = |number| empty_entries(number, 2_000_000);
    vec![
        ("semel.v1.Ledger/Batch", "items", millions(1)),
        ("semel.v1.Ledger/Reserve", "attributes", millions(6)),
        ("semel.v1.Ledger/Reserve", "claims", millions(8)),
        ("semel.v1.Ledger/Reserve", "labels", millions(9)),
        ("semel.v1.Ledger/Commit", "headers", field(2, millions(2))),
        ("semel.v1.Ledger/Admit", "attributes", millions(5)),
        ("semel.v1.Ledger/UpdateClaims", "take", millions(3)),
        ("semel.v1.Ledger/UpdateClaims", "give_back", millions(4)),
        ("semel.v1.Admin/SetOverride", "subject", field(2, millions(2))),
        (
            "semel.v1.Ledger/Batch",
            "claims",
            field(1, field(1, empty_entries(8, 2000))).repeat(1000),
        ),
        (ENVOY, "descriptors", millions(2)),
        (ENVOY, "entries", field(2, millions(1))),
        // Protobuf merges the copies of a message into one.
        ("semel.v1.Ledger/Commit", "headers", field(2, empty_entries(2, 2000)).repeat(1000)),
    ]
}

pub async fn send(replica: &Replica, method: &str, message: Vec<u8>) -> Result<(), Status> {
    let body = Bytes::from([&[0], &(message.len() as u32).to_be_bytes()[..], &message].concat());
    let request = http::Request::post(format!("/{method}"));
    let request = request.body(Body::new(Full::new(body))).unwrap();
    let reply = replica.channel().oneshot(request).await.unwrap();
    Status::from_header_map(reply.headers()).map_or(Ok(()), Err)
}

#[tokio::test]
async fn every_list_and_map_is_bounded() {
    let semel = Cluster::start(Store::Embedded, 1, PLAIN).await;
    for (method, field, message) in swollen_requests() {
        let problem = assert_bad_request(send(&semel, method, message).await, field);
        assert!(problem.contains("too many entries"), "{problem}");
    }
}

#[tokio::test]
async fn entries_cannot_hide_behind_a_wrong_length() {
    let semel = Cluster::start(Store::Embedded, 1, PLAIN).await;
    let mut item = field(1, empty_entries(8, 2_000_000));
    // The item claims to end right after the start of its Reserve.
    item.splice(..0, [0x0a, 5]);
    let status = send(&semel, "semel.v1.Ledger/Batch", item).await.unwrap_err();
    assert_eq!(status.message(), "the request is not a valid protobuf message");
}
