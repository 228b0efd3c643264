//! Calls share a Txn, and one that etcd refuses must not take the others with it.

use batch_request::item::Call;
use batch_response::item::Result as Answer;

use super::operator;
use crate::{ledger::vocabulary::*, support::noise};

fn commit(reservation: &Reservation, body: &[u8]) -> Call {
    let (token, response) = (reservation.token.clone(), Some(response(body)));
    Call::Commit(CommitRequest { token, response, ..Default::default() })
}

/// Sends the batch again while a busy machine makes any item UNAVAILABLE.
async fn answers(semel: &Replica, calls: &[Call]) -> Vec<Answer> {
    let is_passing = |answer: &Answer| match answer {
        Answer::Failure(failure) => failure.reason() == ErrorReason::StoreUnavailable,
        _ => false,
    };
    let mut answers = Vec::new();
    eventually("every item is answered", async || {
        answers = semel.batch(calls.to_vec()).await.unwrap();
        !answers.iter().any(is_passing)
    })
    .await;
    answers
}

#[tokio::test]
async fn a_call_too_large_for_etcd_fails_alone() {
    let etcd = Etcd::start_with(1, &["--max-request-bytes=100000"]);
    let mut semel = Cluster::without_replicas(Some(etcd), PLAIN);
    semel.add(semel.serve()).await;
    let keys = ["before", "large", "after"].map(request);
    let held = join_all(keys.iter().map(|key| semel.acquire(key))).await;

    let calls = [
        commit(&held[0], b"paid"),
        commit(&held[1], &noise(1, 200_000)),
        commit(&held[2], b"paid"),
        Call::Reserve(request("new").attempt_id("a")),
    ];
    let answers = answers(&semel, &calls).await;
    let [Answer::Commit(_), Answer::Failure(failure), Answer::Commit(_), Answer::Reserve(new)] =
        &answers[..]
    else {
        panic!("{answers:?}")
    };
    assert_eq!((failure.reason(), new.outcome()), (ErrorReason::BadRequest, Acquired));
    assert!(failure.message.contains("too large"), "{}", failure.message);
    assert_eq!(replayed(&semel.reserve(&keys[2]).await), "paid");
    semel.commit(&held[1].token, response("smaller")).await.expect("the key is still held");
}

#[tokio::test]
async fn leases_that_ended_unnoticed_fail_no_call() {
    let semel = Cluster::start(Store::Etcd, 1, PLAIN).await;
    semel.complete(&request("gets the leases"), response("")).await;
    let held = semel.acquire(&request("held")).await;
    let mut etcd = operator(semel.etcd()).await;
    for lease in etcd.leases().await.unwrap().leases() {
        etcd.lease_revoke(lease.id()).await.unwrap();
    }

    let calls = [commit(&held, b"paid"), Call::Reserve(request("new").attempt_id("a"))];
    let answers = answers(&semel, &calls).await;
    assert!(matches!(answers[..], [Answer::Commit(_), Answer::Reserve(_)]), "{answers:?}");
    assert_eq!(replayed(&semel.reserve(&request("held")).await), "paid");
    assert_eq!(semel.outcome(&request("new").resuming()).await, InProgress);
}
