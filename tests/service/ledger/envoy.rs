//! Envoy's rate-limit service, on every store. `tests/envoy` has the tests with a real Envoy.

use envoy_types::pb::{
    envoy::{
        extensions::common::ratelimit::v3::{
            RateLimitDescriptor,
            rate_limit_descriptor::{Entry, RateLimitOverride},
        },
        service::ratelimit::v3::{
            RateLimitRequest, RateLimitResponse,
            rate_limit_response::{Code::OverLimit, rate_limit::Unit},
            rate_limit_service_client::RateLimitServiceClient,
        },
    },
    google::protobuf::UInt64Value,
};
use serde_json::json;

use super::{serving::grpcurl, vocabulary::*};

on_every_store!(
    racing_descriptors_are_charged_together_or_not_at_all,
    a_spent_cost_passes_the_maximum_of_the_count_that_admit_uses,
);

const POLICY: &str = "
    [namespace.default]
    limit.user = { max = 5, window = '1h', per = ['user'] }
    limit.team = { max = 12, window = '1h', per = ['team'] }
    limit.tokens = { max = 100, window = '1h', cost = 'tokens', when = { metered = 'yes' } }
";

fn descriptor(entries: &[(&str, &str)]) -> RateLimitDescriptor {
    let entries =
        entries.iter().map(|&(key, value)| Entry { key: key.into(), value: value.into() });
    RateLimitDescriptor { entries: entries.collect(), ..Default::default() }
}

fn costing(hits: u64, entries: &[(&str, &str)]) -> RateLimitDescriptor {
    RateLimitDescriptor { hits_addend: Some(UInt64Value { value: hits }), ..descriptor(entries) }
}

async fn ask(replica: &Replica, descriptors: Vec<RateLimitDescriptor>) -> RateLimitResponse {
    let request = RateLimitRequest { domain: "default".into(), descriptors, hits_addend: 0 };
    let mut service = RateLimitServiceClient::new(replica.channel());
    service.should_rate_limit(request).await.unwrap().into_inner()
}

async fn racing_descriptors_are_charged_together_or_not_at_all(store: Store) {
    let semel = Cluster::start(store, 3, POLICY).await;
    let users = ["ada", "bob", "cy", "dee"];
    let call = |n: usize| {
        let descriptors = [[("user", users[n % 4])], [("team", "red")]].map(|it| descriptor(&it));
        ask(semel.replica(n), descriptors.into())
    };
    let replies = join_all((0..40).map(call)).await;
    assert_eq!(replies.iter().filter(|reply| reply.overall_code() != OverLimit).count(), 12);

    let standing = ask(&semel, users.map(|user| costing(0, &[("user", user)])).into()).await;
    let used = standing.statuses.iter().map(|status| 5 - status.limit_remaining);
    assert_eq!(used.sum::<u32>(), 12, "{standing:?}");
}

async fn a_spent_cost_passes_the_maximum_of_the_count_that_admit_uses(store: Store) {
    let semel = Cluster::start(store, 2, POLICY).await;
    let caller = [("scope", "ada"), ("metered", "yes")];
    let spent = [&caller[..], &[("semel.cost", "tokens"), ("semel.spent", "true")]].concat();
    for replica in 0..2 {
        let before = ask(semel.replica(replica), vec![descriptor(&caller)]).await;
        assert_ne!(before.overall_code(), OverLimit);
        ask(semel.replica(replica), vec![costing(70, &spent)]).await;
    }
    assert_eq!(ask(&semel, vec![descriptor(&caller)]).await.overall_code(), OverLimit);

    let attributes = pairs(&[("metered", "yes"), ("user", "ada"), ("team", "red")]);
    let request = AdmitRequest { scope: "ada".into(), attributes, ..admit() };
    let reply = semel.ledger().admit(request).await.unwrap().into_inner();
    assert_eq!((reply.admitted, usage_of(&reply.usage, "tokens").used), (false, 140));
}

#[tokio::test]
async fn a_limit_on_hits_addend_refuses_weighted_requests_and_still_counts_them() {
    let policy = "[namespace.default]
        limit.tokens = { max = 10, window = '1h', cost = 'hits_addend' }";
    let semel = Cluster::start(Store::Embedded, 1, policy).await;
    for (hits, is_refused) in [(9, false), (1, false), (4, true)] {
        let reply = ask(&semel, vec![costing(hits, &[("scope", "ada")])]).await;
        assert_eq!(reply.overall_code() == OverLimit, is_refused, "{reply:?}");
        assert_eq!(reply.statuses[0].code(), reply.overall_code());
    }
    let request = AdmitRequest { scope: "ada".into(), ..admit() };
    let reply = semel.ledger().admit(request).await.unwrap().into_inner();
    assert_eq!(usage_of(&reply.usage, "tokens").used, 14);
}

#[tokio::test]
async fn a_path_that_spares_an_overridden_limit_leaves_the_others_in_force() {
    let policy = "[namespace.default]
        limit.account = { max = 10, window = '1h', except = ['GET /health'] }
        limit.address = { max = 1, window = '1m', per = ['address'] }";
    let semel = Cluster::start(Store::Embedded, 1, policy).await;
    let spared = RateLimitDescriptor {
        limit: Some(RateLimitOverride { requests_per_unit: 5, unit: Unit::Hour.into() }),
        ..descriptor(&[("scope", "ada"), ("method", "GET"), ("path", "/health")])
    };
    for is_refused in [false, true] {
        let reply = ask(&semel, vec![spared.clone(), descriptor(&[("address", "a")])]).await;
        assert_eq!(reply.overall_code() == OverLimit, is_refused, "{reply:?}");
        assert_eq!(reply.statuses[0].current_limit, None);
    }
}

/// Reflection has its own copy of Envoy's messages, so this uses every field that the copy has.
#[tokio::test]
async fn grpcurl_speaks_envoys_protocol_by_reflection() {
    let semel = Cluster::start(Store::Embedded, 1, POLICY).await;
    ask(&semel, vec![costing(5, &[("user", "bob")])]).await;
    let call = async |request: serde_json::Value| -> serde_json::Value {
        let method = "envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";
        let reply = grpcurl(&semel, &["-d", &request.to_string()], &[method]).await;
        serde_json::from_str(&reply).expect(&reply)
    };
    let user = |name| json!([{ "key": "user", "value": name }]);

    let reply = call(json!({ "domain": "default", "hitsAddend": 2, "descriptors": [
        { "entries": user("ada"), "limit": { "requestsPerUnit": 9, "unit": "HOUR" } },
        { "entries": user("bob"), "hitsAddend": 3, "isNegativeHits": true },
    ]}))
    .await;
    let current = json!({ "name": "user", "requestsPerUnit": 9, "unit": "HOUR" });
    let status = json!({
        "code": "OK", "currentLimit": current, "limitRemaining": 7, "durationUntilReset": "3600s"
    });
    assert_eq!(
        (&reply["statuses"][0], &reply["statuses"][1]["limitRemaining"]),
        (&status, &json!(3))
    );

    let descriptors = json!([{ "entries": user("cy") }]);
    let reply =
        call(json!({ "domain": "default", "hitsAddend": 6, "descriptors": descriptors })).await;
    assert_eq!(reply["overallCode"], "OVER_LIMIT");
    assert_eq!(reply["responseHeadersToAdd"][0]["key"], "Content-Type");
    assert!(reply["rawBody"].is_string(), "{reply}");
}
