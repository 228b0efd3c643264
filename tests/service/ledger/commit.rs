//! Commit, and the replays that follow it.

use super::vocabulary::*;

on_every_store!(
    a_response_replays_exactly_as_committed,
    an_unset_response_replays_as_an_empty_one,
    the_first_committed_response_stands,
    a_body_that_is_not_kept_leaves_the_key_done,
    a_damaged_token_changes_nothing,
);

fn headers(headers: &[(&str, &str)]) -> Vec<Header> {
    headers.iter().map(|&(name, value)| Header { name: name.into(), value: value.into() }).collect()
}

async fn a_response_replays_exactly_as_committed(store: Store) {
    let policy = "[namespace.default]\n[namespace.own]\nreplay_header = 'X-Again'";
    let semel = Cluster::start(store, 2, policy).await;
    let committed = Response {
        status: 402,
        headers: headers(&[("Set-Cookie", "b=2"), ("x-empty", ""), ("Set-Cookie", "a=1")]),
        ..response((0..=u8::MAX).cycle().take(10_000).collect::<Vec<_>>())
    };
    for (namespace, marker) in [("default", "Idempotent-Replayed"), ("own", "X-Again")] {
        let payment = request("k").namespace(namespace);
        semel.complete(&payment, committed.clone()).await;

        let mut replay = semel.replica(1).reserve(&payment).await.response.unwrap();
        let added = replay.headers.split_off(committed.headers.len());
        assert_eq!(replay, committed);
        assert_eq!((added.len(), header(&added, marker).unwrap().as_str()), (1, "true"));
    }
}

async fn an_unset_response_replays_as_an_empty_one(store: Store) {
    let semel = Cluster::start(store, 1, PLAIN).await;
    let token = semel.acquire(&request("k")).await.token;
    semel.ledger().commit(CommitRequest { token, ..Default::default() }).await.unwrap();

    let replay = semel.reserve(&request("k")).await;
    assert_eq!(replayed(&replay), "");
    assert_eq!(replay.response.unwrap().status, 0);
}

async fn the_first_committed_response_stands(store: Store) {
    let semel = Cluster::start(store, 2, PLAIN).await;
    let token = semel.complete(&request("k"), response("paid")).await.token;
    let other = semel.replica(1);

    assert!(!other.commit(&token, response("paid")).await.unwrap().body_omitted);
    let done = ErrorReason::AlreadyCommitted;
    assert_fails(other.commit(&token, response("declined")).await, done);
    assert_fails(other.commit(&token, Response { status: 500, ..response("paid") }).await, done);
    assert_fails(other.extend(extension(&token, 5)).await, done);
    assert_fails(other.release(&token, true).await, done);
    assert_eq!(replayed(&semel.reserve(&request("k").resuming()).await), "paid");
}

async fn a_body_that_is_not_kept_leaves_the_key_done(store: Store) {
    let semel = Cluster::start(store, 1, "namespace.default.max_response_bytes = 1000").await;
    let padding = headers(&[("X-Padding", &"p".repeat(600))]);
    let too_large = [
        ("body", response([b'b'; 1001])),
        ("body and headers", Response { headers: padding, ..response([b'b'; 600]) }),
    ];
    for (key, large) in too_large {
        let token = semel.acquire(&request(key)).await.token;
        for _ in 0..2 {
            assert!(semel.commit(&token, large.clone()).await.unwrap().body_omitted, "{key}");
        }
    }
    semel.complete(&request("withheld"), Response { body_omitted: true, ..response("") }).await;

    for key in ["body", "body and headers", "withheld"] {
        let retry = semel.reserve(&request(key).resuming()).await;
        assert_eq!(refused(&retry), (NotReplayable, 410, "idempotency_response_not_kept"));
        let kept = semel.get(&request(key)).await.unwrap().response.unwrap();
        assert_eq!((kept.status, kept.body_omitted, kept.body.len()), (201, true, 0));
    }
    semel.complete(&request("fits"), response([b'b'; 1000])).await;
    assert_eq!(replayed(&semel.reserve(&request("fits")).await).len(), 1000);
}

async fn a_damaged_token_changes_nothing(store: Store) {
    let semel = Cluster::start(store, 1, PLAIN).await;
    let held = semel.acquire(&request("k")).await;

    for token in ["", "not a token", "é", &held.token[..8], &"A".repeat(100_000)] {
        assert_bad_request(semel.commit(token, response("forged")).await, "token");
        assert_bad_request(semel.extend(extension(token, 5)).await, "token");
        assert_bad_request(semel.release(token, true).await, "token");
    }
    let mut damaged = vec![held.record_id];
    for index in (0..held.token.len() - 1).step_by(5) {
        let mut token = held.token.clone();
        token.replace_range(index..=index, if &token[index..=index] == "a" { "b" } else { "a" });
        damaged.push(token);
    }
    for token in damaged {
        let status = semel.commit(&token, response("forged")).await.unwrap_err();
        assert!(matches!(status.code(), Code::InvalidArgument | Code::FailedPrecondition));
    }
    assert_eq!(semel.state(&request("k")).await, State::InProgress);
}
