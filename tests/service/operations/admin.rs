//! ListRecords, Resolve, Redact and Forget.

use semel::proto::{resolve_request::Verdict, *};
use tonic::Status;

use super::fixtures::{abandon, log};
use crate::support::{
    BuildReserve, Cluster, Replica, Store, claim, noise, on_every_store, patiently, reason,
    request, response,
};

const POLICY: &str = "[namespace.default.quota.seats]\nmax = 1\n[namespace.other]\n";

on_every_store!(
    records_are_listed_in_pages_and_by_filter,
    each_verdict_resolves_a_record_and_fences_its_attempt,
    resolve_changes_only_the_abandoned_attempt_that_it_names,
    redact_erases_the_body_and_labels_and_the_key_stays_done,
    forget_lets_a_committed_key_run_again_and_keeps_its_claims,
);

/// The keys of every page, sorted.
async fn keys(replica: &Replica, mut call: ListRecordsRequest) -> Vec<String> {
    let mut keys = Vec::new();
    loop {
        let page = patiently(|| async { replica.admin().list_records(call.clone()).await });
        let page = page.await.unwrap();
        assert!(call.page_size == 0 || page.records.len() <= call.page_size as usize);
        assert!(page.records.iter().all(|record| record.response.is_none()));
        keys.extend(page.records.into_iter().map(|record| record.key.unwrap().value));
        call.page_token = page.next_page_token;
        if call.page_token.is_empty() {
            keys.sort();
            return keys;
        }
    }
}

async fn resolve(
    replica: &Replica,
    reservation: &Reservation,
    verdict: Verdict,
) -> Result<ResolveResponse, Status> {
    let (record_id, attempt) = (reservation.record_id.clone(), reservation.attempt);
    let call = ResolveRequest { record_id, attempt, verdict: Some(verdict) };
    patiently(|| async { replica.admin().resolve(call.clone()).await }).await
}

async fn redact(replica: &Replica, reservation: &Reservation) -> Result<RedactResponse, Status> {
    let call = RedactRequest { record_id: reservation.record_id.clone() };
    patiently(|| async { replica.admin().redact(call.clone()).await }).await
}

async fn records_are_listed_in_pages_and_by_filter(store: Store) {
    let cluster = Cluster::start(store, 1, POLICY).await;
    cluster.complete(&request("done"), response("paid")).await;
    cluster.complete(&request("done").scope("globex"), response("paid")).await;
    cluster.acquire(&request("held").hold_seconds(600)).await;
    abandon(&cluster, &request("lost")).await;
    cluster.release(&cluster.acquire(&request("freed")).await.token, true).await.unwrap();
    cluster.acquire(&request("elsewhere").namespace("other")).await;

    let filter = |scope: &str, key: &str, state: State, page_size| ListRecordsRequest {
        scope: scope.into(),
        key: key.into(),
        state: state.into(),
        page_size,
        ..Default::default()
    };
    for page_size in [0, 1, 3] {
        for (scope, key, state, expected) in [
            ("", "", State::Unspecified, &["done", "done", "held", "lost"][..]),
            ("acme", "", State::Unspecified, &["done", "held", "lost"]),
            ("", "done", State::Unspecified, &["done", "done"]),
            ("globex", "done", State::Committed, &["done"]),
            ("", "", State::InProgress, &["held"]),
            ("acme", "", State::Abandoned, &["lost"]),
            ("nobody", "", State::Unspecified, &[]),
        ] {
            let call = filter(scope, key, state, page_size);
            assert_eq!(keys(&cluster, call.clone()).await, expected, "{call:?}");
        }
    }

    let first = filter("", "", State::Unspecified, 1);
    let page = patiently(|| async { cluster.admin().list_records(first.clone()).await }).await;
    let page_token = page.unwrap().next_page_token;
    for bad in [
        ListRecordsRequest { page_token: "nonsense!".into(), ..first.clone() },
        ListRecordsRequest { page_token, namespace: "other".into(), ..first.clone() },
        ListRecordsRequest { page_size: -1, ..first },
    ] {
        let refusal = cluster.admin().list_records(bad.clone()).await.err();
        assert_eq!(refusal.as_ref().map(reason), Some(ErrorReason::BadRequest), "{bad:?}");
    }
}

async fn each_verdict_resolves_a_record_and_fences_its_attempt(store: Store) {
    let cluster = Cluster::start(store, 1, POLICY).await;
    let happened = abandon(&cluster, &request("happened")).await;
    resolve(&cluster, &happened, Verdict::Response(response("paid"))).await.unwrap();
    assert_eq!(cluster.reserve(&request("happened")).await.response.unwrap().body, "paid");

    let seated = |key| request(key).claiming(claim("seats", key));
    let harmless = abandon(&cluster, &seated("harmless")).await;
    assert_eq!(cluster.outcome(&seated("next")).await, Outcome::QuotaExceeded);
    resolve(&cluster, &harmless, Verdict::NoEffect(true)).await.unwrap();
    cluster.acquire(&seated("next")).await;
    assert_eq!(cluster.acquire(&request("harmless").json("[1]")).await.attempt, 1);

    let unfinished = abandon(&cluster, &request("unfinished")).await;
    let taken = resolve(&cluster, &unfinished, Verdict::TakeOver(true)).await.unwrap();
    let taken = taken.reservation.unwrap();
    assert_eq!((taken.attempt, &taken.record_id), (2, &unfinished.record_id));
    assert!(taken.fence > unfinished.fence);

    let audit: Vec<_> =
        log(&cluster).into_iter().filter(|line| line["target"] == "audit").collect();
    for stale in [happened, harmless, unfinished] {
        let refusal = cluster.commit(&stale.token, response("late")).await.unwrap_err();
        assert_eq!(reason(&refusal), ErrorReason::ReservationLost);
        assert!(audit.iter().any(|line| line["record_id"] == *stale.record_id));
    }
    cluster.commit(&taken.token, response("finished")).await.unwrap();
    assert_eq!(cluster.reserve(&request("unfinished")).await.response.unwrap().body, "finished");
}

async fn resolve_changes_only_the_abandoned_attempt_that_it_names(store: Store) {
    let cluster = Cluster::start(store, 1, POLICY).await;
    let held = cluster.acquire(&request("held").hold_seconds(600)).await;
    let done = cluster.complete(&request("done"), response("paid")).await;
    let first = abandon(&cluster, &request("resumed")).await;
    let second = abandon(&cluster, &request("resumed").resuming()).await;
    let freed = cluster.acquire(&request("freed")).await;
    cluster.release(&freed.token, true).await.unwrap();
    abandon(&cluster, &request("freed")).await;

    for (reservation, verdict, expected) in [
        (&held, true, ErrorReason::WrongState),
        (&done, true, ErrorReason::WrongState),
        (&first, true, ErrorReason::WrongState),
        (&second, false, ErrorReason::BadRequest),
        (&freed, true, ErrorReason::NoRecord),
    ] {
        let refusal = resolve(&cluster, reservation, Verdict::NoEffect(verdict)).await.unwrap_err();
        assert_eq!(reason(&refusal), expected);
    }
    assert_eq!(cluster.outcome(&request("held")).await, Outcome::InProgress);
    assert_eq!(cluster.outcome(&request("done")).await, Outcome::Replayed);
    assert_eq!(cluster.outcome(&request("resumed")).await, Outcome::Unresolved);
    assert_eq!(cluster.outcome(&request("freed")).await, Outcome::Unresolved);
}

async fn redact_erases_the_body_and_labels_and_the_key_stays_done(store: Store) {
    let cluster = Cluster::start(store, 1, POLICY).await;
    for (key, length) in [("small", 20), ("large", 100_000)] {
        let call = request(key).label("email", "ada@example.com");
        let body: Vec<u8> = (0..length).map(|_| rand::random()).collect();
        let reservation = cluster.acquire(&call).await;
        let early = redact(&cluster, &reservation).await.unwrap_err();
        assert_eq!(reason(&early), ErrorReason::WrongState);
        cluster.commit(&reservation.token, response(&body)).await.unwrap();
        let before = cluster.get(&call).await.unwrap();

        redact(&cluster, &reservation).await.unwrap();
        redact(&cluster, &reservation).await.unwrap();
        // A Commit that is sent again must not bring the body back.
        cluster.commit(&reservation.token, response(&body)).await.unwrap();
        let after = cluster.get(&call).await.unwrap();
        assert_eq!(after.response, Some(Response { body_omitted: true, ..response("") }));
        assert!(after.labels.is_empty());
        assert_eq!(after.expire_time, before.expire_time);
        assert_eq!(cluster.outcome(&call).await, Outcome::NotReplayable);
    }
}

async fn forget_lets_a_committed_key_run_again_and_keeps_its_claims(store: Store) {
    let cluster = Cluster::start(store, 1, POLICY).await;
    let call = request("key").claiming(claim("seats", "ada"));
    let first = cluster.acquire(&call).await;
    let forget = async || {
        let call = ForgetRequest { record_id: first.record_id.clone() };
        patiently(|| async { cluster.admin().forget(call.clone()).await }).await
    };
    assert_eq!(reason(&forget().await.unwrap_err()), ErrorReason::WrongState);
    let wrong = response(noise(1, 100_000));
    cluster.commit(&first.token, wrong.clone()).await.unwrap();
    forget().await.unwrap();

    // A Commit that is sent again must not bring the response back.
    let resent = cluster.commit(&first.token, wrong).await.unwrap_err();
    assert_eq!(reason(&resent), ErrorReason::ReservationLost);
    let other = request("other").claiming(claim("seats", "grace"));
    assert_eq!(cluster.outcome(&other).await, Outcome::QuotaExceeded);

    let second = cluster.complete(&call, response("right")).await;
    assert_eq!((second.attempt, &second.key_id), (1, &first.key_id));
    assert_eq!(reason(&forget().await.unwrap_err()), ErrorReason::NoRecord);
    assert_eq!(cluster.reserve(&call).await.response.unwrap().body, "right");

    let audit: Vec<_> =
        log(&cluster).into_iter().filter(|line| line["target"] == "audit").collect();
    let [line] = &audit[..] else { panic!("one change, but {audit:?}") };
    assert!(line["message"] == "Forget" && line["record_id"] == *first.record_id, "{line}");
}

#[tokio::test]
async fn records_too_large_for_one_read_are_all_listed() {
    let cluster = Cluster::start(Store::Embedded, 1, POLICY).await;
    let route = format!("POST /{}", "p".repeat(8000));
    let mut expected: Vec<_> = (0..600).map(|key| key.to_string()).collect();
    for keys in expected.chunks(100) {
        cluster.reserve_all(keys.iter().map(|key| request(key).route(&route))).await;
    }
    expected.sort();
    let call = ListRecordsRequest { page_size: 1000, ..Default::default() };
    assert_eq!(keys(&cluster, call).await, expected);
}
