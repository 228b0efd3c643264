//! Who a request is from, and that it cannot pass for another request.

use super::{
    api::Api,
    rig::{DEFAULT_POLICY, Rig, call, exchange, post},
};
use crate::support::free_port;

#[tokio::test]
async fn a_rotated_credential_keeps_its_scope_and_a_revoked_one_cannot_replay() {
    let auth = Api::start().await;
    let flags = format!("--scope auth:X-Merchant --auth-url {}/check?v=1", auth.url());
    let rig = Rig::start(DEFAULT_POLICY, &flags).await;
    let with = |credential| post("k").to("POST /café?fast").with("Authorization", credential);
    exchange!(rig;
        with("acme.old").with("X-Forwarded-Uri", "/public") => "201 run 1",
        with("acme.new") => "201 run 1 replayed",
        with("acme.old").with("X-Status", 403).with("X-Size", 0) => "403 ",
        with("acme.new").with("X-Status", 500) => "503 auth_unavailable",
        with("nobody").with("X-Merchant", "acme") => "401 unauthenticated",
        with("rival.1").with("X-Forwarded-Uri", "/public") => "201 run 2",
    );

    let asked = auth.last();
    assert_eq!(format!("{} {}", asked.method(), asked.uri()), "GET /check?v=1");
    assert_eq!(asked.headers()["x-forwarded-method"], "POST");
    assert_eq!(asked.headers()["x-forwarded-uri"].as_bytes(), "/café?fast".as_bytes());
    assert_eq!(asked.headers()["x-forwarded-host"], "api.example");
    assert!(asked.body().is_empty());

    let cut_off =
        rig.another_gateway(&format!("--auth-url http://127.0.0.1:{}", free_port())).await;
    exchange!(cut_off; with("acme.new") => "503 auth_unavailable");
}

#[tokio::test]
async fn a_client_can_neither_forge_nor_remove_the_attempt_headers() {
    let rig = Rig::start(DEFAULT_POLICY, "").await;
    let forged = post("k")
        .with("Semel-Attempt", 7)
        .with("Semel_Attempt", 7)
        .with("Semel-Key-Id", "forged")
        .with("Semel.Record_Id", "forged");
    let ours = || {
        let headers = rig.api.last().into_parts().0.headers;
        let ours = headers.iter().filter(|(name, _)| name.as_str().starts_with("semel"));
        let mut ours: Vec<_> = ours.map(|(name, _)| name.to_string()).collect();
        ours.sort();
        ours
    };

    exchange!(rig; forged.clone().with("Connection", "close, Semel-Record-Id") => "201 run 1");
    assert_eq!(
        ours(),
        ["attempt", "fence", "fingerprint", "key-id", "record-id", "retention"]
            .map(|name| format!("semel-{name}"))
    );
    assert_eq!(rig.api.last().headers()["semel-attempt"], "1");
    assert_ne!(rig.api.last().headers()["semel-key-id"], "forged");

    exchange!(rig; forged.to("GET /payouts") => "201 run 2");
    assert!(ours().is_empty());
}

#[tokio::test]
async fn a_payout_cannot_pass_as_an_exempt_request() {
    let rig = Rig::start("[namespace.default]\nexempt = ['GET *', 'POST /auth/{*rest}']", "").await;
    exchange!(rig;
        call("POST /auth/../payouts") => "400 ambiguous_request",
        call("CONNECT api.example:80") => "400 ambiguous_request",
        call("POST /auth/challenge").with("X-Original-URL", "/payouts") => "201 run 1",
    );
    assert!(!rig.api.last().headers().contains_key("x-original-url"));
}

#[tokio::test]
async fn a_preflight_skips_the_auth_service_but_cannot_carry_a_body() {
    let auth = Api::start().await;
    let flags = format!("--auth-url {} --cors-origins https://shop.example", auth.url());
    let rig = Rig::start(DEFAULT_POLICY, &flags).await;
    let preflight = call("OPTIONS /payouts")
        .with("Origin", "https://shop.example")
        .with("Access-Control-Request-Method", "POST")
        .with("X-Status", 403);
    exchange!(rig; preflight.clone() => "403 run 1");
    assert_eq!((auth.runs(), rig.api.runs()), (0, 1));

    let denied = rig.send(&preflight.json("{}")).await;
    assert_eq!((auth.runs(), rig.api.runs()), (1, 1));
    assert_eq!(denied.headers["access-control-allow-origin"], "https://shop.example");
}
