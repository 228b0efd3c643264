//! Which requests a rate limit counts, and what it tells them.

use super::vocabulary::*;

on_every_store!(
    admit_and_reserve_share_a_count_and_report_it,
    a_call_that_one_limit_refuses_spends_no_other,
    the_limit_with_the_longest_wait_is_named,
    a_limit_counts_each_subject_apart,
    a_limit_applies_to_its_routes_and_attributes,
    a_call_can_cost_more_than_one,
    a_shadow_limit_counts_but_never_refuses,
    a_refused_key_runs_once_the_window_has_passed,
);

async fn start(store: Store, rules: &str) -> Cluster {
    Cluster::start(store, 1, &format!("{PLAIN}\n{rules}")).await
}

/// The `r` and `t` of a RateLimit header for one limit.
fn remaining_and_reset(value: Option<String>, limit: &str) -> (u64, u64) {
    let value = value.expect("a RateLimit header");
    let numbers =
        value.strip_prefix(&format!("\"{limit}\";r=")).and_then(|it| it.split_once(";t="));
    let (remaining, reset) = numbers.unwrap_or_else(|| panic!("malformed: {value}"));
    (remaining.parse().unwrap(), reset.parse().unwrap())
}

async fn admit_and_reserve_share_a_count_and_report_it(store: Store) {
    let semel = start(store, "limit.writes = { max = 3, window = '1h' }").await;
    let about_an_hour = 3000..=3660;
    let policy = Some(r#""writes";q=3;w=3600"#.to_owned());

    let acquired = semel.reserve(&request("k")).await;
    let exempt = semel.reserve(&request("").route("GET /payments")).await;
    let admitted = semel.admit(&admit()).await;
    assert_eq!((admitted.admitted, admitted.response, admitted.refusal), (true, None, None));
    for (used, headers, usage) in [
        (1, acquired.headers, acquired.usage),
        (2, exempt.headers, exempt.usage),
        (3, admitted.headers, admitted.usage),
    ] {
        let usage = usage_of(&usage, "writes");
        assert_eq!((usage.max, usage.used, usage.remaining), (3, used, 3 - used));
        assert_eq!(usage.window, seconds(3600));
        assert!(about_an_hour.contains(&duration(usage.reset_after).as_secs()), "{usage:?}");
        assert_eq!(header(&headers, "RateLimit-Policy"), policy);
        assert_eq!(remaining_and_reset(header(&headers, "RateLimit"), "writes").0, 3 - used);
    }

    let (keyed, keyless) = (semel.reserve(&request("next")).await, semel.admit(&admit()).await);
    assert_eq!((keyed.outcome(), keyless.admitted), (RateLimited, false));
    for (response, refusal) in
        [(keyed.response, keyed.refusal), (keyless.response, keyless.refusal)]
    {
        let refusal = refusal.unwrap();
        assert_eq!([refusal.code, refusal.rule], ["rate_limited", "writes"]);
        let wait: u64 = response_header(&response, "Retry-After").unwrap().parse().unwrap();
        assert_eq!(wait as f64, duration(refusal.retry_after).as_secs_f64().ceil());
        assert!(about_an_hour.contains(&wait));
        assert_eq!(response_header(&response, "RateLimit-Policy"), policy);
        let standing = remaining_and_reset(response_header(&response, "RateLimit"), "writes");
        assert_eq!((standing, response.unwrap().status), ((0, wait), 429));
    }

    semel.commit(&acquired.reservation.unwrap().token, response("paid")).await.unwrap();
    let replay = semel.reserve(&request("k")).await;
    assert_eq!(replayed(&replay), "paid");
    assert_eq!(response_header(&replay.response, "RateLimit-Policy"), policy);
}

async fn a_call_that_one_limit_refuses_spends_no_other(store: Store) {
    let rules = r#"
        limit.loose = { max = 10, window = "1h" }
        limit.all = { max = 10, window = "1h", counts = "all" }
        limit.tight = { max = 3, window = "1h" }
    "#;
    let semel = start(store, rules).await;
    assert_eq!(semel.admitted_of(5, &admit()).await, 3);
    assert_eq!(semel.outcome(&request("k")).await, RateLimited);

    assert_eq!(semel.usage("loose").await.remaining, 7);
    assert_eq!(semel.usage("all").await.remaining, 7);
}

async fn the_limit_with_the_longest_wait_is_named(store: Store) {
    let rules = r#"
        limit.a = { max = 1, window = "1h" }
        limit.b = { max = 1, window = "24h", status = 503, code = "tomorrow", retry_after = "48h" }
        limit.c = { max = 1, window = "2h" }
    "#;
    let semel = start(store, rules).await;
    let headers = semel.admit(&admit()).await.headers;
    let policies = header(&headers, "RateLimit-Policy").unwrap();
    assert_eq!(policies, r#""a";q=1;w=3600, "b";q=1;w=86400, "c";q=1;w=7200"#);

    let reply = semel.reserve(&request("k")).await;
    assert_eq!(refused(&reply), (RateLimited, 503, "tomorrow"));
    assert_eq!(response_header(&reply.response, "Retry-After").unwrap(), "172800");
    assert_eq!(reply.refusal.unwrap().rule, "b");
}

async fn a_limit_counts_each_subject_apart(store: Store) {
    let policy = r#"
        namespace.default.limit.calls = { max = 1, window = "1h" }
        namespace.twin.limit.calls = { max = 1, window = "1h" }
        namespace.shared.limit.calls = { max = 1, window = "1h", per = [] }
        namespace.pair.limit.calls = { max = 1, window = "1h", per = ["scope", "shop"] }
    "#;
    let semel = Cluster::start(store, 1, policy).await;
    for (namespace, scope, shop, admitted) in [
        ("default", "a", "1", true),
        ("default", "a", "2", false),
        ("default", "b", "1", true),
        ("twin", "a", "1", true),
        ("shared", "a", "1", true),
        ("shared", "b", "2", false),
        ("pair", "a", "11", true),
        ("pair", "a1", "1", true),
        ("pair", "a", "1", true),
        ("pair", "a", "1", false),
    ] {
        let attributes = pairs(&[("shop", shop)]);
        let call = AdmitRequest {
            namespace: namespace.into(),
            scope: scope.into(),
            attributes,
            ..admit()
        };
        assert_eq!(semel.admit(&call).await.admitted, admitted, "{call:?}");
    }

    let shopless = AdmitRequest { namespace: "pair".into(), ..admit() };
    assert!(assert_bad_request(semel.try_admit(&shopless).await, "attributes").contains("shop"));
    assert_bad_request(semel.try_reserve(&request("k").namespace("pair")).await, "attributes");
    assert_bad_request(semel.try_admit(&AdmitRequest::default()).await, "scope");
    let elsewhere = AdmitRequest { namespace: "unknown".into(), ..admit() };
    assert_fails(semel.try_admit(&elsewhere).await, ErrorReason::UnknownNamespace);
}

async fn a_limit_applies_to_its_routes_and_attributes(store: Store) {
    let rules = r#"
        aliases = { "/find" = "/search" }
        [namespace.default.limit.closed]
        max = 0
        window = "1h"
        routes = ["* /search", "POST /shops/{shop}/files/{*path}"]
        except = ["HEAD *"]
        when = { plan = "free" }
    "#;
    let semel = start(store, rules).await;
    for (method, path, plan, applies) in [
        ("GET", "/search", Some("free"), true),
        ("get", "/find?q=1", Some("free"), true),
        ("post", "/shops/1/files/a/b", Some("free"), true),
        ("GET", "/shops/1/files/a/b", Some("free"), false),
        ("POST", "/shops/1/2/files/a", Some("free"), false),
        ("GET", "/searches", Some("free"), false),
        ("HEAD", "/search", Some("free"), false),
        ("GET", "/search", Some("paid"), false),
        ("GET", "/search", None, false),
    ] {
        let attributes = pairs(plan.map(|plan| ("plan", plan)).as_slice());
        let call = AdmitRequest { method: method.into(), path: path.into(), attributes, ..admit() };
        let reply = semel.admit(&call).await;
        assert_eq!((reply.admitted, reply.usage.is_empty()), (!applies, !applies), "{call:?}");
    }
}

async fn a_call_can_cost_more_than_one(store: Store) {
    let semel = start(store, "limit.units = { max = 10, window = '1h' }").await;
    let costing = async |cost| semel.admit(&AdmitRequest { cost: Some(cost), ..admit() }).await;

    semel.acquire(&request("k").costing(7)).await;
    assert!(costing(4).await.refusal.unwrap().retry_after.is_some());
    for impossible in [11, u64::MAX] {
        assert_eq!(costing(impossible).await.refusal.unwrap().retry_after, None);
    }
    assert_eq!(semel.usage("units").await.used, 7);
    assert!(costing(3).await.admitted, "a dearer call's refusal does not refuse a cheaper one");
    assert_eq!(semel.usage("units").await.used, 10);
}

async fn a_shadow_limit_counts_but_never_refuses(store: Store) {
    let rules = r#"
        limit.trial = { max = 2, window = "1h", shadow = true }
        limit.trial_of_all = { max = 2, window = "1h", shadow = true, counts = "all" }
        limit.real = { max = 5, window = "1h" }
    "#;
    let semel = start(store, rules).await;
    assert_eq!(usage_of(&semel.admit(&admit()).await.usage, "trial").used, 1);
    assert_eq!(semel.admitted_of(3, &admit()).await, 3);
    semel.acquire(&request("k")).await;

    assert_eq!(semel.usage("trial").await.remaining, 0);
    assert_eq!(semel.admit(&admit()).await.refusal.unwrap().rule, "real");
}

async fn a_refused_key_runs_once_the_window_has_passed(store: Store) {
    let semel = start(store, "limit.writes = { max = 1, window = '2s' }").await;
    let start = Instant::now();
    semel.complete(&request("a"), response("paid")).await;

    eventually("the second key runs", async || {
        assert_eq!(replayed(&semel.reserve(&request("a")).await), "paid");
        let outcome = semel.outcome(&request("b")).await;
        assert!(matches!(outcome, RateLimited | Acquired), "{outcome:?}");
        outcome == Acquired
    })
    .await;
    assert_lasted(start, 2);
}
