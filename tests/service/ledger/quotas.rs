//! UpdateClaims and ListClaims.

use super::vocabulary::*;

on_every_store!(
    a_quota_counts_each_resource_of_a_subject_once,
    an_update_is_all_or_nothing,
    force_passes_the_quota_and_then_only_new_resources_are_refused,
    a_claim_ends_at_the_expiry_that_was_set_last,
    a_malformed_update_changes_nothing,
    claims_are_listed_in_pages,
);

const POLICY: &str = r#"
    [namespace.default.quota]
    projects = { max = 2, per = ["account"], status = 402, code = "upgrade" }
    seats = { max = 100, per = ["account"] }
"#;

fn projects<const N: usize>(resources: [&str; N]) -> [Claim; N] {
    resources.map(|resource| claim("projects", resource))
}

fn standing(reply: &UpdateClaimsResponse) -> (bool, u64, u64) {
    let usage = usage_of(&reply.usage, "projects");
    assert_eq!((usage.max, usage.window, usage.reset_after), (2, None, None));
    (reply.applied, usage.used, usage.remaining)
}

async fn a_quota_counts_each_resource_of_a_subject_once(store: Store) {
    let semel = Cluster::start(store, 2, POLICY).await;
    let acme = Owner::account("acme");
    for (index, (call, expected)) in [
        (acme.take(projects(["a", "a"])), (true, 1, 1)),
        (acme.take(projects(["a", "b"])), (true, 2, 0)),
        (acme.take(projects(["a", "b"])), (true, 2, 0)),
        (acme.take(projects(["c"])), (false, 2, 0)),
        (Owner::account("globex").take(projects(["a"])), (true, 1, 1)),
        (acme.give_back(projects(["a", "a", "never taken"])), (true, 1, 1)),
        (acme.give_back(projects(["a"])), (true, 1, 1)),
        (acme.take(projects(["c"])), (true, 2, 0)),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(standing(&semel.replica(index).update(call).await), expected, "call {index}");
    }
    assert_eq!(semel.resources(&acme, "projects").await, ["b", "c"]);
}

async fn an_update_is_all_or_nothing(store: Store) {
    let semel = Cluster::start(store, 1, POLICY).await;
    let acme = Owner::account("acme");
    semel.update(acme.take(projects(["a", "b"]))).await;
    let instead_of_a = |take| UpdateClaimsRequest { take, ..acme.give_back(projects(["a"])) };

    let [c, d] = projects(["c", "d"]);
    let reply = semel.update(instead_of_a(vec![claim("seats", "s"), c.clone(), d])).await;
    assert_eq!(standing(&reply), (false, 2, 0));
    let refusal = reply.refusal.unwrap();
    assert_eq!([refusal.code, refusal.rule], ["upgrade", "projects"]);
    assert_eq!(reply.response.unwrap().status, 402);
    assert_eq!(semel.resources(&acme, "projects").await, ["a", "b"]);
    assert_eq!(semel.claims(&acme, "seats").await, []);

    let swap = semel.update(instead_of_a(vec![claim("seats", "s"), c])).await;
    assert_eq!((swap.applied, swap.response, swap.refusal), (true, None, None));
    assert_eq!(semel.resources(&acme, "projects").await, ["b", "c"]);
    assert_eq!(semel.resources(&acme, "seats").await, ["s"]);
}

async fn force_passes_the_quota_and_then_only_new_resources_are_refused(store: Store) {
    let semel = Cluster::start(store, 1, POLICY).await;
    let acme = Owner::account("acme");
    let load = UpdateClaimsRequest { force: true, ..acme.take(projects(["a", "b", "c", "d"])) };
    assert_eq!(standing(&semel.update(load).await), (true, 4, 0));

    let swap =
        UpdateClaimsRequest { give_back: projects(["a"]).into(), ..acme.take(projects(["e"])) };
    assert_eq!(standing(&semel.update(swap).await), (false, 4, 0));
    assert_eq!(standing(&semel.update(acme.take(projects(["a"]))).await), (true, 4, 0));
    assert_eq!(standing(&semel.update(acme.give_back(projects(["a"]))).await), (true, 3, 0));
    semel.acquire(&acme.request("k").claiming(claim("projects", "b"))).await;
}

async fn a_claim_ends_at_the_expiry_that_was_set_last(store: Store) {
    let semel = Cluster::start(store, 2, POLICY).await;
    let acme = Owner::account("acme");
    let [shortened, lengthened, next] = projects(["shortened", "lengthened", "next"]);
    semel.update(acme.take([shortened.clone(), expiring(lengthened.clone(), 1)])).await;
    let shortened = expiring(shortened, 1);
    assert!(semel.update(acme.take([shortened.clone(), lengthened.clone()])).await.applied);

    let other = semel.replica(1);
    eventually("there is room", async || other.update(acme.take([next.clone()])).await.applied)
        .await;
    assert!(SystemTime::now() >= time(shortened.expire_time));
    assert_eq!(semel.claims(&acme, "projects").await, [lengthened, next]);

    semel.update(acme.take([expiring(claim("seats", "untouched"), 0)])).await;
    eventually("it is no longer listed", async || other.claims(&acme, "seats").await.is_empty())
        .await;
}

async fn a_malformed_update_changes_nothing(store: Store) {
    let semel = Cluster::start(store, 1, POLICY).await;
    let acme = Owner::account("acme");
    let expire_time = Some(prost_types::Timestamp { seconds: i64::MAX, nanos: -1 });
    for (field, malformed) in [
        ("quota", claim("unknown", "r")),
        ("resource", claim("projects", "")),
        ("expire_time", Claim { expire_time, ..claim("projects", "r") }),
    ] {
        let call = acme.take([claim("projects", "a"), malformed]);
        assert_bad_request(semel.try_update(call).await, field);
    }
    let nobody = Owner { attributes: pairs(&[]), ..acme.clone() };
    assert_bad_request(semel.try_update(nobody.take(projects(["a"]))).await, "attributes");
    let elsewhere = Owner { namespace: "unknown", ..acme.clone() }.take(projects(["a"]));
    assert_fails(semel.try_update(elsewhere).await, ErrorReason::UnknownNamespace);
    assert_eq!(semel.claims(&acme, "projects").await, []);

    assert_bad_request(semel.list_claims(acme.listing("unknown")).await, "quota");
    assert_bad_request(semel.list_claims(nobody.listing("projects")).await, "attributes");
    let lost = ListClaimsRequest { page_token: "not a token".into(), ..acme.listing("projects") };
    assert_bad_request(semel.list_claims(lost).await, "page_token");
}

async fn claims_are_listed_in_pages(store: Store) {
    let semel = Cluster::start(store, 2, POLICY).await;
    let acme = Owner::account("acme");
    let mut seats: Vec<_> = (10..21).map(|seat| claim("seats", &format!("é/{seat}"))).collect();
    seats[4] = expiring(seats[4].clone(), 3600);
    semel.update(acme.take(seats.clone())).await;
    semel.update(acme.take(projects(["another quota"]))).await;
    semel.update(Owner::account("globex").take([claim("seats", "another subject")])).await;

    let mut call = ListClaimsRequest { page_size: 4, ..acme.listing("seats") };
    let mut listed = Vec::new();
    for index in 0..20 {
        let page = semel.replica(index).list_claims(call.clone()).await.unwrap();
        assert!(page.claims.len() <= 4);
        assert_eq!(page.usage.map(|usage| (usage.used, usage.remaining)), Some((11, 89)));
        listed.extend(page.claims);
        call.page_token = page.next_page_token;
        if call.page_token.is_empty() {
            break;
        }
    }
    listed.sort_by(|a, b| a.resource.cmp(&b.resource));
    assert_eq!((listed, &*call.page_token), (seats, ""));
}
