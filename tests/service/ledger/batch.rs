//! Many calls in one.

use batch_request::item::Call;
use batch_response::item::Result as Answer;

use super::vocabulary::*;

on_every_store!(
    items_are_answered_in_order_and_fail_alone,
    a_second_reserve_of_one_key_never_acquires,
    a_second_reserve_is_answered_when_the_first_is_refused,
    a_batch_never_waits,
    a_replay_that_does_not_fit_is_left_for_a_call_of_its_own,
);

fn commit(token: &str) -> Call {
    let response = Some(response("paid"));
    Call::Commit(CommitRequest { token: token.into(), response, ..Default::default() })
}

fn summary(answer: &Answer) -> String {
    match answer {
        Answer::Reserve(reply) => format!("{:?}", reply.outcome()),
        Answer::Commit(_) => "committed".into(),
        Answer::Extend(_) => "extended".into(),
        Answer::Release(_) => "released".into(),
        Answer::Failure(failure) => {
            assert_ne!(failure.message, "");
            format!("{:?} {:?}", Code::from(failure.code), failure.reason())
        }
    }
}

async fn summaries(semel: &Replica, calls: impl IntoIterator<Item = Call>) -> Vec<String> {
    semel.batch(calls).await.unwrap().iter().map(summary).collect()
}

async fn items_are_answered_in_order_and_fail_alone(store: Store) {
    let semel = Cluster::start(store, 1, PLAIN).await;
    let [a, b, c] = [request("a"), request("b"), request("c")];
    let (a, b, c) = tokio::join!(semel.acquire(&a), semel.acquire(&b), semel.acquire(&c));
    let lost = semel.abandon(&request("lost")).await;

    let (calls, expected): (Vec<_>, Vec<_>) = [
        (Call::Reserve(request("new")), "Acquired"),
        (Call::Reserve(request("bad").scope("")), "InvalidArgument BadRequest"),
        (commit(&a.token), "committed"),
        (commit("not a token"), "InvalidArgument BadRequest"),
        (Call::Extend(saving(&b.token, 1, "charged")), "extended"),
        (commit(&lost.token), "FailedPrecondition ReservationLost"),
        (
            Call::Release(ReleaseRequest {
                token: c.token,
                no_effect: true,
                reason: String::new(),
                ..Default::default()
            }),
            "released",
        ),
        (Call::Reserve(request("x").namespace("other")), "InvalidArgument UnknownNamespace"),
        (Call::Reserve(request("")), "Invalid"),
    ]
    .into_iter()
    .unzip();
    assert_eq!(summaries(&semel, calls).await, expected);

    assert_eq!(replayed(&semel.reserve(&request("a")).await), "paid");
    assert_eq!(semel.get(&request("b")).await.unwrap().checkpoint, checkpoint(1, "charged"));
    assert_fails(semel.get(&request("c")).await, ErrorReason::NoRecord);

    assert_eq!(semel.batch([]).await.unwrap(), []);
    let hollow = BatchRequest { items: vec![batch_request::Item { call: None }] };
    let answer = semel.ledger().batch(hollow).await.unwrap().into_inner().items.remove(0);
    assert_eq!(summary(&answer.result.unwrap()), "InvalidArgument BadRequest");
}

async fn a_second_reserve_of_one_key_never_acquires(store: Store) {
    let policy = "[namespace.default]\nhold = '10m'\naliases = { '/charges' = '/payments' }";
    let semel = Cluster::start(store, 1, policy).await;
    // The replica has no lease yet, so the first item must wait for one while the rest are decided.
    let first = request("k").attempt_id("mine");
    let (calls, expected): (Vec<_>, Vec<_>) = [
        (first.clone(), "Acquired"),
        (first.clone(), "InProgress"),
        (first.clone().route("post /charges").namespace("default"), "InProgress"),
        (first.clone().attempt_id("theirs").resuming(), "InProgress"),
        (first.clone().json("[]"), "Conflict"),
        (first.clone().route("POST /Payments/"), "Conflict"),
        (first.clone().route("POST /refunds"), "Acquired"),
        (first.scope("globex"), "Acquired"),
    ]
    .into_iter()
    .map(|(request, expected)| (Call::Reserve(request), expected))
    .unzip();

    assert_eq!(summaries(&semel, calls.clone()).await, expected);
    assert_eq!(summaries(&semel, calls).await, expected, "the batch is safe to send again");
}

async fn a_second_reserve_is_answered_when_the_first_is_refused(store: Store) {
    let policy = "[namespace.default]
                  quota.seats = { max = 0 }
                  limit.calls = { max = 9, window = '1h', counts = 'all' }";
    let semel = Cluster::start(store, 1, policy).await;
    let first = request("k").claiming(claim("seats", "ada"));
    let calls = [first, request("k").json("[]"), request("k")].map(Call::Reserve);
    assert_eq!(summaries(&semel, calls).await, ["QuotaExceeded", "InProgress", "InProgress"]);
    assert_eq!(semel.usage("calls").await.used, 3);
}

async fn a_batch_never_waits(store: Store) {
    let semel = Cluster::start(store, 1, "[namespace.default]\nhold = '10m'\nwait = '1m'").await;
    semel.acquire(&request("k")).await;

    let start = Instant::now();
    let calls = [request("k"), request("k").wait_seconds(60)].map(Call::Reserve);
    assert_eq!(summaries(&semel, calls).await, ["InProgress", "InProgress"]);
    assert!(start.elapsed() < Duration::from_secs(60));
}

async fn a_replay_that_does_not_fit_is_left_for_a_call_of_its_own(store: Store) {
    let semel = Cluster::start(store, 2, PLAIN).await;
    let body = "b".repeat(1_000_000);
    for key in ["1", "2", "3", "4", "5"] {
        semel.complete(&request(key), response(&body)).await;
    }

    // The client refuses a reply of over 4 MiB, as most gRPC clients do.
    let calls = ["1", "2", "3", "4", "5", "new"].map(|key| Call::Reserve(request(key)));
    let answers = summaries(semel.replica(1), calls).await;
    let full = "ResourceExhausted BatchFull";
    assert_eq!(answers, ["Replayed", "Replayed", "Replayed", "Replayed", full, "Acquired"]);
    assert!(replayed(&semel.reserve(&request("5")).await) == body);
}
