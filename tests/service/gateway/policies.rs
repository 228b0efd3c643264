//! The example policies, as an API's own customers meet them.

use super::rig::{Rig, call, exchange, get, post};

const IETF: &str = include_str!("../../../examples/policies/ietf.toml");
const INVOISE: &str = include_str!("../../../examples/policies/invoise.toml");
const STRIC: &str = include_str!("../../../examples/policies/stric.toml");

const INVOISE_FLAGS: &str = "--namespace invoise \
    --attribute credential=header:X-Api-Key,cookie:session,address \
    --attribute environment=header:X-Environment,const:production \
    --attribute amount=json:/amount;allowed_ips=length:/allowed_ips";

#[tokio::test]
async fn the_ietf_draft() {
    let rig = Rig::start(IETF, "--error-format problem").await;
    let first = rig.gateway.begin(&post(r#""k""#).with("X-Wait", 1)).await;
    rig.api.has_begun(1).await;
    for (call, status) in [
        (post(r#""k""#), 409),
        (post(r#""k""#).json("[]"), 422),
        (post(r#""k""#).to("POST /refunds"), 422),
        (call("PATCH /payouts"), 400),
        (post(r#""k"#), 400),
    ] {
        let reply = rig.send(&call).await;
        assert_eq!(reply.status, status);
        assert_eq!(reply.headers["content-type"], "application/problem+json");
        let problem: serde_json::Value = serde_json::from_slice(&reply.body).unwrap();
        assert_eq!(problem["status"], status);
    }
    drop(first);
    exchange!(rig; call("PUT /payouts/1") => "201 run 2");
}

#[tokio::test]
async fn stric() {
    let rig = Rig::start(STRIC, "--namespace stric").await;
    exchange!(rig;
        post("1234567") => "400 idempotency_key_invalid",
        post(&"é".repeat(64)) => "201 run 1",
        post(&"é".repeat(64)).json("[]") => "409 IDEMPOTENCY_CONFLICT",
        call("DELETE /webhooks/1") => "201 run 2",
    );
}

#[tokio::test]
async fn invoise_keys_and_ceilings() {
    let rig = Rig::start(INVOISE, INVOISE_FLAGS).await;
    let invoice = |key, body| post(key).to("POST /shops/1/invoices").json(body);
    let api_key = |ips| {
        let body = serde_json::json!({ "allowed_ips": vec!["192.0.2.1"; ips] }).to_string();
        post("api key").to("POST /shops/1/api-keys").json(&body)
    };
    exchange!(rig;
        invoice("a", r#"{"amount":1000000}"#) => "201 run 1",
        invoice("a", r#"{"amount":1000000}"#).to("POST /projects/1/invoices") => "201 run 1 replayed",
        invoice("b", r#"{"amount":1000000.00000000000000001}"#) => "400 invoice_amount_limit",
        invoice("b", r#"{"amount":2000000}"#).to("POST /shops/1/invoic%65s") => "400 invoice_amount_limit",
        invoice("b", r#"{"amount":"10001"}"#).with("X-Environment", "sandbox") => "400 sandbox_amount_limit",
        invoice("b", r#"{"amount":[2000000]}"#) => "400 invoice_amount_limit",
        invoice("b", r#"{"amount":2000000,"amount":1}"#) => "400 ambiguous_request",
        invoice("b", r#"{"amount":"#) => "400 invalid_json",
        post("b").body("text/plain", "hello") => "400 json_content_type_required",
        api_key(11) => "400 too_many_allowed_ips",
        api_key(10) => "201 run 2",
        call("POST /auth/challenge").body("text/plain", "hello") => "201 run 3",
    );
}

#[tokio::test]
async fn invoise_refuses_the_121st_write_of_a_credential() {
    // A longer window, so that a busy machine cannot outlast it.
    let rig = Rig::start(&INVOISE.replace(r#""1m""#, r#""1h""#), INVOISE_FLAGS).await;
    let write = post("k").with("X-Api-Key", "one");
    for _ in 0..120 {
        let reply = rig.send(&write).await;
        assert_eq!(reply.text(), "run 1");
        let policies = reply.headers.get_all("ratelimit-policy").iter();
        let policies: String = policies.map(|policy| policy.to_str().unwrap()).collect();
        assert_eq!(policies.matches("writes").count(), 1, "{policies}");
    }
    let refused = rig.send(&write).await;
    assert_eq!(refused.summary(), "429 rate_limited");
    assert!(refused.headers.contains_key("retry-after"));
    exchange!(rig;
        get("/shops").with("X-Api-Key", "one") => "201 run 2",
        write.with("X-Api-Key", "two") => "201 run 1 replayed",
    );
}

#[tokio::test]
async fn a_webhook_is_handled_once_however_often_it_is_delivered() {
    let flags = "--namespace invoise-webhooks --key-header Invoise-Event-ID --scope const:invoise";
    let rig = Rig::start(INVOISE, flags).await;
    let event = |id, delivery: u32| {
        call("POST /hooks").with("Invoise-Event-ID", id).json(&format!(r#"{{"try":{delivery}}}"#))
    };
    exchange!(rig;
        event("evt_1", 1) => "201 run 1",
        event("evt_1", 2) => "201 run 1 replayed",
        event("evt_2", 1).with("X-Status", 500) => "500 run 2",
        event("evt_2", 2) => "201 run 3",
        event("evt_2", 3) => "201 run 3 replayed",
    );
    assert_eq!(rig.api.last().headers()["semel-attempt"], "2");
}
