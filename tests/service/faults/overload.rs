//! The bounds inside a replica. `operations::overload` has those on calls in transit.

use std::iter::repeat_with;

use batch_request::item::Call;
use batch_response::item::Result as Answer;
use futures_util::{StreamExt, stream::FuturesUnordered};

use crate::ledger::vocabulary::*;

/// A long path makes a call take five times the least room, so fewer are needed.
fn heavy(key: &str) -> ReserveRequest {
    request(key).route(&format!("POST /{}", "x".repeat(8000)))
}

fn is_overloaded(answer: &Answer) -> bool {
    matches!(answer, Answer::Failure(failure) if failure.reason() == ErrorReason::Overloaded)
}

/// `None` if the batch waited too long behind the others on its connection, as on a slow machine.
async fn send_batch(semel: &Replica, calls: impl Iterator<Item = Call>) -> Option<Vec<Answer>> {
    match semel.batch(calls).await {
        Err(status) if status.code() == Code::DeadlineExceeded => None,
        answers => Some(answers.unwrap()),
    }
}

#[tokio::test]
async fn a_full_queue_refuses_new_reserves_and_still_takes_commits() {
    let semel = Cluster::start(Store::Etcd, 1, PLAIN).await;
    let token = semel.acquire(&request("held")).await.token;
    let commit = Call::Commit(CommitRequest { token: token.clone(), ..Default::default() });
    let flood = async |batch: usize| {
        let keys: Vec<_> = (0..300).map(|item| heavy(&format!("{batch}-{item}"))).collect();
        let calls = keys.iter().cloned().map(Call::Reserve).chain([commit.clone()]);
        let mut answers = send_batch(&semel, calls).await?;
        assert!(!is_overloaded(&answers.pop().unwrap()), "a Commit was refused");
        keys.into_iter().zip(answers).rfind(|(_, answer)| is_overloaded(answer))
    };

    semel.etcd().freeze(0);
    let (mut batches, mut refused) = (0.., None);
    // On a slow machine the first calls may time out before the last arrive.
    eventually("the queue is full", async || {
        let floods = join_all(batches.by_ref().take(10).map(flood)).await;
        refused = floods.into_iter().flatten().next();
        refused.is_some()
    })
    .await;

    semel.etcd().thaw(0);
    assert_eq!(semel.acquire(&refused.unwrap().0).await.attempt, 1, "nothing was applied");
    semel.commit(&token, Response::default()).await.unwrap();
}

#[tokio::test]
async fn only_so_many_duplicates_wait_and_their_holder_can_still_commit() {
    let semel = Cluster::start(Store::Embedded, 1, PLAIN).await;
    let token = semel.acquire(&heavy("k")).await.token;
    let wait = || async { semel.ledger().reserve(heavy("k").wait_seconds(60)).await };
    let (began, mut waiters) = (Instant::now(), FuturesUnordered::new());
    loop {
        // Those that time out on a stalled machine are replaced.
        waiters.extend(repeat_with(wait).take(500 - waiters.len()));
        match waiters.next().await.unwrap() {
            Err(status) if reason(&status) == ErrorReason::Overloaded => break,
            _ => assert!(began.elapsed() < 3 * PATIENCE, "none was refused"),
        }
    }

    semel.commit(&token, response("paid")).await.unwrap();
    let replies: Vec<_> = waiters.collect().await;
    let replies: Vec<_> = replies.iter().flatten().collect();
    assert!(!replies.is_empty() && replies.iter().all(|it| replayed(it.get_ref()) == "paid"));
}

const TWO_NAMESPACES: &str = "[namespace.default]\nhold = '10m'\n[namespace.light]";

#[tokio::test]
async fn a_namespace_that_fills_its_queue_leaves_room_for_another() {
    let semel = Cluster::start(Store::Etcd, 1, TWO_NAMESPACES).await;
    let flood = async |batch: usize| {
        let keys = (0..300).map(|item| heavy(&format!("{batch}-{item}")));
        let calls = keys.chain([request(&batch.to_string()).namespace("light")]).map(Call::Reserve);
        let Some(mut answers) = send_batch(&semel, calls).await else { return false };
        assert!(!is_overloaded(&answers.pop().unwrap()), "the other namespace was refused");
        answers.iter().any(is_overloaded)
    };

    semel.etcd().freeze(0);
    let mut batches = 0..;
    eventually("the queue is full", async || {
        join_all(batches.by_ref().take(10).map(flood)).await.contains(&true)
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn thousands_of_duplicates_leave_room_for_new_keys_and_for_other_namespaces_waiters() {
    let semel = Cluster::start(Store::Embedded, 1, TWO_NAMESPACES).await;
    let light = request("k").namespace("light");
    let tokens = [semel.acquire(&request("k")).await.token, semel.acquire(&light).await.token];
    let wait = |request: ReserveRequest| {
        let mut ledger = semel.ledger();
        tokio::spawn(async move { ledger.reserve(request.wait_seconds(60)).await })
    };
    let mut waiters: FuturesUnordered<_> = (0..3000).map(|_| wait(request("k"))).collect();
    while waiters.len() > 1200 {
        waiters.next().await.unwrap().unwrap().expect_err("only a refusal ends a wait");
    }

    // These share the waiters' connection.
    let light_waiter = wait(light);
    semel.complete(&request("new"), response("paid")).await;
    semel.commit(&tokens[1], response("light")).await.unwrap();
    match light_waiter.await.unwrap() {
        Ok(reply) => assert_eq!(replayed(reply.get_ref()), "light"),
        // A stalled machine can time it out, but must not get it refused.
        timed_out => assert_fails(timed_out, ErrorReason::StoreUnavailable),
    }
    semel.commit(&tokens[0], response("paid")).await.unwrap();
}
