//! Finding and clearing the claims of quotas that have left the policy.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::fixtures::{Files, Run, log, operator, reloads, serve};
use crate::ledger::vocabulary::*;

const BEFORE: &str = "
[namespace.default]
quota.kept = { max = 999, per = ['account'] }
quota.removed = { max = 999, per = ['account'] }
quota.regrouped = { max = 999, per = ['account'] }
limit.calls = { max = 9, window = '1h' }
[namespace.retired]
quota.kept = { max = 999, per = ['account'] }";

const AFTER: &str = "
[namespace.default]
quota.kept = { max = 5, per = ['account'] }
quota.regrouped = { max = 999 }";

on_every_store!(only_stranded_claims_are_found_and_cleared, a_listing_goes_on_page_by_page);

/// Every other claim has an expiry.
async fn take(semel: &Replica, owner: &Owner, quota: &str, count: usize) {
    let claims = (0..count).map(|index| match claim(quota, &index.to_string()) {
        claim if index % 2 == 0 => claim,
        claim => expiring(claim, 3600),
    });
    for some in claims.collect::<Vec<_>>().chunks(16) {
        assert!(semel.update(owner.take(some.to_vec())).await.applied);
    }
}

/// The quota and the number of claims of each subject in the command's output.
fn counts(output: &Value) -> Vec<String> {
    let subjects = output["subjects"].as_array().unwrap().iter();
    let mut counts: Vec<_> =
        subjects.map(|it| format!("{} {}", it["quota"].as_str().unwrap(), it["claims"])).collect();
    counts.sort();
    counts
}

fn key(byte: u8) -> String {
    BASE64_STANDARD.encode([byte; 32]) + "\n"
}

async fn only_stranded_claims_are_found_and_cleared(store: Store) {
    let (files, mut semel) = (Files::new(), Cluster::on(store, BEFORE));
    semel.add(semel.serve().flag("--encryption-keys", files.write("keys", key(1)))).await;
    let run = async |flags: &str| {
        Run::of(operator(&semel, format!("stranded-claims --json {flags}").trim())).await.json()
    };
    let [acme, bolt] = ["acme", "bolt"].map(Owner::account);
    let retired = Owner { namespace: "retired", ..acme.clone() };
    let held = [(&acme, "kept", 2), (&acme, "removed", 130), (&acme, "regrouped", 3)];
    for (owner, quota, count) in held.into_iter().chain([(&retired, "kept", 4)]) {
        take(&semel, owner, quota, count).await;
    }
    let creating = semel.acquire(&bolt.request("key").claiming(claim("removed", "made"))).await;
    semel.set_override("", "removed", &acme.attributes, Some(500)).await.unwrap();
    assert_eq!(counts(&run("--apply").await), [""; 0]);

    change_policy(&semel, AFTER).await;
    take(&semel, &acme, "regrouped", 1).await;
    let found = run("").await;
    assert_eq!(counts(&found), ["regrouped 3", "removed 1", "removed 130"]);
    assert_eq!((&found["applied"], &found["unidentified"]), (&json!(false), &json!(0)));
    assert_eq!(counts(&run("removed").await), ["removed 1", "removed 130"]);
    assert_eq!(counts(&run("removed -s account=bolt").await), ["removed 1"]);
    assert_eq!(counts(&run("kept -s account=acme --apply").await), [""; 0]);

    assert_eq!(run("--apply").await["subjects"], found["subjects"]);
    assert_eq!(counts(&run("--apply").await), [""; 0]);
    assert_eq!(counts(&run("-n retired --apply").await), ["kept 4"]);
    assert_eq!(semel.resources(&acme, "regrouped").await, ["0"]);
    semel.release(&creating.token, true).await.unwrap();
    let is_audit = |line: &Value| line["message"] == "ClearStrandedClaims";
    let audit = log(&semel).into_iter().rfind(is_audit).unwrap();
    assert_eq!([&audit["namespace"], &audit["rule"], &audit["result"]], ["retired", "kept", "OK"]);

    change_policy(&semel, BEFORE).await;
    assert_eq!(semel.resources(&acme, "kept").await, ["0", "1"]);
    for (owner, quota) in [(&acme, "removed"), (&acme, "regrouped"), (&retired, "kept")] {
        assert_eq!(semel.claims(owner, quota).await, []);
    }
    let usage = semel.list_claims(acme.listing("removed")).await.unwrap().usage.unwrap();
    assert_eq!(usage.max, 500);
}

async fn a_listing_goes_on_page_by_page(store: Store) {
    let semel = Cluster::start(store, 1, BEFORE).await;
    let creation = |index: usize| {
        let owner = Owner::account(&index.to_string());
        let request = owner.request("key").scope(&index.to_string());
        request.claiming(claim("removed", "a")).claiming(claim("kept", "a"))
    };
    semel.reserve_all((0..500).map(creation)).await;
    change_policy(&semel, AFTER).await;

    let mut request = ListStrandedClaimsRequest { page_size: 150, ..Default::default() };
    let mut ids = Vec::new();
    loop {
        let list = || async { semel.admin().list_stranded_claims(request.clone()).await };
        let page = patiently(list).await.unwrap();
        assert!(page.subjects.len() <= 150);
        ids.extend(page.subjects.into_iter().map(|subject| subject.id));
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            break;
        }
    }
    assert!(ids.len() == 500 && ids.is_sorted_by(|a, b| a < b), "{ids:?}");

    let clear = operator(&semel, "stranded-claims --apply");
    assert_eq!(Run::of(clear.clone()).await.text().lines().count(), 501);
    assert_eq!(Run::of(clear).await.text(), "SUBJECT  CLAIMS  QUOTA\n");
}

#[tokio::test]
async fn a_listed_subject_is_cleared_only_in_its_namespace_and_while_its_quota_is_gone() {
    let (semel, acme) = (serve(BEFORE, |launch| launch).await, Owner::account("acme"));
    take(&semel, &acme, "removed", 2).await;
    change_policy(&semel, AFTER).await;
    let found = Run::of(operator(&semel, "stranded-claims --json")).await.json();
    let id = found["subjects"][0]["id"].as_str().unwrap();
    let clear = async |namespace: &str, quota: &str, id: &str| {
        let (namespace, quota, subject_id) = (namespace.into(), quota.into(), id.into());
        let call = ClearStrandedClaimsRequest { namespace, quota, subject_id, ..<_>::default() };
        patiently(|| async { semel.admin().clear_stranded_claims(call.clone()).await }).await
    };
    assert_bad_request(clear("", "removed", "acme").await, "subject_id");
    assert_bad_request(clear("", "", id).await, "quota");
    let mut refusals = vec![clear("retired", "removed", id).await, clear("", "other", id).await];
    change_policy(&semel, BEFORE).await;
    refusals.push(clear("", "removed", id).await);
    for refusal in refusals {
        assert_eq!(reason(&refusal.unwrap_err()), ErrorReason::WrongState);
    }
    assert_eq!(semel.resources(&acme, "removed").await, ["0", "1"]);
}

#[tokio::test]
async fn counters_whose_encryption_key_is_gone_are_counted_and_left() {
    let files = Files::new();
    let keys = files.write("keys", key(1));
    let semel = serve(BEFORE, |launch| launch.flag("--encryption-keys", keys)).await;
    take(&semel, &Owner::account("acme"), "removed", 2).await;
    files.write("keys", key(2));
    reloads(&semel, "encryption_keys", "applied", 1).await;
    take(&semel, &Owner::account("bolt"), "removed", 3).await;
    change_policy(&semel, AFTER).await;

    let cleared = Run::of(operator(&semel, "stranded-claims --json --apply")).await.json();
    assert_eq!((counts(&cleared), &cleared["unreadable"]), (vec!["removed 3".into()], &json!(1)));
}
