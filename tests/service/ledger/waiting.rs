//! A duplicate that waits for the attempt ahead of it, on another replica.

use super::vocabulary::*;

on_every_store!(
    waiting_duplicates_get_the_committed_response,
    a_wait_that_runs_out_is_in_progress,
    one_waiter_acquires_a_freed_key,
    a_waiter_sees_the_hold_lapse,
);

const HEAD_START: Duration = Duration::from_millis(500);

async fn waiting_duplicates_get_the_committed_response(store: Store) {
    let policy = r#"
        [namespace.default]
        wait = "1m"
        limit.requests = { max = 100, window = "1h", counts = "all" }
    "#;
    let semel = Cluster::start(store, 2, policy).await;
    let payment = request("k");
    let token = semel.acquire(&payment).await.token;

    let start = Instant::now();
    let duplicates = join_all((0..4).map(|index| semel.replica(index).reserve(&payment)));
    let (replies, ()) = tokio::join!(duplicates, async {
        sleep(HEAD_START).await;
        // A change to the record that does not end the attempt must not end the wait.
        semel.extend(saving(&token, 1, "charged")).await.unwrap();
        sleep(HEAD_START).await;
        semel.commit(&token, response("paid")).await.unwrap();
    });
    assert!(replies.iter().all(|reply| replayed(reply) == "paid"));
    assert!(start.elapsed() < Duration::from_secs(60), "the Commit ends the wait");
    assert_eq!(semel.usage("requests").await.used, 5, "each call is charged once");
}

async fn a_wait_that_runs_out_is_in_progress(store: Store) {
    let policy = r#"
        [namespace.default]
        hold = "10m"
        wait = "1m"
        limit.requests = { max = 100, window = "1h", counts = "all" }
    "#;
    let semel = Cluster::start(store, 2, policy).await;
    semel.acquire(&request("k")).await;

    let start = Instant::now();
    assert_eq!(semel.replica(1).outcome(&request("k").wait_seconds(1)).await, InProgress);
    assert_lasted(start, 1);
    assert_eq!(semel.outcome(&request("k").wait_seconds(0)).await, InProgress);
    assert_eq!(semel.outcome(&request("k").json("[]")).await, Conflict);
    assert!(start.elapsed() < Duration::from_secs(60), "none waited as long as the policy says");
    assert_eq!(semel.usage("requests").await.used, 4, "each call is charged once");
}

async fn one_waiter_acquires_a_freed_key(store: Store) {
    let semel = Cluster::start(store, 2, PLAIN).await;
    let token = semel.acquire(&request("k")).await.token;

    let duplicate = async |index| {
        let reply = semel.replica(index).reserve(&request("k").wait_seconds(60)).await;
        if let Some(held) = &reply.reservation {
            semel.commit(&held.token, response("paid")).await.unwrap();
        }
        reply.outcome()
    };
    let (outcomes, ()) = tokio::join!(join_all((0..4).map(duplicate)), async {
        sleep(HEAD_START).await;
        semel.release(&token, true).await.unwrap();
    });
    assert_eq!((count(&outcomes, Acquired), count(&outcomes, Replayed)), (1, 3), "{outcomes:?}");
}

async fn a_waiter_sees_the_hold_lapse(store: Store) {
    let semel = Cluster::start(store, 2, PLAIN).await;
    let start = Instant::now();
    for key in ["left", "resumed"] {
        semel.acquire(&request(key).hold_seconds(2)).await;
    }

    let left = request("left").wait_seconds(60);
    let resumed = request("resumed").wait_seconds(60).hold_seconds(100).resuming();
    let (outcome, held) =
        tokio::join!(semel.replica(1).outcome(&left), semel.replica(1).acquire(&resumed));
    assert_lasted(start, 2);
    assert!(start.elapsed() < Duration::from_secs(60), "the lapse ends the wait");
    assert_eq!((outcome, held.attempt), (Unresolved, 2));
    assert!(duration(held.hold) > Duration::from_secs(100), "it includes the time waited");
}
