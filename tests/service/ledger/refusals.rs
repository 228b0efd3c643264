//! Refusals come ready to send, in the policy's words and format.

use serde_json::{Value, json};

use super::vocabulary::*;

on_every_store!(
    an_envelope_holds_the_code_and_the_message,
    a_problem_document_follows_rfc_9457,
    a_policy_words_each_refusal,
);

const RULES: &str = r#"
    hold = "10m"
    require_json = true
    limit.closed = { max = 0, window = "1m", routes = ["POST /closed"] }
    quota.projects = { max = 0, per = ["account"] }
    ceiling.transfer = { routes = ["POST /transfers"], attribute = "amount", max = "1" }
"#;

/// The policy's names for the refusals, in the order of [`every_refusal`].
const ERRORS: [&str; 8] = [
    "key_missing",
    "key_invalid",
    "not_json",
    "invalid_json",
    "conflict",
    "in_progress",
    "unresolved",
    "not_replayable",
];

/// Each of [`ERRORS`], then a limit's, a quota's and a ceiling's refusal.
async fn every_refusal(store: Store, settings: &str) -> Vec<(Response, Refusal, Value)> {
    let semel = Cluster::start(store, 1, &format!("[namespace.default]{RULES}{settings}")).await;
    semel.acquire(&request("held")).await;
    semel.abandon(&request("abandoned")).await;
    semel.complete(&request("omitted"), Response { body_omitted: true, ..response("") }).await;

    let mut refusals = Vec::new();
    for request in [
        request(""),
        request("a\nb"),
        request("k").body("text/plain", "text"),
        request("k").json("{"),
        request("held").json("[]"),
        request("held"),
        request("abandoned"),
        request("omitted"),
        request("k").route("POST /closed"),
        Owner::account("acme").request("k").claiming(claim("projects", "p1")),
        request("k").route("POST /transfers").attribute("amount", "\"<2>\"\n"),
    ] {
        let reply = semel.reserve(&request).await;
        let (response, refusal) = (reply.response.unwrap(), reply.refusal.unwrap());
        let body = serde_json::from_slice(&response.body).expect("the body is JSON");
        refusals.push((response, refusal, body));
    }
    assert_fails(semel.get(&request("k").route("")).await, ErrorReason::NoRecord);
    refusals
}

async fn an_envelope_holds_the_code_and_the_message(store: Store) {
    let refusals = every_refusal(store, "").await;
    let summaries: Vec<_> = refusals
        .iter()
        .map(|(response, refusal, _)| (response.status, &*refusal.code, &*refusal.rule))
        .collect();
    assert_eq!(
        summaries,
        [
            (400, "idempotency_key_required", ""),
            (400, "idempotency_key_invalid", ""),
            (400, "json_content_type_required", ""),
            (400, "invalid_json", ""),
            (409, "idempotency_conflict", ""),
            (409, "idempotency_in_progress", ""),
            (409, "idempotency_unresolved", ""),
            (410, "idempotency_response_not_kept", ""),
            (429, "rate_limited", "closed"),
            (400, "quota_exceeded", "projects"),
            (400, "ceiling_exceeded", "transfer"),
        ]
    );
    for (response, refusal, body) in refusals {
        assert_eq!(body, json!({"error": {"code": refusal.code, "message": refusal.message}}));
        assert!(refusal.message.contains(' '), "a sentence: {refusal:?}");
        assert_eq!(header(&response.headers, "Content-Type").unwrap(), "application/json");
        assert_eq!(header(&response.headers, "Idempotent-Replayed"), None);

        let wait = (refusal.retry_after, header(&response.headers, "Retry-After"));
        match &*refusal.code {
            "idempotency_in_progress" => assert_eq!(wait, (seconds(1), Some("1".into()))),
            _ => assert_eq!(wait, (None, None), "waiting cannot help {refusal:?}"),
        }
    }
}

async fn a_problem_document_follows_rfc_9457(store: Store) {
    for (response, refusal, body) in every_refusal(store, "errors.format = 'problem'").await {
        assert_eq!(header(&response.headers, "Content-Type").unwrap(), "application/problem+json");
        assert_eq!(body["status"], response.status);
        assert_eq!(body["detail"], refusal.message);
        assert!(body["title"].is_string(), "{body}");
        assert!(body.to_string().contains(&refusal.code), "{body}");
    }
}

async fn a_policy_words_each_refusal(store: Store) {
    let message = r#"Não: "quoted" \ <b>"#;
    let settings = ERRORS.iter().zip(420..).map(|(error, status)| {
        format!(
            "errors.{error} = {{ status = {status}, code = '{error}', message = '{message}' }}\n"
        )
    });
    let refusals = every_refusal(store, &settings.collect::<String>()).await;

    for ((error, status), (response, _, body)) in ERRORS.iter().zip(420..).zip(refusals) {
        assert_eq!(response.status, status);
        assert_eq!(body, json!({"error": {"code": error, "message": message}}));
    }
}

#[tokio::test]
async fn a_refusal_has_the_policy_s_problem_type_and_says_whether_to_retry() {
    let policy = "[namespace.default]
        hold = '10m'
        errors = { format = 'problem', type = 'urn:all', retry_header = 'X-Should-Retry' }
        limit.once = { max = 1, window = '1h', routes = ['PUT *'], type = 'urn:limit' }
        quota.seats = { max = 0 }";
    let semel = Cluster::start(Store::Embedded, 1, policy).await;
    semel.acquire(&request("held")).await;
    semel.acquire(&request("first").route("PUT /")).await;
    semel.abandon(&request("lost")).await;
    for (call, problem_type, should_retry) in [
        (request("held"), "urn:all", "true"),
        (request("held").json("[]"), "urn:all", "false"),
        (request("lost"), "urn:all", "false"),
        (request(""), "urn:all", "false"),
        (request("seat").claiming(claim("seats", "a")), "urn:all", "false"),
        (request("second").route("PUT /"), "urn:limit", "true"),
        (request("costly").route("PUT /").costing(2), "urn:limit", "false"),
    ] {
        let response = semel.reserve(&call).await.response;
        assert_eq!(response_header(&response, "X-Should-Retry").unwrap(), should_retry, "{call:?}");
        let body: serde_json::Value = serde_json::from_slice(&response.unwrap().body).unwrap();
        assert_eq!(body["type"], problem_type);
    }
    let limited = semel.admit(&AdmitRequest { method: "PUT".into(), ..admit() }).await;
    assert_eq!(response_header(&limited.response, "X-Should-Retry").unwrap(), "true");

    semel.complete(&request("done"), response("paid")).await;
    let replay = semel.reserve(&request("done")).await;
    assert_eq!(response_header(&replay.response, "X-Should-Retry"), None);
}
