//! Plans, periods, subjects from the path, and what support staff can do.

use super::vocabulary::*;

on_every_store!(
    plans_choose_the_maximum_and_an_override_wins_until_it_expires,
    a_month_starts_again_at_midnight_in_its_zone,
    every_spelling_of_a_path_parameter_is_one_subject,
    usage_is_read_for_free_and_cleared_for_one_subject,
);

const POLICY: &str = r#"
    [namespace.default]
    limit.requests = { max = 2, window = "1h", max_for = { plan = { pro = 4 } } }
    limit.trial = { max = 9, period = "year", when = { plan = "trial" } }
    quota.seats = { max = 1, per = ["account"], max_for = { plan = { pro = 2 } } }

    [namespace.shops.limit.orders]
    max = 100
    window = "1h"
    routes = ["POST /shops/{*any}", "POST /shops/{shop}/orders", "POST /orders"]
    per = ["shop"]
"#;

fn on_plan(plan: &str) -> AdmitRequest {
    AdmitRequest { attributes: pairs(&[("plan", plan)]), ..admit() }
}

async fn plans_choose_the_maximum_and_an_override_wins_until_it_expires(store: Store) {
    let semel = Cluster::start(store, 2, POLICY).await;
    assert_eq!(semel.admitted_of(2, &on_plan("Pro")).await, 2);
    assert_eq!(semel.admitted_of(1, &admit()).await, 0);
    assert_eq!(semel.replica(1).admitted_of(3, &on_plan("pro")).await, 2);

    let owner =
        |plan| Owner { attributes: pairs(&[("account", "a"), ("plan", plan)]), namespace: "" };
    let two_seats = || [claim("seats", "ada"), claim("seats", "bo")];
    assert!(!semel.update(owner("free").take(two_seats())).await.applied);
    assert!(semel.update(owner("pro").take(two_seats())).await.applied);

    let set = async |max, expire_time| {
        let subject = pairs(&[("scope", "acme")]);
        let wanted = Override { rule: "requests".into(), subject, max, expire_time };
        let call = SetOverrideRequest { r#override: Some(wanted), ..Default::default() };
        patiently(|| async { semel.admin().set_override(call.clone()).await }).await
    };
    let listed = async || {
        let list = || async { semel.admin().list_overrides(ListOverridesRequest::default()).await };
        patiently(list).await.unwrap().overrides
    };
    let max = async || semel.replica(1).admit(&on_plan("pro")).await.usage[0].max;
    let after = |seconds| Some((SystemTime::now() + Duration::from_secs(seconds)).into());
    assert_bad_request(set(Some(1), Some(SystemTime::UNIX_EPOCH.into())).await, "expire_time");
    assert_bad_request(set(None, after(3600)).await, "expire_time");

    let next_hour = after(3600);
    set(Some(1), next_hour).await.unwrap();
    assert_eq!((max().await, listed().await[0].expire_time), (1, next_hour));
    let start = Instant::now();
    set(Some(1), after(3)).await.unwrap();
    eventually("the override expires", async || max().await == 4).await;
    assert_lasted(start, 3);
    assert_eq!(listed().await, []);
}

async fn a_month_starts_again_at_midnight_in_its_zone(store: Store) {
    let policy = "[namespace.default.limit.calls]\nmax=2\nperiod='month'\ntime_zone='Asia/Tokyo'";
    let mut semel = Cluster::on(store, policy);
    semel.add(semel.serve().clock("@2028-02-29 14:00:00")).await;
    assert_eq!(semel.admitted_of(2, &admit()).await, 2);
    let refused = semel.admit(&admit()).await;
    let policy = response_header(&refused.response, "RateLimit-Policy").unwrap();
    assert_eq!(policy, format!(r#""calls";q=2;w={}"#, 29 * 86_400));
    assert!((3000..=3600).contains(&refused.refusal.unwrap().retry_after.unwrap().seconds));

    semel.replicas.clear();
    semel.add(semel.serve().clock("@2028-02-29 15:00:00")).await;
    assert_eq!(semel.admitted_of(3, &admit()).await, 2);
}

async fn every_spelling_of_a_path_parameter_is_one_subject(store: Store) {
    let semel = Cluster::start(store, 1, POLICY).await;
    let order = |path: &str, shop| AdmitRequest {
        namespace: "shops".into(),
        path: path.into(),
        attributes: pairs(&[("shop", shop)]),
        ..admit()
    };
    let spellings = [
        "/shops/acme/orders",
        "/Shops/ACME/orders/?x=1",
        "/shops/%61cme/orders.json",
        "/shops/acme;v=1/orders",
        "/shops/other/../acme/orders",
    ];
    for (used, path) in (1..).zip(spellings) {
        let usage = semel.admit(&order(path, "")).await.usage;
        assert_eq!((usage.len(), usage[0].used), (1, used), "{path}");
    }
    assert_eq!(semel.admit(&order("/shops/other/orders", "")).await.usage[0].used, 1);
    let keyed = request("key").namespace("shops").route("POST /shops/acme/orders");
    assert_eq!(semel.reserve(&keyed).await.usage[0].used, 6);

    // A route without the parameter takes the attribute, and so do operators.
    assert_eq!(semel.admit(&order("/orders", "acme")).await.usage[0].used, 7);
    assert_bad_request(semel.try_admit(&order("/orders", "")).await, "attributes");
    let shop = pairs(&[("shop", "ACME")]);
    assert_eq!(semel.set_override("shops", "orders", &shop, Some(7)).await.unwrap().used, 7);
    assert!(!semel.admit(&order(spellings[0], "")).await.admitted);

    // A call that has the attribute counts by that, as it is spelled, like those of release 0.1.0.
    let usage = semel.admit(&order(spellings[0], "ACME")).await.usage;
    assert_eq!((usage[0].used, usage[0].max), (1, 7));
    assert_ne!(semel.admit(&order(spellings[0], "Acme")).await.usage[0].max, 7);
    semel.set_override("shops", "orders", &shop, None).await.unwrap();
    assert!(semel.admit(&order(spellings[0], "")).await.admitted);
}

async fn usage_is_read_for_free_and_cleared_for_one_subject(store: Store) {
    let semel = Cluster::start(store, 2, POLICY).await;
    let usage = async |scope: &str, attributes: &[(&str, &str)]| {
        let usage = semel.replica(1).get_usage(scope, attributes).await;
        usage.iter().map(|it| format!("{} {}/{}", it.rule, it.used, it.max)).collect::<Vec<_>>()
    };
    let reset = async |rule: &str, subject: &[(&str, &str)]| {
        let call =
            ResetUsageRequest { rule: rule.into(), subject: pairs(subject), ..<_>::default() };
        patiently(|| async { semel.admin().reset_usage(call.clone()).await }).await
    };
    let (acme, globex) = ([("scope", "acme")], AdmitRequest { scope: "globex".into(), ..admit() });
    semel.admitted_of(2, &on_plan("trial")).await;
    semel.admit(&globex).await;
    assert_eq!(usage("acme", &[]).await, ["requests 2/2"]);
    assert_eq!(usage("acme", &[("plan", "trial")]).await, ["requests 2/2", "trial 2/9"]);
    assert_eq!(
        usage("acme", &[("plan", "pro"), ("account", "a")]).await,
        ["requests 2/4", "seats 0/2"]
    );
    assert_eq!(usage("", &[("account", "a")]).await, ["seats 0/1"]);

    semel.set_override("", "requests", &pairs(&acme), Some(3)).await.unwrap();
    assert_eq!(reset("requests", &acme).await.unwrap().cleared.unwrap().used, 2);
    assert_eq!(usage("acme", &[("plan", "trial")]).await, ["requests 0/3", "trial 2/9"]);
    assert_eq!(usage("globex", &[]).await, ["requests 1/2"]);

    assert_bad_request(reset("request", &acme).await, "rule");
    assert_bad_request(reset("seats", &[("account", "a")]).await, "rule");
    assert_bad_request(reset("requests", &[("user", "acme")]).await, "subject");
}
