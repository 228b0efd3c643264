//! Claims that are taken with a key.

use super::vocabulary::*;

on_every_store!(
    claims_are_taken_with_the_key_or_not_at_all,
    the_ledger_names_a_resource_that_has_no_id,
    freeing_a_key_gives_back_only_what_it_alone_took,
    an_abandoned_attempt_keeps_its_claims_for_the_next,
    reserve_can_only_lengthen_a_claim,
);

const POLICY: &str = r#"
    [namespace.default]
    hold = "10m"
    quota.projects = { max = 5, per = ["account"] }
    quota.domains = { max = 1, per = ["account"] }
"#;

fn creating(owner: &Owner, key: &str, projects: &[&str]) -> ReserveRequest {
    projects.iter().fold(owner.request(key), |it, project| it.claiming(claim("projects", project)))
}

async fn claims_are_taken_with_the_key_or_not_at_all(store: Store) {
    let semel = Cluster::start(store, 2, POLICY).await;
    let acme = Owner::account("acme");
    let first = creating(&acme, "first", &["a"]).claiming(claim("domains", "a.example"));
    let reply = semel.reserve(&first).await;
    assert_eq!(usage_of(&reply.usage, "projects").remaining, 4);
    let held = reply.reservation.unwrap();
    assert_eq!(held.claims, first.claims);
    semel.commit(&held.token, response("made")).await.unwrap();
    assert_eq!(semel.get(&first).await.unwrap().claims, first.claims);

    let second = creating(&acme, "second", &["b"]).claiming(claim("domains", "b.example"));
    let reply = semel.replica(1).reserve(&second).await;
    assert_eq!(refused(&reply), (QuotaExceeded, 400, "quota_exceeded"));
    assert_eq!(reply.refusal.unwrap().rule, "domains");
    assert_fails(semel.get(&second).await, ErrorReason::NoRecord);
    assert_eq!(semel.outcome(&creating(&acme, "first", &["c"])).await, Replayed);
    assert_eq!(semel.resources(&acme, "projects").await, ["a"]);

    semel.update(acme.give_back([claim("domains", "a.example")])).await;
    semel.replica(1).acquire(&second).await;
    let ownerless = request("third").claiming(claim("projects", "c"));
    assert_bad_request(semel.try_reserve(&ownerless).await, "attributes");
}

async fn the_ledger_names_a_resource_that_has_no_id(store: Store) {
    let semel = Cluster::start(store, 1, POLICY).await;
    let acme = Owner::account("acme");
    let mut claims = semel.acquire(&creating(&acme, "first", &["", ""])).await.claims;
    claims.extend(semel.acquire(&creating(&acme, "second", &[""])).await.claims);

    claims.sort_by(|a, b| a.resource.cmp(&b.resource));
    assert_eq!((claims.len(), &claims), (3, &semel.claims(&acme, "projects").await));
    semel.update(acme.give_back(claims)).await;
    assert_eq!(semel.claims(&acme, "projects").await, []);
}

async fn freeing_a_key_gives_back_only_what_it_alone_took(store: Store) {
    let semel = Cluster::start(store, 2, POLICY).await;
    let other = semel.replica(1);
    for ending in ["release", "commit"] {
        let owner = Owner::account(ending);
        let project = |resource| [claim("projects", resource)];
        other.update(owner.take(project("earlier"))).await;
        let all = ["earlier", "own", "remade", "reserved since", "taken since"];
        let token = semel.acquire(&creating(&owner, ending, &all)).await.token;

        other.update(owner.take(project("taken since"))).await;
        other.acquire(&creating(&owner, "other", &["reserved since"]).scope(ending)).await;
        other.update(owner.give_back(project("remade"))).await;
        other.update(owner.take(project("remade"))).await;

        for _ in 0..2 {
            if ending == "release" {
                semel.release(&token, true).await.unwrap();
            } else {
                let (token, response) = (token.clone(), Some(response("declined")));
                let commit =
                    CommitRequest { token, response, give_back_claims: true, ..Default::default() };
                semel.ledger().commit(commit).await.unwrap();
            }
            let left = other.resources(&owner, "projects").await;
            assert_eq!(left, ["earlier", "remade", "reserved since", "taken since"], "{ending}");
        }
    }
    assert_eq!(replayed(&semel.reserve(&request("commit")).await), "declined");
}

async fn an_abandoned_attempt_keeps_its_claims_for_the_next(store: Store) {
    let semel = Cluster::start(store, 2, POLICY).await;
    let acme = Owner::account("acme");
    let first = semel.abandon(&creating(&acme, "k", &[""])).await;
    assert_eq!(semel.claims(&acme, "projects").await, first.claims);

    let second = semel.replica(1).acquire(&creating(&acme, "k", &["", "more"]).resuming()).await;
    assert_eq!(second.claims, first.claims);
    assert_eq!(semel.claims(&acme, "projects").await, first.claims);

    let commit = CommitRequest {
        token: second.token,
        response: None,
        give_back_claims: true,
        ..Default::default()
    };
    semel.ledger().commit(commit).await.unwrap();
    assert_eq!(semel.claims(&acme, "projects").await, []);
}

async fn reserve_can_only_lengthen_a_claim(store: Store) {
    let semel = Cluster::start(store, 1, POLICY).await;
    let acme = Owner::account("acme");
    let never = claim("domains", "a.example");
    let [soon, later] = [3600, 7200].map(|seconds| expiring(never.clone(), seconds));

    let steps =
        [(&soon, &soon), (&later, &later), (&soon, &later), (&never, &never), (&soon, &never)];
    for (index, (asked, kept)) in steps.into_iter().enumerate() {
        semel.acquire(&acme.request(&index.to_string()).claiming(asked.clone())).await;
        assert_eq!(semel.claims(&acme, "domains").await, std::slice::from_ref(kept), "{index}");
    }
}
