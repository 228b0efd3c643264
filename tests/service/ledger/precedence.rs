//! When several rows of the decision table apply, the first wins; and what each row charges.

use super::vocabulary::*;

on_every_store!(
    a_malformed_call_is_an_error_even_for_a_known_key,
    a_spent_limit_on_all_requests_refuses_all_but_a_call_sent_again,
    an_exempt_request_meets_only_ceilings_and_limits,
    a_known_key_is_answered_before_any_other_rule,
    a_new_key_meets_ceilings_then_limits_then_quotas,
    a_takeover_meets_limits_but_not_ceilings_or_quotas,
    each_outcome_charges_the_limits_that_count_it,
);

const POLICY: &str = r#"
    [namespace.default]
    hold = "10m"
    require_json = true
    limit.requests = { max = 100, window = "1h", counts = "all" }
    limit.work = { max = 50, window = "1h" }
    quota.projects = { max = 1, per = ["account"] }
    ceiling.amount = { routes = ["* /payments"], attribute = "amount", max = "10" }
"#;

fn payment(key: &str) -> ReserveRequest {
    Owner::account("acme").request(key).attribute("amount", "10")
}

/// A payment that the ceiling and the quota would both refuse.
fn excessive(key: &str) -> ReserveRequest {
    payment(key).attribute("amount", "11").claiming(claim("projects", "second"))
}

/// A ledger with a full quota, and a record in each state.
async fn start(store: Store) -> Cluster {
    let semel = Cluster::start(store, 1, POLICY).await;
    semel.acquire(&held()).await;
    semel.abandon(&payment("abandoned")).await;
    semel.complete(&payment("committed"), response("paid")).await;
    semel.complete(&payment("omitted"), Response { body_omitted: true, ..response("") }).await;
    semel
}

fn held() -> ReserveRequest {
    payment("held").attempt_id("holder").claiming(claim("projects", ""))
}

async fn used(semel: &Replica) -> [u64; 2] {
    [semel.usage("requests").await.used, semel.usage("work").await.used]
}

async fn spend_the_work_limit(semel: &Replica) {
    let rest = semel.usage("work").await.remaining;
    assert!(semel.admit(&AdmitRequest { cost: Some(rest), ..admit() }).await.admitted);
}

async fn a_malformed_call_is_an_error_even_for_a_known_key(store: Store) {
    let semel = start(store).await;
    let before = used(&semel).await;
    for known in [held(), payment("committed"), payment("").route("GET /payments")] {
        assert_bad_request(semel.try_reserve(&known.clone().hold_seconds(0)).await, "hold");
        assert_bad_request(semel.try_reserve(&known.claiming(claim("unknown", ""))).await, "quota");
    }
    assert_eq!(used(&semel).await, before);
}

async fn a_spent_limit_on_all_requests_refuses_all_but_a_call_sent_again(store: Store) {
    let semel = start(store).await;
    let rest = semel.usage("requests").await.remaining;
    assert_eq!(semel.outcome(&payment("committed").costing(rest)).await, Replayed);

    for request in [
        payment("k").route("GET /payments"),
        payment(""),
        payment("committed").json("[]"),
        payment("committed"),
        payment("held").wait_seconds(60),
        payment("abandoned"),
        excessive("new"),
        payment("new"),
    ] {
        let reply = semel.reserve(&request).await;
        assert_eq!(refused(&reply), (RateLimited, 429, "rate_limited"), "{request:?}");
        assert_eq!(reply.refusal.unwrap().rule, "requests");
    }
    let claims = semel.claims(&Owner::account("acme"), "projects").await;
    assert_eq!(semel.acquire(&held()).await.claims, claims);
    assert_bad_request(semel.try_reserve(&payment("new").hold_seconds(0)).await, "hold");
    assert_eq!(used(&semel).await, [100, 4]);
}

async fn an_exempt_request_meets_only_ceilings_and_limits(store: Store) {
    let semel = start(store).await;
    let read = |key| payment(key).route("GET /payments");
    let acme = Owner::account("acme");
    let claims = semel.claims(&acme, "projects").await;

    assert_eq!(semel.outcome(&read("bad\nkey").json("{")).await, Exempt);
    assert_eq!(semel.outcome(&read("").claiming(claim("projects", "second"))).await, Exempt);
    assert_eq!(semel.claims(&acme, "projects").await, claims);

    spend_the_work_limit(&semel).await;
    assert_eq!(semel.outcome(&read("").attribute("amount", "11")).await, Invalid);
    assert_eq!(semel.outcome(&read("")).await, RateLimited);
}

async fn a_known_key_is_answered_before_any_other_rule(store: Store) {
    let semel = start(store).await;
    spend_the_work_limit(&semel).await;

    for (key, expected) in [
        ("committed", Replayed),
        ("omitted", NotReplayable),
        ("held", InProgress),
        ("abandoned", Unresolved),
    ] {
        let broken = semel.reserve(&excessive(key).json("{")).await;
        assert_eq!(refused(&broken), (Invalid, 400, "invalid_json"));
        assert_eq!(semel.outcome(&excessive(key).json("[]")).await, Conflict);
        assert_eq!(semel.outcome(&excessive(key)).await, expected);
    }
}

async fn a_new_key_meets_ceilings_then_limits_then_quotas(store: Store) {
    let semel = start(store).await;
    let refuser = async |request| semel.reserve(&request).await.refusal.unwrap().rule;
    let within_the_ceiling = excessive("new").attribute("amount", "1");

    assert_eq!(refuser(within_the_ceiling.clone()).await, "projects");
    spend_the_work_limit(&semel).await;
    assert_eq!(refuser(within_the_ceiling).await, "work");
    assert_eq!(refuser(excessive("new")).await, "amount");
}

async fn a_takeover_meets_limits_but_not_ceilings_or_quotas(store: Store) {
    let semel = start(store).await;
    let takeover = excessive("abandoned").resuming();

    assert_eq!(semel.outcome(&takeover.clone().costing(47)).await, RateLimited);
    assert_eq!(semel.state(&takeover).await, State::Abandoned);
    let second = semel.acquire(&takeover).await;
    assert_eq!((second.attempt, second.claims), (2, vec![]));
}

async fn each_outcome_charges_the_limits_that_count_it(store: Store) {
    let semel = start(store).await;
    for (request, expected, charges) in [
        (held(), Acquired, [0, 0]),
        (payment("").route("GET /payments"), Exempt, [1, 1]),
        (payment(""), Invalid, [1, 0]),
        (payment("committed").json("[]"), Conflict, [1, 0]),
        (payment("committed"), Replayed, [1, 0]),
        (payment("omitted"), NotReplayable, [1, 0]),
        (payment("held"), InProgress, [1, 0]),
        (payment("abandoned"), Unresolved, [1, 0]),
        (excessive("new"), Invalid, [1, 0]),
        (payment("new").costing(50), RateLimited, [0, 0]),
        (payment("new").claiming(claim("projects", "second")), QuotaExceeded, [1, 0]),
        (payment("new"), Acquired, [1, 1]),
        (payment("abandoned").resuming(), Acquired, [1, 1]),
    ] {
        let before = used(&semel).await;
        assert_eq!(semel.outcome(&request).await, expected);
        let after = used(&semel).await;
        assert_eq!([after[0] - before[0], after[1] - before[1]], charges, "{request:?}");
    }
}
