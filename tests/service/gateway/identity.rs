//! Who a request is from, and that it cannot pass for another request.

use semel::proto::AdmitRequest;

use super::{
    api::Api,
    rig::{DEFAULT_POLICY, Rig, call, exchange, get, post},
};
use crate::support::{admit, free_port};

const ONE_A_DAY: &str = "[namespace.default.limit.requests]\nmax = 1\nwindow = '24h'";

async fn has_been_charged(rig: &Rig, scope: &str) -> bool {
    let look = AdmitRequest { scope: scope.into(), cost: Some(0), ..admit() };
    rig.ledger.ledger().admit(look).await.unwrap().into_inner().usage[0].used > 0
}

#[tokio::test]
async fn the_address_is_the_nearest_hop_that_is_not_trusted() {
    let rig = Rig::start(ONE_A_DAY, "--scope address --trusted-proxies 127.0.0.1,10.0.0.0/8").await;
    let from = |hops| get("/").with("X-Forwarded-For", hops);
    exchange!(rig;
        from("198.51.100.9, 203.0.113.7") => "201 run 1",
        from("198.51.100.10, 203.0.113.7, 10.1.1.1") => "429 rate_limited",
        from("2001:db8::1") => "201 run 2",
        from("2001:db8::2") => "429 rate_limited",
        from("2001:db8:0:1::1") => "201 run 3",
    );
    assert!(has_been_charged(&rig, "203.0.113.7").await);
    assert!(!has_been_charged(&rig, "127.0.0.1").await);

    let untrusting = rig.another_gateway("--scope address").await;
    exchange!(untrusting; from("198.51.100.9, 203.0.113.7") => "201 run 4");
    assert!(has_been_charged(&rig, "127.0.0.1").await);
}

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
        .with("Semel.Record_Id", "forged");
    let ours = || {
        let headers = rig.api.last().into_parts().0.headers;
        let ours = headers.iter().filter(|(name, _)| name.as_str().starts_with("semel"));
        let mut ours: Vec<_> = ours.map(|(name, _)| name.to_string()).collect();
        ours.sort();
        ours
    };

    exchange!(rig; forged.clone().with("Connection", "close, Semel-Record-Id") => "201 run 1");
    assert_eq!(ours(), ["semel-attempt", "semel-fence", "semel-record-id"]);
    assert_eq!(rig.api.last().headers()["semel-attempt"], "1");

    exchange!(rig; forged.to("GET /payouts") => "201 run 2");
    assert!(ours().is_empty());
}

#[tokio::test]
async fn a_payout_cannot_pass_as_an_exempt_request() {
    let rig = Rig::start("[namespace.default]\nexempt = ['GET *', 'POST /auth/{*rest}']", "").await;
    for path in ["../payouts", "%2e%2e/payouts", "..%2Fpayouts", "..;/payouts", "/payouts"] {
        exchange!(rig; call(&format!("POST /auth/{path}")) => "400 ambiguous_request");
    }
    exchange!(rig;
        get("/payouts").with("X-HTTP-Method-Override", "POST") => "400 ambiguous_request",
        post("k").and("X-Account", "other") => "400 ambiguous_request",
        call("CONNECT api.example:80") => "400 ambiguous_request",
        get(&"/long".repeat(2000)) => "400 bad_request",
        call("POST /auth/challenge").with("X-Original-URL", "/payouts") => "201 run 1",
    );
    assert!(!rig.api.last().headers().contains_key("x-original-url"));

    let literal = rig.another_gateway("--allow-ambiguous-paths").await;
    exchange!(literal;
        get("/projects/a%2Fb") => "201 run 2",
        call("POST /auth/..%2Fpayouts") => "400 ambiguous_request",
    );
}
