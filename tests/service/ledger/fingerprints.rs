//! When a request under a used key is the same request.

use super::vocabulary::*;

on_every_store!(
    json_is_compared_by_content,
    forms_and_queries_are_compared_by_their_fields,
    uploads_are_compared_without_their_boundary,
    anything_else_is_compared_by_its_bytes,
    a_policy_can_compare_bytes_or_nothing,
    a_conflict_says_what_differs,
);

/// What `second` gets once `first` is committed under the same key.
async fn retry(semel: &Replica, first: ReserveRequest, second: ReserveRequest) -> Outcome {
    let scope = rand::random::<u64>().to_string();
    semel.complete(&first.scope(&scope), response("done")).await;
    semel.outcome(&second.scope(&scope)).await
}

fn body(content_type: &str, body: &str) -> ReserveRequest {
    request("k").body(content_type, body)
}

fn json(body: &str) -> ReserveRequest {
    request("k").json(body)
}

async fn json_is_compared_by_content(store: Store) {
    let semel = Cluster::start(store, 1, PLAIN).await;
    for (first, second, expected) in [
        (r#"{"a":1,"b":{"x":1,"y":2}}"#, r#"{"b":{"y":2,"x":1},"a":1}"#, Replayed),
        (r#"{"a":[1]}"#, " {\r\n\t\"a\" : [ 1 ] } ", Replayed),
        (r#"["é/😀"]"#, r#"["\u00e9\/\ud83d\ude00"]"#, Replayed),
        ("[1]", "\u{feff}[1]", Replayed),
        ("[10.50]", "[10.5]", Replayed),
        ("[100]", "[1e2]", Replayed),
        ("[1,2]", "[2,1]", Conflict),
        ("[1]", r#"["1"]"#, Conflict),
        (r#"{"a":null}"#, "{}", Conflict),
        ("[9007199254740992]", "[9007199254740993]", Conflict),
        ("[0.1]", "[0.10000000000000000001]", Conflict),
        ("[1e400]", "[1e401]", Conflict),
        (r#"{"a":1,"a":2}"#, r#"{"a":2}"#, Conflict),
        (r#"{"a":1,"a":2}"#, r#"{"a":1, "a":2}"#, Conflict),
        ("{broken", "{broken", Replayed),
        ("{broken", "{ broken", Conflict),
    ] {
        assert_eq!(retry(&semel, json(first), json(second)).await, expected, "{first} {second}");
    }
    for content_type in ["Application/JSON; charset=utf-8", "application/merge-patch+json"] {
        assert_eq!(retry(&semel, json("[1]"), body(content_type, "[ 1 ]")).await, Replayed);
    }
}

async fn forms_and_queries_are_compared_by_their_fields(store: Store) {
    let semel = Cluster::start(store, 1, PLAIN).await;
    let form = |fields| body("application/x-www-form-urlencoded", fields);
    let query = |fields| request("k").route(&format!("POST /payments?{fields}"));
    for (first, second, expected) in [
        ("a=1&b=2", "b=2&a=1", Replayed),
        ("a=x+y", "a=x%20y", Replayed),
        ("a=1&a=2", "a=2&a=1", Conflict),
        ("a=1&b=2", "a=1%26b%3D2", Conflict),
        ("a=%FE", "a=%FF", Conflict),
    ] {
        assert_eq!(retry(&semel, form(first), form(second)).await, expected, "form {second}");
        assert_eq!(retry(&semel, query(first), query(second)).await, expected, "query {second}");
    }
}

async fn uploads_are_compared_without_their_boundary(store: Store) {
    let semel = Cluster::start(store, 1, PLAIN).await;
    let upload = |[boundary, name, file, kind, bytes]: [&str; 5]| {
        let part = format!(
            "Content-Disposition: form-data; name=\"{name}\"; filename=\"{file}\"\r\n\
             Content-Type: {kind}\r\n\r\n{bytes}"
        );
        let content_type = format!("multipart/form-data; boundary={boundary}");
        body(&content_type, &format!("--{boundary}\r\n{part}\r\n--{boundary}--\r\n"))
    };
    semel.complete(&upload(["one", "doc", "a.txt", "text/plain", "abc"]), response("")).await;

    for (second, expected) in [
        (["two", "doc", "a.txt", "text/plain", "abc"], Replayed),
        (["two", "doc", "a.txt", "text/plain", "abd"], Conflict),
        (["one", "img", "a.txt", "text/plain", "abc"], Conflict),
        (["one", "doc", "b.txt", "text/plain", "abc"], Conflict),
        (["one", "doc", "a.txt", "text/html", "abc"], Conflict),
    ] {
        assert_eq!(semel.outcome(&upload(second)).await, expected, "{second:?}");
    }
}

async fn anything_else_is_compared_by_its_bytes(store: Store) {
    let semel = Cluster::start(store, 1, PLAIN).await;
    let text = |text| body("text/plain", text);
    let digest = |digest: &'static str| {
        let content = Some(payload::Content::Digest(digest.into()));
        request("k").with(|it| it.payload.as_mut().unwrap().content = content)
    };
    assert_eq!(retry(&semel, text("[1]"), text("[1]")).await, Replayed);
    assert_eq!(retry(&semel, text("[1]"), text("[ 1 ]")).await, Conflict);
    assert_eq!(retry(&semel, text("[ 1 ]"), json("[ 1 ]")).await, Replayed);
    assert_eq!(retry(&semel, json("[ 1 ]"), text("[ 1 ]")).await, Replayed);
    assert_eq!(retry(&semel, digest("[1]"), digest("[1]")).await, Replayed);
    assert_eq!(retry(&semel, digest("[1]"), digest("[ 1 ]")).await, Conflict);
}

async fn a_policy_can_compare_bytes_or_nothing(store: Store) {
    let policy = "namespace.bytes.fingerprint = 'bytes'\nnamespace.none.fingerprint = 'none'";
    let semel = Cluster::start(store, 1, policy).await;
    for (namespace, second, expected) in
        [("bytes", "[1]", Replayed), ("bytes", "[ 1 ]", Conflict), ("none", "[2]", Replayed)]
    {
        let [first, second] = ["[1]", second].map(|body| json(body).namespace(namespace));
        assert_eq!(retry(&semel, first, second).await, expected, "{namespace}");
    }
}

async fn a_conflict_says_what_differs(store: Store) {
    let semel = Cluster::start(store, 1, PLAIN).await;
    semel.complete(&request("k"), response("paid")).await;

    for (changed, differs) in [
        (json("[]"), &["body"][..]),
        (request("k").route("POST /payments?a=1"), &["query"]),
        (json("[]").route("POST /payments?a=1"), &["query", "body"]),
    ] {
        let reply = semel.reserve(&changed).await;
        assert_eq!(refused(&reply), (Conflict, 409, "idempotency_conflict"));
        assert_eq!(reply.refusal.unwrap().differs, differs);
        assert_eq!(reply.record.unwrap().response, None);
    }
    let same = request("k").label("order", "18").attribute("plan", "free").costing(2);
    assert_eq!(replayed(&semel.reserve(&same).await), "paid");
}

#[tokio::test]
async fn ignored_fields_may_differ_and_no_change_of_the_list_runs_a_key_again() {
    let semel = Cluster::start(Store::Embedded, 1, PLAIN).await;
    let delivery = |key, amount: u8, pending: u8| {
        let body = format!(r#"{{"amount":{amount},"pending":{pending}}}"#);
        request(key).route(&format!("POST /hooks?at={pending}")).json(&body)
    };
    semel.complete(&delivery("before", 5, 2), response("")).await;

    change_policy(&semel, "namespace.default.fingerprint_ignores = ['/pending', 'query:at']").await;
    semel.complete(&delivery("during", 5, 2), response("")).await;
    assert_eq!(semel.outcome(&delivery("during", 5, 1)).await, Replayed);
    let other = semel.reserve(&delivery("during", 6, 1)).await;
    assert_eq!(other.refusal.unwrap().differs, ["body"]);
    assert_eq!(semel.outcome(&delivery("before", 5, 2)).await, Replayed);
    assert_eq!(semel.outcome(&delivery("before", 5, 1)).await, Conflict);

    change_policy(&semel, PLAIN).await;
    let reordered = delivery("during", 5, 2).json(r#"{"pending":2,"amount":5}"#);
    assert_eq!(semel.outcome(&reordered).await, Replayed);
    assert_eq!(semel.outcome(&delivery("during", 5, 1)).await, Conflict);
}
