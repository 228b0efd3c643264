//! Ending an attempt without a response.

use super::vocabulary::*;

on_every_store!(
    a_first_attempt_without_effect_frees_the_key_for_any_request,
    any_other_release_abandons_the_attempt,
    a_released_attempt_cannot_commit_or_extend,
    a_repeated_release_changes_nothing,
);

async fn a_first_attempt_without_effect_frees_the_key_for_any_request(store: Store) {
    let semel = Cluster::start(store, 2, PLAIN).await;
    let first = semel.acquire(&request("k")).await;
    semel.replica(1).release(&first.token, true).await.unwrap();
    assert_fails(semel.get(&request("k")).await, ErrorReason::NoRecord);

    let reply = semel.reserve(&request("k").json("[]")).await;
    assert_eq!((reply.outcome(), reply.record), (Acquired, None));
    let second = reply.reservation.unwrap();
    assert_eq!(second.attempt, 1);
    assert_ne!(second.record_id, first.record_id);
    assert!(second.fence > first.fence);
}

async fn any_other_release_abandons_the_attempt(store: Store) {
    let semel = Cluster::start(store, 1, PLAIN).await;
    semel.abandon(&request("effect unknown")).await;

    let token = semel.acquire(&request("checkpoint")).await.token;
    semel.extend(saving(&token, 1, "charged")).await.unwrap();
    semel.release(&token, true).await.unwrap();

    semel.abandon(&request("second attempt")).await;
    let token = semel.acquire(&request("second attempt").resuming()).await.token;
    semel.release(&token, true).await.unwrap();

    for key in ["effect unknown", "checkpoint", "second attempt"] {
        assert_eq!(semel.state(&request(key)).await, State::Abandoned, "{key}");
        assert_eq!(semel.outcome(&request(key)).await, Unresolved, "{key}");
    }
}

async fn a_released_attempt_cannot_commit_or_extend(store: Store) {
    let semel = Cluster::start(store, 2, PLAIN).await;
    for (key, no_effect, afterwards) in [("freed", true, Acquired), ("left", false, Unresolved)] {
        let token = semel.acquire(&request(key)).await.token;
        semel.replica(1).release(&token, no_effect).await.unwrap();

        assert_fails(semel.commit(&token, response("paid")).await, ErrorReason::ReservationLost);
        assert_fails(semel.extend(extension(&token, 5)).await, ErrorReason::ReservationLost);
        assert_eq!(semel.outcome(&request(key)).await, afterwards);
    }
}

async fn a_repeated_release_changes_nothing(store: Store) {
    let semel = Cluster::start(store, 2, PLAIN).await;
    for (key, no_effect, next_attempt) in [("freed", true, 1), ("left", false, 2)] {
        let token = semel.acquire(&request(key)).await.token;
        for (replica, no_effect) in [no_effect, no_effect, !no_effect].into_iter().enumerate() {
            semel.replica(replica).release(&token, no_effect).await.unwrap();
        }

        assert_eq!(semel.acquire(&request(key).resuming()).await.attempt, next_attempt);
        assert_fails(semel.release(&token, no_effect).await, ErrorReason::ReservationLost);
        assert_eq!(semel.state(&request(key)).await, State::InProgress);
    }
}

#[tokio::test]
async fn a_record_says_why_its_latest_attempt_was_abandoned() {
    let semel = Cluster::start(Store::Embedded, 1, PLAIN).await;
    let why = async || {
        let record = semel.get(&request("k")).await.unwrap();
        (record.abandon_cause(), record.release_reason)
    };
    let token = semel.acquire(&request("k")).await.token;
    for reason in ["€".repeat(100), "a repeat changes nothing".into()] {
        let call =
            ReleaseRequest { token: token.clone(), no_effect: false, reason, ..Default::default() };
        patiently(|| async { semel.ledger().release(call.clone()).await }).await.unwrap();
        assert_eq!(why().await, (AbandonCause::Released, "€".repeat(85)));
    }

    let token = semel.acquire(&request("k").resuming().hold_seconds(1)).await.token;
    semel.lapse(&request("k")).await;
    assert_eq!(why().await, (AbandonCause::HoldLapsed, String::new()));
    semel.commit(&token, response("paid")).await.unwrap();
    assert_eq!(why().await, (AbandonCause::Unspecified, String::new()));
}
