//! The key id and the fingerprint, which callers keep in their own databases as receipts.

use super::vocabulary::*;

on_every_store!(a_key_id_outlives_its_record_and_its_ledger);

/// What a caller concludes from a receipt, by the rule in the API's reference.
fn verdict(receipt: &Reservation, ours: &Reservation) -> Outcome {
    let theirs: Vec<_> = receipt.fingerprint.split(' ').collect();
    let shared: Vec<_> = ours.fingerprint.split(' ').filter(|word| theirs.contains(word)).collect();
    let is_per_scope = ours.key_id.ends_with(&"0".repeat(16));
    if receipt.key_id[..32] != ours.key_id[..32] {
        Acquired
    } else if shared.iter().any(|word| word.len() == 32) {
        Replayed
    } else if !shared.is_empty() || receipt.key_id == ours.key_id || is_per_scope {
        Conflict
    } else {
        Acquired
    }
}

async fn a_key_id_outlives_its_record_and_its_ledger(store: Store) {
    let semel = Cluster::start(store, 1, "namespace.default.retention = '7d'").await;
    let freed = semel.acquire(&request("k").json("[1]")).await;
    semel.release(&freed.token, true).await.unwrap();
    let again = semel.complete(&request("k"), response("paid")).await;
    assert_ne!(again.record_id, freed.record_id);
    assert_eq!((&again.key_id, again.retention), (&freed.key_id, seconds(7 * 24 * 3600)));

    let record = semel.get(&request("k")).await.unwrap();
    assert_eq!((&record.key_id, &record.fingerprint), (&again.key_id, &again.fingerprint));
    // Callers have stored these values, so no ledger of any release may compute others.
    assert_eq!(record.key_id, "d2df223d4cf4d04fd1db3092d0441cc36f1de7d8030a1e0f");
    let words =
        "1bf862f9ced9be17c34d3ea85b29e4a2 6b89ac5754c041fcc00c6bf0f565e451 6f1de7d8030a1e0f";
    assert_eq!(record.fingerprint, words);
}

#[tokio::test]
async fn a_key_id_is_shared_exactly_by_the_requests_that_compete_for_the_key() {
    let policy = "namespace.default.aliases = { '/charges' = '/payments' }
                  namespace.scoped.key.per = 'scope'
                  namespace.exact.paths = 'exact'";
    let semel = Cluster::start(Store::Embedded, 1, policy).await;
    let on = |namespace, route| request("k").namespace(namespace).route(route);
    let mut seen = std::collections::HashSet::new();
    for group in [
        vec![on("", "POST /payments?a"), on("default", "post /charges"), on("", "POST /Charges/")],
        vec![on("", "PUT /payments")],
        vec![on("", "POST /refunds")],
        vec![on("", "")],
        vec![request("K")],
        vec![request("k").scope("globex")],
        vec![on("scoped", "POST /payments"), on("scoped", "PUT /refunds")],
        vec![on("exact", "POST /payments")],
        vec![on("exact", "POST /Payments")],
    ] {
        let mut ids = Vec::new();
        for call in &group {
            let reservation = semel.acquire(call).await;
            semel.release(&reservation.token, true).await.unwrap();
            ids.push(reservation.key_id);
        }
        ids.dedup();
        assert!(ids.len() == 1 && seen.insert(ids.remove(0)), "{group:?}");
    }
}

#[tokio::test]
async fn every_attempt_has_the_key_id_of_the_first_whatever_the_policy_does() {
    let semel = Cluster::start(Store::Embedded, 1, PLAIN).await;
    let first = semel.abandon(&request("k")).await;
    change_policy(&semel, "namespace.default.key.per = 'scope'").await;
    assert_eq!(semel.acquire(&request("k").resuming()).await.key_id, first.key_id);
}

/// Two ledgers change their policy. One has the first request's record, and the other has lost it.
#[tokio::test]
async fn after_any_change_of_policy_a_receipt_says_what_the_record_would_have() {
    let settings = [
        "",
        "aliases = { '/old' = '/new' }",
        "aliases = { '/new' = '/old' }",
        "key.per = 'scope'",
        "paths = 'exact'",
        "fingerprint_ignores = ['/n']",
    ];
    let requests = [
        ("POST /old/1", r#"{"n":1}"#),
        ("POST /new/1", r#"{ "n": 1 }"#),
        ("POST /New/1/", r#"{"n":1}"#),
        ("POST /old/1", r#"{"n":2}"#),
        ("POST /other", r#"{"n":1}"#),
    ];
    let pairs_of = |count| (0..count).flat_map(move |a| (0..count).map(move |b| (a, b)));
    let policy = |pick: fn((usize, usize)) -> usize| -> String {
        let namespace = |(a, b)| format!("[namespace.n{a}{b}]\n{}\n", settings[pick((a, b))]);
        pairs_of(settings.len()).map(namespace).collect()
    };
    let cases: Vec<_> = pairs_of(settings.len())
        .flat_map(|change| pairs_of(requests.len()).map(move |pair| (change, pair)))
        .collect();
    let calls = |pick: fn((usize, usize)) -> usize| {
        cases.iter().map(move |&((a, b), pair)| {
            let ((route, body), key) = (requests[pick(pair)], format!("{pair:?}"));
            request(&key).namespace(&format!("n{a}{b}")).route(route).json(body).hold_seconds(600)
        })
    };

    let kept = Cluster::start(Store::Embedded, 1, &policy(|(before, _)| before)).await;
    let lost = Cluster::start(Store::Embedded, 1, &policy(|(_, after)| after)).await;
    let firsts = kept.reserve_all(calls(|(first, _)| first)).await;
    change_policy(&kept, &policy(|(_, after)| after)).await;
    let by_record = kept.reserve_all(calls(|(_, retry)| retry)).await;
    let by_receipt = lost.reserve_all(calls(|(_, retry)| retry)).await;

    for (index, &((before, after), (first, retry))) in cases.iter().enumerate() {
        let [receipt, ours] =
            [&firsts, &by_receipt].map(|replies| replies[index].reservation.as_ref().unwrap());
        let (found, expected) = (verdict(receipt, ours), by_record[index].outcome());
        let is_right = match expected {
            // The first request is still held, so the same request gets this in place of a replay.
            InProgress => found == Replayed,
            // A receipt also remembers the aliases of its own day, and takes any spelling for one.
            _ if settings[before].starts_with("aliases") => found == expected || found != Acquired,
            Acquired if settings[after].contains("exact") => found != Replayed,
            _ => found == expected,
        };
        let (change, pair) =
            ((settings[before], settings[after]), (requests[first], requests[retry]));
        assert!(is_right, "{change:?}, {pair:?}: {found:?} in place of {expected:?}");
    }
}
