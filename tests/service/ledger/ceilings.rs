//! Ceilings on an attribute's exact value.

use super::vocabulary::*;

on_every_store!(a_ceiling_compares_exact_decimals, the_lowest_ceiling_that_applies_refuses);

const POLICY: &str = r#"
    [namespace.default.ceiling.any]
    routes = ["POST /transfers", "POST /payments"]
    attribute = "amount"
    max = "9007199254740992.50"

    [namespace.default.ceiling.euro]
    routes = ["POST /transfers"]
    attribute = "amount"
    max = "2500.00"
    when = { currency = "EUR" }
    status = 422
    code = "amount_limit"
"#;

async fn a_ceiling_compares_exact_decimals(store: Store) {
    let semel = Cluster::start(store, 1, POLICY).await;
    for amount in ["0", "999", "9007199254740992.5", "9007199254740992.500000000000000000000000"] {
        semel.acquire(&request(amount).attribute("amount", amount)).await;
    }
    let too_high = ["9007199254740992.500000000000000000000001", "1e400", &"9".repeat(512)];
    for amount in too_high.into_iter().chain(["", "ten", "1,5", "1.2.3", "NaN", "0x10", "١"]) {
        let reply = semel.reserve(&request("k").attribute("amount", amount)).await;
        assert_eq!(refused(&reply), (Invalid, 400, "ceiling_exceeded"), "{amount}");
    }
    let missing = semel.reserve(&request("k")).await;
    assert_eq!((missing.outcome(), &*missing.refusal.unwrap().rule), (Invalid, "any"));
    semel.acquire(&request("k").route("POST /customers")).await;
}

async fn the_lowest_ceiling_that_applies_refuses(store: Store) {
    let semel = Cluster::start(store, 1, POLICY).await;
    let transfer = |amount| request("k").route("POST /transfers").attribute("amount", amount);

    for amount in ["2500.01", "99999999999999999999"] {
        let reply = semel.reserve(&transfer(amount).attribute("currency", "EUR")).await;
        assert_eq!(refused(&reply), (Invalid, 422, "amount_limit"));
        assert_eq!(reply.refusal.unwrap().rule, "euro");
    }
    let no_currency = semel.try_reserve(&transfer("1")).await;
    assert!(assert_bad_request(no_currency, "attributes").contains("currency"));
    semel.acquire(&transfer("2500.01").attribute("currency", "BRL")).await;
}
