//! What a fixture holds. Every version's fixture must pass [`check`], so take nothing out of it.

use serde::{Deserialize, Serialize};

use crate::{ledger::vocabulary::*, support::noise};

pub const POLICY: &str = r#"
    [namespace.default]
    hold = "1h"
    aliases = { "/old" = "/new" }
    limit.sliding = { max = 10, window = "24h", routes = ["* /limited"] }
    limit.fixed = { max = 10, window = "24h", routes = ["* /limited"], algorithm = "fixed" }
    limit.bucket = { max = 10, window = "24h", routes = ["* /limited"], algorithm = "bucket" }
    quota.projects = { max = 5, per = ["account"] }

    [namespace.exact]
    fingerprint = "bytes"
"#;

/// What callers were given, and may bring to a later version.
#[derive(Serialize, Deserialize)]
pub struct Tokens {
    committed: String,
    record_id: String,
    held: String,
    claiming: String,
}

/// A request as it was committed, one that is the same to the ledger, and one that conflicts.
fn fingerprints(scope: &str) -> [[ReserveRequest; 3]; 7] {
    let key = |key| request(key).scope(scope);
    let digest = |digest: &'static str| {
        let content = Some(payload::Content::Digest(digest.into()));
        key("digest").with(|it| it.payload = Some(Payload { content, ..Default::default() }))
    };
    let upload = |(boundary, file)| {
        let part = "Content-Disposition: form-data; name=\"file\"; filename=\"a.txt\"";
        let body = format!("--{boundary}\r\n{part}\r\n\r\n{file}\r\n--{boundary}--\r\n");
        key("upload").body(&format!("multipart/form-data; boundary={boundary}"), body)
    };
    [
        [r#"{"b":[10.50,null],"a":"é"}"#, r#"{ "a": "\u00e9", "b": [10.5, null] }"#, "{}"]
            .map(|body| key("json").json(body)),
        ["b=x+y&a=1", "a=1&b=x%20y", "a=2"]
            .map(|body| key("form").body("application/x-www-form-urlencoded", body)),
        [("one", "abc"), ("two", "abc"), ("one", "abd")].map(upload),
        ["POST /old/1?b=2&a=1", "post /new/1?a=1&b=2", "POST /old/1?a=2"]
            .map(|route| key("query").route(route)),
        ["abc", "abc", "abd"].map(digest),
        ["abc", "abc", "abd"].map(|body| key("événement").route("").body("text/plain", body)),
        ["[1]", "[1]", "[ 1]"].map(|body| key("bytes").namespace("exact").json(body)),
    ]
}

/// Kept as it is, compressed, and under a key of its own.
fn responses() -> [(&'static str, Response); 3] {
    let headers = vec![Header { name: "location".into(), value: "/payments/1".into() }];
    [
        ("small", Response { headers, ..response("paid") }),
        ("compressed", response("paid ".repeat(200_000))),
        ("apart", response(noise(1, 4200))),
    ]
}

fn limited(scope: &str) -> AdmitRequest {
    AdmitRequest { scope: scope.into(), path: "/limited".into(), ..admit() }
}

/// The claims of no record: one for ever, one until 2100, and one that ends before it is checked.
fn claims() -> [Claim; 3] {
    let until = |resource, seconds| Claim {
        expire_time: Some(prost_types::Timestamp { seconds, nanos: 0 }),
        ..claim("projects", resource)
    };
    [claim("projects", "kept"), until("lasting", 4_102_444_800), until("over", 1_767_269_100)]
}

pub async fn write(semel: &Replica, scope: &str) -> Tokens {
    let (key, owner) = (|key| request(key).scope(scope), Owner::account(scope));
    for [first, ..] in fingerprints(scope) {
        semel.complete(&first, response("paid")).await;
    }
    for (name, response) in responses() {
        semel.complete(&key(name), response).await;
    }
    semel.complete(&key("omitted"), Response { body_omitted: true, ..response("") }).await;
    let committed = semel.complete(&key("labelled").label("order", "1042"), response("")).await;

    let held = semel.acquire(&key("held").attempt_id("first")).await.token;
    let abandoned = semel.acquire(&key("abandoned")).await.token;
    semel.extend(saving(&abandoned, 2, "charged")).await.unwrap();
    semel.release(&abandoned, false).await.unwrap();
    semel.release(&semel.acquire(&key("freed")).await.token, true).await.unwrap();

    assert_eq!(semel.admitted_of(3, &limited(scope)).await, 3);
    assert!(semel.update(owner.take(claims())).await.applied);
    let claiming = owner.request("claiming").scope(scope).claiming(claim("projects", "made"));
    let claiming = semel.acquire(&claiming).await.token;
    semel.set_override("", "sliding", &pairs(&[("scope", scope)]), Some(20)).await.unwrap();
    semel.set_override("", "projects", &owner.attributes, Some(7)).await.unwrap();
    Tokens { committed: committed.token, record_id: committed.record_id, held, claiming }
}

pub async fn check(semel: &Replica, scope: &str, tokens: &Tokens) {
    check_committed(semel, scope, tokens).await;
    check_uncommitted(semel, scope, tokens).await;
    check_counters(semel, scope, tokens).await;
}

async fn check_committed(semel: &Replica, scope: &str, tokens: &Tokens) {
    let key = |key| request(key).scope(scope);
    for [first, same, other] in fingerprints(scope) {
        for (request, outcome) in [(first, Replayed), (same, Replayed), (other, Conflict)] {
            assert_eq!(semel.outcome(&request).await, outcome, "{request:?}");
        }
    }
    for (name, response) in responses() {
        assert!(semel.get(&key(name)).await.unwrap().response == Some(response), "{name}");
    }
    assert_eq!(semel.outcome(&key("omitted")).await, NotReplayable);

    let record = semel.get(&key("labelled")).await.unwrap();
    assert_eq!((&record.id, record.labels), (&tokens.record_id, pairs(&[("order", "1042")])));
    semel.commit(&tokens.committed, response("")).await.expect("a repeat is recognised");
    assert_fails(
        semel.commit(&tokens.committed, response("?")).await,
        ErrorReason::AlreadyCommitted,
    );
}

async fn check_uncommitted(semel: &Replica, scope: &str, tokens: &Tokens) {
    let key = |key| request(key).scope(scope);
    assert_eq!(semel.outcome(&key("held").resuming()).await, InProgress);
    assert_eq!(semel.acquire(&key("held").attempt_id("first")).await.token, tokens.held);
    semel.commit(&tokens.held, response("paid")).await.unwrap();

    assert_eq!(semel.outcome(&key("abandoned")).await, Unresolved);
    let resumed = semel.acquire(&key("abandoned").resuming()).await;
    assert_eq!((resumed.attempt, resumed.checkpoint), (2, checkpoint(2, "charged")));
    assert_eq!(semel.acquire(&key("freed").json("[]")).await.attempt, 1);
}

async fn check_counters(semel: &Replica, scope: &str, tokens: &Tokens) {
    let usage = semel.admit(&AdmitRequest { cost: Some(0), ..limited(scope) }).await.usage;
    for (rule, max) in [("sliding", 20), ("fixed", 10), ("bucket", 10)] {
        let usage = usage_of(&usage, rule);
        assert_eq!((usage.used, usage.max), (3, max), "{rule}");
    }

    let owner = Owner::account(scope);
    assert_eq!(semel.resources(&owner, "projects").await, ["kept", "lasting", "made"]);
    let claiming = request("claiming").scope(scope);
    let stored = semel.get(&claiming).await.unwrap();
    semel.release(&tokens.claiming, true).await.unwrap();
    let anew = semel.acquire(&claiming).await;
    assert_eq!((anew.key_id, anew.fingerprint), (stored.key_id, stored.fingerprint));
    assert_eq!(semel.claims(&owner, "projects").await, claims()[..2]);
    let usage = semel.update(owner.give_back([claim("projects", "kept")])).await.usage;
    assert_eq!((usage[0].used, usage[0].max), (1, 7));

    let list = || async { semel.admin().list_overrides(ListOverridesRequest::default()).await };
    let wanted = Override {
        rule: "projects".into(),
        subject: owner.attributes,
        max: Some(7),
        ..Default::default()
    };
    assert!(patiently(list).await.unwrap().overrides.contains(&wanted));
}
