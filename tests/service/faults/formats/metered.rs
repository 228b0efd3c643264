//! What fixtures from version 0.2.0 hold as well. Take nothing out of [`check`].

use serde::{Deserialize, Serialize};

use crate::ledger::vocabulary::*;

pub const POLICY: &str = r#"
    [namespace.metered]
    hold = "1h"
    fingerprint_ignores = ["/sent", "query:sent"]
    limit.month = { max = 9, max_for = { tier = { gold = 1000 } }, cost = "tokens", period = "month", time_zone = "Asia/Tokyo", billing_day = "renews" }
    limit.sliding = { max = 1000, cost = "tokens", window = "24h" }
    limit.running = { max = 3, algorithm = "concurrent" }
"#;
/// The policy ends with this while it is written under, and not when it is opened.
pub const REMOVED: &str = "quota.removed = { max = 5, per = ['account'] }";

const NAMESPACE: &str = "metered";
/// The start of 2100, and a time between the writing and the opening.
const LASTING: i64 = 4_102_444_800;
const OVER: i64 = 1_767_269_100;

#[derive(Serialize, Deserialize)]
pub struct Tokens {
    settled_ticket: String,
    open_ticket: String,
    held: String,
    key_id: String,
}

fn plan() -> std::collections::BTreeMap<String, String> {
    pairs(&[("tier", "gold"), ("renews", "15")])
}

fn key(scope: &str, key: &str) -> ReserveRequest {
    request(key).namespace(NAMESPACE).scope(scope).with(|it| it.attributes = plan())
}

/// Requests that differ only in what the policy ignores.
fn sent(scope: &str, time: u32) -> ReserveRequest {
    let request = key(scope, "sent").route(&format!("POST /payments?sent={time}"));
    request.json(&format!(r#"{{"amount":5,"sent":{time}}}"#))
}

pub async fn write(semel: &Replica, scope: &str) -> Tokens {
    let key_id = semel.complete(&sent(scope, 1), response("paid")).await.key_id;
    let token = semel.acquire(&key(scope, "released")).await.token;
    let release = ReleaseRequest { token, reason: "timed out".into(), ..Default::default() };
    patiently(|| async { semel.ledger().release(release.clone()).await }).await.unwrap();

    let (namespace, attributes) = (NAMESPACE.into(), plan());
    let call =
        AdmitRequest { namespace, scope: scope.into(), attributes, costs: tokens(100), ..admit() };
    let settled_ticket = semel.admit(&call).await.ticket;
    semel.settle(&settled_ticket, 10).await.unwrap();
    let open_ticket = semel.admit(&call).await.ticket;
    let held = semel.acquire(&key(scope, "held").with(|it| it.costs = tokens(300))).await.token;

    for (rule, seconds) in [("running", LASTING), ("sliding", OVER)] {
        let change = Override {
            rule: rule.into(),
            subject: pairs(&[("scope", scope)]),
            max: Some(5000),
            expire_time: Some(prost_types::Timestamp { seconds, nanos: 0 }),
        };
        let call = SetOverrideRequest { namespace: NAMESPACE.into(), r#override: Some(change) };
        patiently(|| async { semel.admin().set_override(call.clone()).await }).await.unwrap();
    }
    let owner = Owner { namespace: NAMESPACE, ..Owner::account(scope) };
    assert!(semel.update(owner.take([claim("removed", "stranded")])).await.applied);
    Tokens { settled_ticket, open_ticket, held, key_id }
}

pub async fn check(semel: &Replica, scope: &str, given: &Tokens) {
    assert_eq!(replayed(&semel.reserve(&sent(scope, 2)).await), "paid");
    assert_eq!(semel.get(&sent(scope, 1)).await.unwrap().key_id, given.key_id);
    assert_eq!(semel.get(&key(scope, "released")).await.unwrap().release_reason, "timed out");
    assert_eq!(usage(semel, scope).await, [(410, 1000), (410, 1000), (2, 5000)]);

    semel.settle(&given.settled_ticket, 500).await.unwrap();
    semel.settle(&given.open_ticket, 20).await.unwrap();
    let (token, response) = (given.held.clone(), Some(response("paid")));
    let commit = CommitRequest { token, response, costs: tokens(30), ..Default::default() };
    patiently(|| async { semel.ledger().commit(commit.clone()).await }).await.unwrap();
    assert_eq!(usage(semel, scope).await, [(60, 1000), (60, 1000), (0, 5000)]);

    let call = ListStrandedClaimsRequest { namespace: NAMESPACE.into(), ..Default::default() };
    let list = || async { semel.admin().list_stranded_claims(call.clone()).await };
    let stranded = patiently(list).await.unwrap().subjects;
    let of_both_scopes: Vec<_> = stranded.iter().map(|it| (&*it.quota, it.claims)).collect();
    assert_eq!(of_both_scopes, [("removed", 1); 2]);
}

/// What is used of each limit, and its maximum.
async fn usage(semel: &Replica, scope: &str) -> [(u64, u64); 3] {
    let call =
        GetUsageRequest { namespace: NAMESPACE.into(), scope: scope.into(), attributes: plan() };
    let reply = patiently(|| async { semel.ledger().get_usage(call.clone()).await }).await.unwrap();
    ["month", "sliding", "running"]
        .map(|rule| usage_of(&reply.usage, rule))
        .map(|it| (it.used, it.max))
}

/// What version 0.1.0 makes of these records, under a policy without the settings that it lacks.
pub async fn check_on_the_first_release(semel: &Replica, scope: &str, given: &Tokens) {
    assert_eq!(replayed(&semel.reserve(&sent(scope, 1)).await), "paid");
    assert_eq!(semel.outcome(&sent(scope, 2)).await, Conflict);
    assert_eq!(semel.outcome(&key(scope, "released")).await, Unresolved);
    semel.commit(&given.held, response("paid")).await.unwrap();
    semel.complete(&key(scope, "new"), response("paid")).await;
}
