//! Which keys are valid, and which requests share a record.

use super::vocabulary::*;

on_every_store!(
    a_key_must_be_present_printable_and_of_the_right_length,
    a_policy_can_require_json,
    records_are_apart_by_namespace_scope_key_and_endpoint,
    an_endpoint_ignores_the_methods_case_and_follows_aliases,
    a_key_per_scope_conflicts_on_another_endpoint,
);

async fn a_key_must_be_present_printable_and_of_the_right_length(store: Store) {
    let semel = Cluster::start(store, 1, PLAIN).await;
    let missing = semel.reserve(&request("")).await;
    assert_eq!(refused(&missing), (Invalid, 400, "idempotency_key_required"));
    assert_eq!(semel.outcome(&request("   ")).await, Invalid);

    let too_long = ["k".repeat(256), "é".repeat(128), "k".repeat(100_000)];
    for key in too_long.iter().map(String::as_str).chain(["a\nb", "a\0b", "a\u{7f}b", "a\u{85}b"]) {
        let reply = semel.reserve(&request(key)).await;
        assert_eq!(refused(&reply), (Invalid, 400, "idempotency_key_invalid"), "{key:.20?}");
    }
    for key in ["k", &"k".repeat(255), "a b", "pagamento-ç/../😀"] {
        semel.acquire(&request(key)).await;
    }
}

async fn a_policy_can_require_json(store: Store) {
    let semel = Cluster::start(store, 1, "namespace.default.require_json = true").await;
    let form = semel.reserve(&request("k").body("application/x-www-form-urlencoded", "a=1")).await;
    assert_eq!(refused(&form), (Invalid, 400, "json_content_type_required"));
    for broken in ["{", "{} {}", "{'a':1}", "[1,]"] {
        let reply = semel.reserve(&request("k").json(broken)).await;
        assert_eq!(refused(&reply), (Invalid, 400, "invalid_json"), "{broken}");
    }

    semel.acquire(&request("k")).await;
    semel.acquire(&request("empty").body("text/plain", "")).await;
    semel.acquire(&request("absent").with(|it| it.payload = None)).await;
    semel.acquire(&request("suffix").body("Application/Vnd.Api+JSON; charset=utf-8", "[]")).await;
    semel.acquire(&request("repeated member").json(r#"{"a":1,"a":2}"#)).await;
}

async fn records_are_apart_by_namespace_scope_key_and_endpoint(store: Store) {
    let semel = Cluster::start(store, 1, "[namespace.default]\n[namespace.other]").await;
    let requests = [
        request("k"),
        request("K"),
        request("k").namespace("other"),
        request("k").scope("globex"),
        request("k").route("PUT /payments"),
        request("k").route("POST /refunds"),
        request("k").route("POST /semel.v1.Shop/Pay"),
        request("event").route(""),
        // Pairs that would collide if their parts were merely joined.
        request("bc").scope("a"),
        request("c").scope("ab"),
        request("b/c").scope("a"),
        request("c").scope("a/b"),
    ];
    for (index, request) in requests.iter().enumerate() {
        semel.complete(request, response(index.to_string())).await;
    }
    for (index, request) in requests.iter().enumerate() {
        assert_eq!(replayed(&semel.reserve(request).await), index.to_string());
    }
    assert_eq!(replayed(&semel.reserve(&request("k").namespace("default")).await), "0");
}

async fn an_endpoint_ignores_the_methods_case_and_follows_aliases(store: Store) {
    let policy = r#"
        [namespace.default]
        aliases = { "/old" = "/new" }
        exempt = ["POST /new/{id}/preview"]
    "#;
    let semel = Cluster::start(store, 1, policy).await;
    semel.complete(&request("k").route("POST /new/1"), response("paid")).await;

    for (route, expected) in [
        ("post /new/1", Replayed),
        ("POST /old/1", Replayed),
        ("POST /old/1?dry_run=1", Conflict),
        ("POST /old/1/preview?lang=pt", Exempt),
        ("POST /older/1", Acquired),
        ("POST /v1/old/1", Acquired),
    ] {
        assert_eq!(semel.outcome(&request("k").route(route)).await, expected, "{route}");
    }
}

async fn a_key_per_scope_conflicts_on_another_endpoint(store: Store) {
    let semel = Cluster::start(store, 1, "namespace.default.key.per = 'scope'").await;
    semel.complete(&request("k"), response("paid")).await;

    for route in ["POST /refunds", "PUT /payments"] {
        let reply = semel.reserve(&request("k").route(route)).await;
        assert_eq!(reply.outcome(), Conflict);
        assert_eq!(reply.refusal.unwrap().differs, ["endpoint"]);
    }
    let all = semel.reserve(&request("k").route("POST /refunds?a=1").json("[]")).await;
    assert_eq!(all.refusal.unwrap().differs, ["endpoint", "query", "body"]);
    assert_eq!(semel.outcome(&request("k")).await, Replayed);
}
