//! Keys, and what a replay is.

use super::{
    api::pattern,
    rig::{DEFAULT_POLICY, Reply, Rig, exchange, post},
};
use crate::support::{BuildReserve, Cluster, Store, request};

#[tokio::test]
async fn a_replay_is_the_first_response_less_its_cookies() {
    let rig = Rig::start(DEFAULT_POLICY, "").await;
    let call = post("k").with("X-Size", 1000);
    let (mut first, mut replay) = (rig.send(&call).await, rig.send(&call).await);

    assert_eq!((first.status, &first.body[..]), (201, &pattern(1000)[..]));
    assert_eq!(first.headers.get_all("link").iter().collect::<Vec<_>>(), ["</a>", "</b>"]);
    assert_eq!(first.headers["x-file-name"].as_bytes(), b"caf\xe9\t\xe2\x82\xac");
    assert!(!first.headers.contains_key("x-hop"));
    assert_eq!(first.headers.remove("set-cookie").unwrap(), "session=secret");
    assert_eq!(replay.headers.remove("idempotent-replayed").unwrap(), "true");
    assert_eq!((replay.status, replay.headers, replay.body), (201, first.headers, first.body));

    assert_eq!(rig.api.runs(), 1);
    let kept = rig.ledger.get(&request("k").route("POST /payouts")).await.unwrap().response;
    assert!(kept.unwrap().headers.iter().all(|header| header.name != "set-cookie"));
}

#[tokio::test]
async fn a_replay_has_the_length_of_what_it_sends() {
    let rig = Rig::start(DEFAULT_POLICY, "").await;
    for (call, length) in [
        (post("chunked").with("X-Body", "chunked"), Some("5")),
        (post("empty").with("X-Size", 0), Some("0")),
        (post("no content").with("X-Size", 0).with("X-Status", 204), None),
    ] {
        let (first, replay) = (rig.send(&call).await, rig.send(&call).await);
        assert_eq!(replay.summary(), first.summary() + " replayed");
        assert_eq!(replay.headers.get("content-length").map(|it| it.to_str().unwrap()), length);
    }
}

#[tokio::test]
async fn the_upstream_gets_the_request_as_it_was_sent() {
    let rig = Rig::start(DEFAULT_POLICY, "").await;
    let call = post("k").to("PATCH /a%7Eb?x=1&y=%2F").json(r#"{ "b":1, "a":2 }"#).chunked(true);
    exchange!(rig; call.with("X-Forwarded-For", "198.51.100.9") => "201 run 1");

    let seen = rig.api.last();
    assert_eq!(format!("{} {}", seen.method(), seen.uri()), "PATCH /a%7Eb?x=1&y=%2F");
    assert_eq!(seen.body(), r#"{ "b":1, "a":2 }"#);
    assert_eq!(seen.headers()["host"], "api.example");
    assert_eq!(seen.headers()["idempotency-key"], "k");
    assert_eq!(seen.headers()["x-forwarded-for"], "198.51.100.9, 127.0.0.1");
}

#[tokio::test]
async fn duplicates_on_two_gateways_share_one_run() {
    let ledger = Cluster::start(Store::Etcd, 2, "[namespace.default]\nwait = '50s'").await;
    let rig = Rig::on(ledger, "").await;
    let other = rig.another_gateway("").await;
    let call = post("k").with("X-Wait", 1);
    let mut racers = Vec::new();
    for gateway in [&rig.gateway, &other].repeat(4) {
        racers.push(gateway.begin(&call).await);
    }
    rig.api.has_begun(1).await;
    rig.api.proceed();

    for racer in racers {
        assert_eq!(Reply::read(racer).await.text(), "run 1");
    }
    assert_eq!(rig.api.runs(), 1);
}
