//! One subject's own maximum.

use super::vocabulary::*;

on_every_store!(
    an_override_changes_one_subjects_limit_on_every_replica,
    an_override_changes_one_subjects_quota,
    an_override_must_name_a_rule_and_its_subject,
    overrides_are_listed_in_pages,
);

const POLICY: &str = r#"
    [namespace.default]
    limit.calls = { max = 2, window = "1h" }
    quota.projects = { max = 1, per = ["account"] }
    ceiling.amount = { routes = ["POST /transfers"], attribute = "amount", max = "1" }
    [namespace.other]
    quota.projects = { max = 1, per = ["account"] }
"#;

/// How long an override may take to reach every replica.
pub async fn spread() {
    sleep(Duration::from_secs(2)).await;
}

async fn an_override_changes_one_subjects_limit_on_every_replica(store: Store) {
    let semel = Cluster::start(store, 2, POLICY).await;
    let (other, acme) = (semel.replica(1), pairs(&[("scope", "acme")]));
    assert_eq!(other.admitted_of(3, &admit()).await, 2);

    let usage = semel.set_override("", "calls", &acme, Some(5)).await.unwrap();
    assert_eq!((&*usage.rule, usage.max, usage.used, usage.remaining), ("calls", 5, 2, 3));
    spread().await;
    let policy = header(&other.admit(&admit()).await.headers, "RateLimit-Policy");
    assert_eq!(policy.unwrap(), r#""calls";q=5;w=3600"#);
    assert_eq!(other.admitted_of(3, &admit()).await, 2);
    assert_eq!(other.admitted_of(3, &AdmitRequest { scope: "globex".into(), ..admit() }).await, 2);

    semel.set_override("", "calls", &acme, None).await.unwrap();
    spread().await;
    let usage = other.usage("calls").await;
    assert_eq!((usage.max, usage.used, usage.remaining), (2, 5, 0));
}

async fn an_override_changes_one_subjects_quota(store: Store) {
    let mut semel = Cluster::start(store, 1, POLICY).await;
    let [raised, closed, plain] = ["raised", "closed", "plain"].map(Owner::account);
    semel.set_override("", "projects", &raised.attributes, Some(3)).await.unwrap();
    semel.set_override("", "projects", &closed.attributes, Some(0)).await.unwrap();
    semel.replicas[0].restart().await;

    let elsewhere = Owner { namespace: "other", ..raised.clone() };
    for (owner, max) in [(raised, 3), (closed, 0), (plain, 1), (elsewhere, 1)] {
        for index in 0..=max {
            let reply = semel.update(owner.take([claim("projects", &index.to_string())])).await;
            assert_eq!((reply.applied, reply.usage[0].max), (index < max, max));
        }
        assert_eq!(
            semel.list_claims(owner.listing("projects")).await.unwrap().usage.unwrap().max,
            max
        );
    }
}

async fn an_override_must_name_a_rule_and_its_subject(store: Store) {
    let semel = Cluster::start(store, 1, POLICY).await;
    let acme = Owner::account("acme");
    for (field, rule, subject) in [
        ("rule", "unknown", &acme.attributes),
        ("rule", "amount", &acme.attributes),
        ("subject", "calls", &acme.attributes),
        ("subject", "projects", &pairs(&[])),
    ] {
        assert_bad_request(semel.set_override("", rule, subject, Some(9)).await, field);
    }
    let elsewhere = semel.set_override("unknown", "projects", &acme.attributes, Some(9)).await;
    assert_fails(elsewhere, ErrorReason::UnknownNamespace);
    assert_bad_request(semel.admin().set_override(SetOverrideRequest::default()).await, "override");

    semel.update(acme.take([claim("projects", "a")])).await;
    for (account, used) in [("acme", 1), ("amce", 0)] {
        let subject = pairs(&[("account", account)]);
        assert_eq!(semel.set_override("", "projects", &subject, Some(9)).await.unwrap().used, used);
    }
}

async fn overrides_are_listed_in_pages(store: Store) {
    let semel = Cluster::start(store, 2, POLICY).await;
    let numbered = |max: u64| {
        let (rule, name) = if max < 3 { ("calls", "scope") } else { ("projects", "account") };
        Override {
            rule: rule.into(),
            subject: pairs(&[(name, &format!("é/{max}"))]),
            max: Some(max),
            ..Default::default()
        }
    };
    for Override { rule, subject, max, .. } in (0..6).map(numbered) {
        semel.set_override("", &rule, &subject, Some(99)).await.unwrap();
        semel.set_override("", &rule, &subject, max).await.unwrap();
    }
    semel.set_override("", "projects", &numbered(5).subject, None).await.unwrap();
    semel.set_override("other", "projects", &numbered(9).subject, Some(9)).await.unwrap();

    let mut call = ListOverridesRequest { page_size: 2, ..Default::default() };
    let mut listed = Vec::new();
    for index in 0..20 {
        let page = semel.replica(index).admin().list_overrides(call.clone()).await.unwrap();
        let page = page.into_inner();
        assert!(page.overrides.len() <= 2);
        listed.extend(page.overrides);
        call.page_token = page.next_page_token;
        if call.page_token.is_empty() {
            break;
        }
    }
    listed.sort_by_key(|listed| listed.max);
    assert_eq!((listed, &*call.page_token), ((0..5).map(numbered).collect(), ""));
}
