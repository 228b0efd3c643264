//! Reserve's outcomes where no rule applies.

use super::vocabulary::*;

on_every_store!(
    a_key_is_acquired_then_in_progress_then_replayed,
    a_malformed_call_is_an_error_and_stores_nothing,
    a_call_sent_again_gets_its_own_reservation_back,
    an_attempt_id_matches_only_the_latest_unfinished_attempt,
    an_exempt_request_leaves_no_record,
    an_abandoned_key_goes_only_to_a_caller_that_resumes,
    a_policy_can_resume_by_default,
);

async fn a_key_is_acquired_then_in_progress_then_replayed(store: Store) {
    let semel = Cluster::start(store, 2, PLAIN).await;
    let payment = request("k").label("order", "17");

    let first = semel.reserve(&payment).await;
    assert_eq!(first.outcome(), Acquired);
    assert_eq!((first.response, first.refusal, first.record), (None, None, None));
    let held = first.reservation.unwrap();
    assert_eq!((held.attempt, &held.checkpoint), (1, &None));
    assert!(duration(held.hold) >= Duration::from_secs(600), "the policy's hold: {held:?}");
    assert!((1..=64).contains(&held.record_id.len()));
    assert!(held.record_id.chars().all(|c| c.is_ascii_alphanumeric() || "-._~".contains(c)));

    let duplicate = semel.replica(1).reserve(&payment).await;
    assert_eq!(refused(&duplicate), (InProgress, 409, "idempotency_in_progress"));
    assert_eq!(response_header(&duplicate.response, "Retry-After").unwrap(), "1");
    assert_eq!(duplicate.record.unwrap().state(), State::InProgress);

    semel.replica(1).commit(&held.token, response("paid")).await.unwrap();
    let replay = semel.reserve(&payment).await;
    assert_eq!(replayed(&replay), "paid");
    assert_eq!((replay.reservation, replay.refusal), (None, None));
    let met = replay.record.unwrap();
    assert_eq!((met.state(), &met.id), (State::Committed, &held.record_id));
    assert_eq!((met.labels, met.response), (payment.labels, None));
}

async fn a_malformed_call_is_an_error_and_stores_nothing(store: Store) {
    let semel = Cluster::start(store, 1, PLAIN).await;
    let endless = Some(prost_types::Duration { seconds: i64::MAX, nanos: i32::MAX });
    for (field, malformed) in [
        ("scope", request("k").scope("")),
        ("hold", request("k").hold_seconds(0)),
        ("hold", request("k").hold_seconds(-1)),
        ("hold", request("k").hold_seconds(3601)),
        ("hold", request("k").with(|it| it.hold = endless)),
        ("wait", request("k").wait_seconds(-1)),
        ("wait", request("k").wait_seconds(61)),
        ("claims", request("k").claiming(claim("unknown", "r"))),
        ("key", ReserveRequest::default()),
    ] {
        assert_bad_request(semel.try_reserve(&malformed).await, field);
    }
    let elsewhere = request("k").namespace("unknown");
    assert_fails(semel.try_reserve(&elsewhere).await, ErrorReason::UnknownNamespace);

    semel.acquire(&request("k").hold_seconds(3600).wait_seconds(60)).await;
}

async fn a_call_sent_again_gets_its_own_reservation_back(store: Store) {
    let semel = Cluster::start(store, 2, PLAIN).await;
    let payment = request("k").attempt_id("mine");
    let identity = |it: &Reservation| (it.attempt, it.fence, it.record_id.clone());

    let first = semel.acquire(&payment.clone().hold_seconds(1)).await;
    let again = semel.replica(1).acquire(&payment.clone().hold_seconds(1)).await;
    assert_eq!(identity(&again), identity(&first));

    semel.lapse(&payment).await;
    let renewed = semel.acquire(&payment).await;
    assert_eq!(identity(&renewed), identity(&first));
    assert_eq!(semel.outcome(&request("k").resuming()).await, InProgress);
    semel.commit(&first.token, response("paid")).await.unwrap();
}

async fn an_attempt_id_matches_only_the_latest_unfinished_attempt(store: Store) {
    let semel = Cluster::start(store, 1, PLAIN).await;
    let [held, committed, released] =
        ["held", "committed", "released"].map(|key| request(key).attempt_id("mine"));

    semel.acquire(&held).await;
    assert_eq!(semel.outcome(&held.clone().attempt_id("theirs")).await, InProgress);
    assert_eq!(semel.outcome(&held.json("[]")).await, Conflict);

    semel.complete(&committed, response("paid")).await;
    assert_eq!(semel.outcome(&committed).await, Replayed);

    semel.abandon(&released).await;
    assert_eq!(semel.outcome(&released).await, Unresolved);
    semel.acquire(&released.clone().attempt_id("theirs").resuming()).await;
    assert_eq!(semel.outcome(&released).await, InProgress);

    for expected in [Acquired, InProgress] {
        let reply = semel.ledger().reserve(request("no attempt id")).await.unwrap();
        assert_eq!(reply.get_ref().outcome(), expected);
    }
}

async fn an_exempt_request_leaves_no_record(store: Store) {
    let semel = Cluster::start(store, 1, "namespace.default.key.required = false").await;
    for exempt in [
        request("k").route("GET /payments"),
        request("k").route("head /payments?page=2"),
        request("k").route("OPTIONS /"),
        request(""),
    ] {
        for _ in 0..2 {
            let mut reply = semel.reserve(&exempt).await;
            assert!(!std::mem::take(&mut reply.ticket).is_empty());
            assert_eq!(reply, ReserveResponse { outcome: Exempt.into(), ..Default::default() });
        }
    }
    assert_fails(semel.get(&request("k").route("")).await, ErrorReason::NoRecord);

    semel.complete(&request("k"), response("paid")).await;
    assert_eq!(semel.outcome(&request("k")).await, Replayed, "a key that is sent still counts");
}

async fn an_abandoned_key_goes_only_to_a_caller_that_resumes(store: Store) {
    let semel = Cluster::start(store, 2, PLAIN).await;
    let payment = request("k");
    let first = semel.acquire(&payment.clone().hold_seconds(1)).await;
    semel.lapse(&payment).await;

    let retry = semel.replica(1).reserve(&payment).await;
    assert_eq!(refused(&retry), (Unresolved, 409, "idempotency_unresolved"));
    assert_eq!(retry.record.unwrap().state(), State::Abandoned);
    assert_eq!(semel.outcome(&payment.clone().json("[]").resuming()).await, Conflict);

    let second = semel.replica(1).acquire(&payment.clone().resuming()).await;
    assert_eq!((second.attempt, &second.record_id), (2, &first.record_id));
    assert!(second.fence > first.fence);
    assert_eq!(semel.outcome(&payment.resuming()).await, InProgress);
}

async fn a_policy_can_resume_by_default(store: Store) {
    let semel = Cluster::start(store, 1, "namespace.default.resume = true").await;
    semel.abandon(&request("k")).await;

    assert_eq!(semel.outcome(&request("k").with(|it| it.resume = Some(false))).await, Unresolved);
    assert_eq!(semel.acquire(&request("k")).await.attempt, 2);
}
