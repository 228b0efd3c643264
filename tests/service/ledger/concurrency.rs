//! Limits on work in progress.

use super::vocabulary::*;

on_every_store!(
    replicas_together_admit_exactly_the_maximum,
    every_end_of_work_frees_its_place_once,
    a_place_is_kept_by_extend_and_lapses_with_its_hold,
    an_attempt_whose_place_was_taken_cannot_go_on_but_can_commit,
);

fn running(max: u64) -> String {
    format!("{PLAIN}\nlimit.running = {{ max = {max}, algorithm = 'concurrent' }}")
}

fn keeping(ticket: &str, hold: i64) -> ExtendRequest {
    ExtendRequest { ticket: ticket.into(), hold: seconds(hold), ..Default::default() }
}

async fn replicas_together_admit_exactly_the_maximum(store: Store) {
    let semel = Cluster::start(store, 3, &running(5)).await;
    for round in 0..3 {
        let calls: Vec<_> = (0..30).map(|key| request(&format!("{round} {key}"))).collect();
        let replies = calls.iter().enumerate().map(|(index, it)| semel.replica(index).reserve(it));
        let (held, refused): (Vec<_>, Vec<_>) =
            join_all(replies).await.into_iter().partition(|reply| reply.outcome() == Acquired);
        assert_eq!(held.len(), 5);
        let headers = ["Retry-After", "RateLimit-Policy", "RateLimit"];
        assert_eq!(
            headers.map(|name| response_header(&refused[0].response, name).unwrap()),
            ["1", r#""running";q=5;qu="concurrent-requests""#, r#""running";r=0;t=1"#]
        );
        for (index, reply) in held.into_iter().enumerate() {
            let token = reply.reservation.unwrap().token;
            semel.replica(index).commit(&token, response("done")).await.unwrap();
        }
    }
}

async fn every_end_of_work_frees_its_place_once(store: Store) {
    let semel = Cluster::start(store, 2, &running(6)).await;
    let call = |key| request(key).attempt_id(key).costing(3);
    let [committed, freed, abandoned, _] =
        join_all(["a", "b", "c", "d"].map(async |key| semel.acquire(&call(key)).await.token))
            .await
            .try_into()
            .unwrap();
    let admitted = semel.admit(&admit()).await;
    let exempt = semel.reserve(&request("").route("GET /jobs").hold_seconds(300)).await;
    assert_eq!((admitted.hold, exempt.hold), (seconds(600), seconds(300)));
    // A resend is the same work.
    semel.acquire(&call("a")).await;
    assert_eq!(semel.used("running").await, 6);

    for replica in [semel.replica(1), semel.replica(0)] {
        replica.commit(&committed, response("done")).await.unwrap();
        replica.release(&freed, true).await.unwrap();
        replica.release(&abandoned, false).await.unwrap();
        replica.settle(&admitted.ticket, 0).await.unwrap();
        replica.settle(&exempt.ticket, 0).await.unwrap();
        assert_eq!(replica.outcome(&request("a")).await, Replayed);
        assert_eq!(replica.used("running").await, 1);
    }
    assert_fails(semel.extend(keeping(&admitted.ticket, 60)).await, ErrorReason::ReservationLost);
}

async fn a_place_is_kept_by_extend_and_lapses_with_its_hold(store: Store) {
    let mut semel = Cluster::start(store, 2, &running(4)).await;
    let brief = AdmitRequest { hold: seconds(1), ..admit() };
    let kept = semel.acquire(&request("kept").hold_seconds(1)).await.token;
    let ticket = semel.admit(&brief).await.ticket;
    semel.replica(1).extend(extension(&kept, 600)).await.unwrap();
    semel.replica(1).extend(keeping(&ticket, 600)).await.unwrap();

    let start = Instant::now();
    semel.acquire(&request("crashed").hold_seconds(2)).await;
    semel.admit(&AdmitRequest { hold: seconds(2), ..admit() }).await;
    semel.replicas[0].restart().await;
    eventually("a place lapses", async || semel.used("running").await < 4).await;
    assert_lasted(start, 2);
    eventually("both lapse", async || semel.used("running").await == 2).await;

    let resumed = semel.acquire(&request("crashed").resuming()).await;
    assert_eq!(semel.replica(1).admitted_of(3, &admit()).await, 1);
    semel.commit(&resumed.token, response("done")).await.unwrap();
    semel.settle(&ticket, 0).await.unwrap();
    assert_eq!(semel.used("running").await, 2);
}

#[tokio::test]
async fn a_replica_whose_clock_is_a_day_wrong_frees_no_place_early_and_keeps_none_late() {
    let mut semel = Cluster::on(Store::Etcd, &running(2));
    for offset in ["-1d", "+1d"] {
        semel.add(semel.serve().clock(offset)).await;
    }
    let (behind, ahead) = (semel.replica(0), semel.replica(1));
    behind.acquire(&request("lasting")).await;
    let start = Instant::now();
    ahead.acquire(&request("crashed").hold_seconds(2)).await;
    eventually("the place lapses", async || behind.admit(&admit()).await.admitted).await;
    assert_lasted(start, 2);
    assert!(!ahead.admit(&admit()).await.admitted);
}

async fn an_attempt_whose_place_was_taken_cannot_go_on_but_can_commit(store: Store) {
    let semel = Cluster::start(store, 2, &running(1)).await;
    let call = request("slow").hold_seconds(1).attempt_id("slow");
    let token = semel.acquire(&call).await.token;
    semel.lapse(&call).await;
    semel.replica(1).acquire(&request("next")).await;

    assert_fails(semel.extend(extension(&token, 60)).await, ErrorReason::ReservationLost);
    assert_eq!(semel.outcome(&call).await, Unresolved);
    semel.commit(&token, response("done")).await.unwrap();
    assert_eq!(semel.outcome(&request("third")).await, RateLimited);
}
