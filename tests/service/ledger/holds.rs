//! How long a hold lasts, Extend, and fencing.

use super::vocabulary::*;

on_every_store!(
    a_hold_lasts_as_long_as_asked_and_little_longer,
    extend_renews_a_hold_but_never_shortens_it,
    a_checkpoint_only_moves_forward_and_passes_to_the_next_attempt,
    a_lapsed_attempt_can_still_finish_until_it_is_taken_over,
    an_attempt_that_was_taken_over_can_do_nothing,
    a_late_commit_and_a_takeover_never_both_succeed,
);

async fn a_hold_lasts_as_long_as_asked_and_little_longer(store: Store) {
    let semel = Cluster::start(store, 2, PLAIN).await;
    // Lapsing late is promised against only on a healthy store, so a stall earns another try.
    eventually("a hold of 2 s lapses within 5 s", async || {
        let payment = request(&rand::random::<u64>().to_string()).hold_seconds(2);
        let sent = Instant::now();
        semel.acquire(&payment).await;
        let granted = Instant::now();

        let mut last_seen_held = granted;
        eventually("the hold lapses", async || {
            let asked = Instant::now();
            let lapsed = semel.replica(1).outcome(&payment).await == Unresolved;
            last_seen_held = if lapsed { last_seen_held } else { asked };
            lapsed
        })
        .await;
        assert_lasted(sent, 2);
        last_seen_held - granted < Duration::from_secs(5)
    })
    .await;
}

async fn extend_renews_a_hold_but_never_shortens_it(store: Store) {
    let semel = Cluster::start(store, 2, PLAIN).await;
    let other = semel.replica(1);
    let renewed = semel.acquire(&request("renewed").hold_seconds(1)).await;
    let long = semel.acquire(&request("long")).await;

    let policys_hold = ExtendRequest { token: renewed.token.clone(), ..Default::default() };
    assert!(duration(other.extend(policys_hold).await.unwrap().hold) >= Duration::from_secs(600));
    for token in [&renewed.token, &long.token] {
        assert!(duration(other.extend(extension(token, 1)).await.unwrap().hold).as_secs() >= 1);
    }
    assert_bad_request(other.extend(extension(&long.token, 3601)).await, "hold");

    let witness = request("witness").hold_seconds(3);
    semel.acquire(&witness).await;
    semel.lapse(&witness).await;
    for key in ["renewed", "long"] {
        assert_eq!(semel.outcome(&request(key).resuming()).await, InProgress, "{key}");
    }
}

async fn a_checkpoint_only_moves_forward_and_passes_to_the_next_attempt(store: Store) {
    let semel = Cluster::start(store, 1, PLAIN).await;
    let token = semel.acquire(&request("k")).await.token;
    for (step, data, kept_step, kept_data) in [
        (0, "started", 0, "started"),
        (2, "charged", 2, "charged"),
        (2, "same step", 2, "charged"),
        (1, "delayed", 2, "charged"),
        (3, "mailed", 3, "mailed"),
    ] {
        semel.extend(saving(&token, step, data)).await.unwrap();
        let record = semel.get(&request("k")).await.unwrap();
        assert_eq!(record.checkpoint, checkpoint(kept_step, kept_data));
    }
    semel.extend(extension(&token, 60)).await.unwrap();
    semel.release(&token, false).await.unwrap();

    let second = semel.acquire(&request("k").resuming()).await;
    assert_eq!(second.checkpoint, checkpoint(3, "mailed"));
}

async fn a_lapsed_attempt_can_still_finish_until_it_is_taken_over(store: Store) {
    let semel = Cluster::start(store, 2, PLAIN).await;
    let other = semel.replica(1);
    let requests = ["committed", "extended", "released"].map(|key| request(key).hold_seconds(1));
    let held = join_all(requests.iter().map(|request| semel.acquire(request))).await;
    for request in &requests {
        semel.lapse(request).await;
        assert_eq!(other.outcome(request).await, Unresolved);
    }

    semel.commit(&held[0].token, response("late")).await.unwrap();
    semel.extend(extension(&held[1].token, 600)).await.unwrap();
    semel.release(&held[2].token, true).await.unwrap();

    // The other replica last saw all three abandoned.
    assert_eq!(replayed(&other.reserve(&request("committed").resuming()).await), "late");
    assert_eq!(other.outcome(&request("extended").resuming()).await, InProgress);
    assert_eq!(other.acquire(&request("released").resuming()).await.attempt, 1);
}

async fn an_attempt_that_was_taken_over_can_do_nothing(store: Store) {
    let semel = Cluster::start(store, 2, PLAIN).await;
    let stale = semel.acquire(&request("k").hold_seconds(1)).await.token;
    semel.lapse(&request("k")).await;
    let current = semel.replica(1).acquire(&request("k").resuming()).await.token;

    let is_fenced_off = async || {
        let lost = ErrorReason::ReservationLost;
        assert_fails(semel.commit(&stale, response("paid")).await, lost);
        assert_fails(semel.extend(saving(&stale, 9, "stale")).await, lost);
        assert_fails(semel.release(&stale, true).await, lost);
    };
    is_fenced_off().await;
    let record = semel.get(&request("k")).await.unwrap();
    assert_eq!((record.state(), record.attempt, record.checkpoint), (State::InProgress, 2, None));

    semel.commit(&current, response("paid")).await.unwrap();
    is_fenced_off().await;
}

async fn a_late_commit_and_a_takeover_never_both_succeed(store: Store) {
    let semel = Cluster::start(store, 2, PLAIN).await;
    let race = async |key: u64| {
        let payment = request(&key.to_string());
        let token = semel.acquire(&payment.clone().hold_seconds(1)).await.token;
        semel.lapse(&payment).await;

        let resumed = payment.resuming();
        let late_commit = async {
            sleep(Duration::from_millis(key)).await;
            semel.commit(&token, response("late")).await
        };
        match tokio::join!(late_commit, semel.replica(1).reserve(&resumed)) {
            (Ok(_), takeover) => assert_eq!(replayed(&takeover), "late"),
            (lost, takeover) => {
                assert_fails(lost, ErrorReason::ReservationLost);
                assert_eq!(takeover.outcome(), Acquired);
            }
        }
    };
    join_all((0..8).map(race)).await;
}
