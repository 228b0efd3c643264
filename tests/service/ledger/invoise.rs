//! Invoise's published rules, from its unchanged policy, on three replicas.

use std::ops::Range;

use super::{overrides::spread, vocabulary::*};

on_every_store!(
    a_credential_has_1200_requests_a_minute_and_120_are_writes,
    writes_need_a_key_and_json_except_to_sign_in,
    a_key_names_one_request_under_shops_and_projects,
    a_merchant_has_2000_active_invoices,
    each_network_option_takes_a_deposit_address,
    a_shop_has_10_api_keys_and_10_webhooks,
    a_team_has_10_members_and_invitations,
    staff_can_change_one_merchants_limits,
    amounts_and_allowed_addresses_have_ceilings,
    a_webhook_delivered_five_times_at_once_is_handled_once,
);

const DAY: i64 = 86_400;

async fn start(store: Store) -> Cluster {
    Cluster::start(store, 3, include_str!("../../../examples/policies/invoise.toml")).await
}

fn merchant(merchant: &str, environment: &str) -> Owner {
    let attributes = [
        ("merchant", merchant),
        ("environment", environment),
        ("shop", "1"),
        ("credential", "key"),
    ];
    Owner { namespace: "invoise", attributes: pairs(&attributes) }
}

fn acme() -> Owner {
    merchant("acme", "production")
}

fn invoice(owner: &Owner, key: &str) -> ReserveRequest {
    owner.request(key).route("POST /shops/1/invoices").attribute("amount", "10")
}

/// Takes a claim on each number, as many in a call as are allowed.
async fn fill(semel: &Cluster, owner: &Owner, quota: &str, resources: Range<u32>) {
    let claims: Vec<_> = resources.map(|resource| claim(quota, &resource.to_string())).collect();
    for (index, wave) in claims.chunks(16 * 32).enumerate() {
        let calls = wave.chunks(16).map(|it| semel.replica(index).update(owner.take(it.to_vec())));
        assert!(join_all(calls).await.iter().all(|reply| reply.applied), "{quota} has room");
    }
}

async fn a_credential_has_1200_requests_a_minute_and_120_are_writes(store: Store) {
    let semel = start(store).await;
    let race = async |route: &str, each: usize| {
        let batches = (0..6).map(|batch| {
            let request = move |item| acme().request(&format!("{batch}-{item}")).route(route);
            semel.replica(batch).reserve_all((0..each).map(request))
        });
        let (refusals, admitted): (Vec<_>, Vec<_>) =
            join_all(batches).await.concat().into_iter().partition(|it| it.refusal.is_some());
        for reply in &refusals {
            assert_eq!(refused(reply), (RateLimited, 429, "rate_limited"));
            assert_eq!(response_header(&reply.response, "Retry-After").unwrap(), "60");
        }
        admitted.len()
    };
    assert_eq!(race("POST /customers", 25).await, 120);
    assert_eq!(race("GET /customers", 190).await, 1200 - 120);

    let another_credential = invoice(&acme(), "k").attribute("credential", "session");
    semel.acquire(&another_credential).await;
}

async fn writes_need_a_key_and_json_except_to_sign_in(store: Store) {
    let semel = start(store).await;
    let keyed = |key: &str| invoice(&acme(), key);
    let refusals = [
        (keyed(""), "idempotency_key_required"),
        (keyed("  "), "idempotency_key_required"),
        (keyed(&"k".repeat(129)), "idempotency_key_required"),
        (keyed(&"é".repeat(65)), "idempotency_key_required"),
        (keyed("k").body("text/plain", "{}"), "json_content_type_required"),
        (keyed("k").json(r#"{"amount":"#), "invalid_json"),
    ];
    for (index, (request, code)) in refusals.into_iter().enumerate() {
        assert_eq!(refused(&semel.replica(index).reserve(&request).await), (Invalid, 400, code));
    }
    semel.acquire(&keyed(&"k".repeat(128))).await;
    assert_eq!(semel.outcome(&keyed("").route("POST /auth/wallet/challenge")).await, Exempt);
}

async fn a_key_names_one_request_under_shops_and_projects(store: Store) {
    let semel = start(store).await;
    let order = |key| invoice(&acme(), key).json(r#"{"external_id":"order-1"}"#);
    semel.complete(&order("k"), response("invoice 1")).await;

    let renamed = order("k").route("POST /projects/1/invoices");
    assert_eq!(replayed(&semel.replica(1).reserve(&renamed).await), "invoice 1");
    let conflict = semel.replica(2).reserve(&renamed.json("{}")).await.response.unwrap();
    let body = r#"{"error":{"code":"idempotency_conflict","message":"idempotency_conflict"}}"#;
    assert_eq!((conflict.status, conflict.body), (409, body.into()));

    semel.replica(1).acquire(&order("another key for the same external id")).await;
}

async fn a_merchant_has_2000_active_invoices(store: Store) {
    let semel = start(store).await;
    let active = |id: &str| claim("active_invoices", id);
    let create = |owner: &Owner, id| invoice(owner, id).claiming(expiring(active(id), 365 * DAY));
    fill(&semel, &acme(), "active_invoices", 0..1999).await;

    let on_three_networks =
        create(&acme(), "last").claiming(active("last")).claiming(active("last"));
    semel.complete(&on_three_networks, response("created")).await;
    let over = semel.replica(1).reserve(&create(&acme(), "next")).await;
    assert_eq!(refused(&over), (QuotaExceeded, 400, "active_invoice_limit_reached"));
    for apart in [merchant("acme", "sandbox"), merchant("globex", "production")] {
        semel.acquire(&create(&apart, "next").scope(&format!("{:?}", apart.attributes))).await;
    }

    let paid_or_cancelled = acme().give_back([active("7")]);
    semel.replica(2).update(paid_or_cancelled).await;
    semel.replica(1).acquire(&create(&acme(), "next")).await;

    semel.update(acme().take([expiring(active("8"), 0)])).await;
    let after_expiry = create(&acme(), "after expiry");
    sleep(Duration::from_secs(1)).await;
    let reply = semel.replica(2).reserve(&after_expiry).await;
    assert_eq!((reply.outcome(), usage_of(&reply.usage, "active_invoices").used), (Acquired, 2000));
}

async fn each_network_option_takes_a_deposit_address(store: Store) {
    let semel = start(store).await;
    let offered = |owner: &Owner, key: &str, quotas: &[&str]| {
        quotas.iter().fold(invoice(owner, key), |it, quota| it.claiming(claim(quota, "")))
    };
    let [evm, tron, solana] = ["evm_addresses", "tron_addresses", "solana_addresses"];
    fill(&semel, &acme(), evm, 0..9998).await;
    fill(&semel, &acme(), solana, 0..9).await;

    let reply = semel.reserve(&offered(&acme(), "k", &[evm, evm, tron, solana])).await;
    assert_eq!(reply.outcome(), Acquired);
    let remaining = [evm, tron, solana].map(|quota| usage_of(&reply.usage, quota).remaining);
    assert_eq!(remaining, [0, 9999, 0]);

    for full in [evm, solana] {
        let reply = semel.replica(1).reserve(&offered(&acme(), full, &[tron, full])).await;
        assert_eq!(refused(&reply), (QuotaExceeded, 400, "deposit_address_limit_reached"));
        semel.replica(2).acquire(&offered(&merchant("acme", "sandbox"), full, &[full])).await;
    }
    assert_eq!(semel.claims(&acme(), tron).await.len(), 1);
}

async fn a_shop_has_10_api_keys_and_10_webhooks(store: Store) {
    let semel = start(store).await;
    for (quota, code) in
        [("api_keys", "api_key_limit_reached"), ("webhooks", "webhook_limit_reached")]
    {
        let create = |index| acme().request(&format!("{quota}-{index}")).claiming(claim(quota, ""));
        let replies =
            join_all((0..12).map(async |it| semel.replica(it).reserve(&create(it)).await));
        let replies = replies.await;
        let refusals = replies.iter().filter(|reply| reply.outcome() != Acquired).map(refused);
        assert_eq!(refusals.collect::<Vec<_>>(), [(QuotaExceeded, 400, code); 2]);

        semel.acquire(&create(12).attribute("shop", "2")).await;
    }
}

async fn a_team_has_10_members_and_invitations(store: Store) {
    let semel = start(store).await;
    let invite = |id| acme().request(id).claiming(expiring(claim("team", id), 7 * DAY));
    let accept = |id| UpdateClaimsRequest {
        give_back: vec![claim("team", id)],
        ..acme().take([claim("team", &format!("member {id}"))])
    };
    fill(&semel, &acme(), "team", 0..8).await;
    semel.acquire(&invite("ana")).await;
    semel.acquire(&invite("bia")).await;

    let eleventh = semel.replica(1).reserve(&invite("caio")).await;
    assert_eq!(refused(&eleventh), (QuotaExceeded, 400, "team_limit_reached"));
    assert!(semel.replica(2).update(accept("ana")).await.applied);

    semel.set_override("invoise", "team", &pairs(&[("merchant", "acme")]), Some(9)).await.unwrap();
    spread().await;
    let late = semel.replica(2).update(accept("bia")).await;
    assert_eq!((late.applied, &*late.refusal.unwrap().code), (false, "team_limit_reached"));
}

async fn staff_can_change_one_merchants_limits(store: Store) {
    let semel = start(store).await;
    let production = pairs(&[("merchant", "acme"), ("environment", "production")]);
    let changes = [
        ("active_invoices", &production, 2000, 3),
        ("solana_addresses", &production, 10, 12),
        ("team", &pairs(&[("merchant", "acme")]), 10, 11),
    ];
    for (quota, subject, _, max) in changes {
        semel.set_override("invoise", quota, subject, Some(max.into())).await.unwrap();
    }
    spread().await;

    for (index, (quota, _, usual, max)) in changes.into_iter().enumerate() {
        fill(&semel, &acme(), quota, 0..max).await;
        let one_more = async |owner: Owner| {
            let reply = semel.replica(index).update(owner.take([claim(quota, "one more")])).await;
            (reply.applied, reply.usage[0].max)
        };
        assert_eq!(one_more(acme()).await, (false, max.into()));
        assert_eq!(one_more(merchant("globex", "production")).await, (true, usual));
    }
}

async fn amounts_and_allowed_addresses_have_ceilings(store: Store) {
    let semel = start(store).await;
    let cases = [
        ("production", "invoices", "amount", "1000000.00", None),
        ("production", "invoices", "amount", "1000000.01", Some("invoice_amount_limit")),
        ("sandbox", "invoices", "amount", "10000", None),
        ("sandbox", "invoices", "amount", "10000.000001", Some("sandbox_amount_limit")),
        ("sandbox", "invoices", "amount", "2000000", Some("sandbox_amount_limit")),
        ("sandbox", "simulated-transfers", "amount", "10001", Some("sandbox_amount_limit")),
        ("production", "api-keys", "allowed_ips", "10", None),
        ("production", "api-keys", "allowed_ips", "11", Some("too_many_allowed_ips")),
    ];
    for (index, (environment, path, attribute, value, code)) in cases.into_iter().enumerate() {
        let request = merchant("acme", environment).request(value).attribute(attribute, value);
        let request = request.route(&format!("POST /projects/1/{path}"));
        let reply = semel.replica(index).reserve(&request).await;
        match code {
            Some(code) => assert_eq!(refused(&reply), (Invalid, 400, code)),
            None => assert_eq!(reply.outcome(), Acquired),
        }
    }
}

async fn a_webhook_delivered_five_times_at_once_is_handled_once(store: Store) {
    let semel = start(store).await;
    let delivery = |number: usize| {
        let event = request("evt_1").namespace("invoise-webhooks").route("");
        event.json(&format!(r#"{{"delivery":{number}}}"#))
    };
    let replies = join_all((0..5).map(async |it| semel.replica(it).reserve(&delivery(it)).await));
    let replies = replies.await;
    let outcomes: Vec<_> = replies.iter().map(ReserveResponse::outcome).collect();
    assert_eq!((count(&outcomes, Acquired), count(&outcomes, InProgress)), (1, 4), "{outcomes:?}");

    let handler = replies.into_iter().find_map(|reply| reply.reservation).unwrap();
    semel.commit(&handler.token, Response::default()).await.unwrap();
    assert_eq!(semel.replica(1).outcome(&delivery(6)).await, Replayed);
}
