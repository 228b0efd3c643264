//! Exempt requests, which flow in both directions at once.

use tokio::io::AsyncWriteExt;

use super::rig::{Call, DEFAULT_POLICY, Rig, call, exchange, get, post, read_through};

fn upgrading(call: Call, protocol: &str) -> Call {
    call.with("Connection", "Upgrade, close").with("Upgrade", protocol)
}

#[tokio::test]
async fn an_exempt_request_streams() {
    let policy = "[namespace.default]\nrequire_json = true\nexempt = ['POST /uploads']";
    let rig = Rig::start(policy, "--max-body-bytes 4 --attribute amount=json:/amount").await;
    let upload = call("POST /uploads").with("X-Echo", 1).body("text/plain", "first part");
    let mut client = rig.gateway.begin(&upload.chunked(false)).await;
    assert!(read_through(&mut client, "first part").await.starts_with("HTTP/1.1 200"));

    client.write_all(b"6\r\nsecond\r\n").await.unwrap();
    read_through(&mut client, "second").await;
    client.write_all(b"0\r\n\r\n").await.unwrap();
    read_through(&mut client, "0\r\n\r\n").await;
}

#[tokio::test]
async fn an_exempt_response_streams_even_when_its_request_has_a_key() {
    let rig = Rig::start(DEFAULT_POLICY, "").await;
    let events = get("/events").with("Idempotency-Key", "k").with("X-Body", "endless");
    read_through(&mut rig.gateway.begin(&events).await, "run 1").await;
    read_through(&mut rig.gateway.begin(&events).await, "run 2").await;
}

#[tokio::test]
async fn a_head_request_keeps_its_length() {
    let rig = Rig::start(DEFAULT_POLICY, "").await;
    let reply = rig.send(&call("HEAD /report").with("X-Size", 500)).await;
    assert_eq!(reply.headers["content-length"], "500");
    assert!(reply.body.is_empty());
}

#[tokio::test]
async fn a_websocket_passes_within_the_limits() {
    let rig = Rig::start("[namespace.default.limit.sockets]\nmax = 1\nwindow = '24h'", "").await;
    let handshake = upgrading(get("/feed"), "websocket");
    let mut client = rig.gateway.begin(&handshake.clone().with("Connection", "Upgrade")).await;
    let head = read_through(&mut client, "\r\n\r\n").await;
    assert!(head.starts_with("HTTP/1.1 101") && head.contains("upgrade: websocket"), "{head}");

    client.write_all(b"a frame").await.unwrap();
    read_through(&mut client, "a frame").await;
    exchange!(rig; handshake => "429 rate_limited");
}

#[tokio::test]
async fn no_other_tunnel_is_opened() {
    let rig = Rig::start(DEFAULT_POLICY, "").await;
    exchange!(rig;
        upgrading(get("/"), "h2c") => "201 run 1",
        upgrading(post("k"), "websocket") => "201 run 2",
    );
}
