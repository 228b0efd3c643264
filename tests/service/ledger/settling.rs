//! Estimates, and the true costs that replace them.

use batch_request::item::Call;

use super::vocabulary::*;

on_every_store!(
    commit_and_release_settle_once,
    a_ticket_is_settled_once_by_whichever_replica,
    each_attempt_settles_its_own_estimate,
    a_batch_settles_each_of_its_commits,
    only_work_that_a_limit_let_through_is_settled,
);

const POLICY: &str = r#"
    [namespace.default]
    hold = "10m"
    limit.requests = { max = 1000, window = "1h" }
    limit.tokens = { max = 1000, window = "1h", cost = "tokens" }
"#;

fn estimating(key: &str, estimate: u64) -> ReserveRequest {
    request(key).with(|it| it.costs = tokens(estimate))
}

fn commit(token: &str, cost: u64) -> CommitRequest {
    let response = Some(response("done"));
    CommitRequest { token: token.into(), response, costs: tokens(cost), ..Default::default() }
}

impl Replica {
    async fn commit_costing(&self, call: CommitRequest) -> Result<CommitResponse, Status> {
        patiently(|| async { self.ledger().commit(call.clone()).await }).await
    }

    async fn release_costing(&self, token: &str, no_effect: bool, cost: u64) {
        let call = ReleaseRequest {
            token: token.into(),
            no_effect,
            costs: tokens(cost),
            ..<_>::default()
        };
        patiently(|| async { self.ledger().release(call.clone()).await }).await.unwrap();
    }
}

async fn commit_and_release_settle_once(store: Store) {
    let semel = Cluster::start(store, 2, POLICY).await;
    let token = semel.acquire(&estimating("committed", 500)).await.token;
    assert_eq!((semel.used("tokens").await, semel.used("requests").await), (500, 1));
    for (replica, cost) in [(1, 100), (0, 100), (1, 900)] {
        semel.replica(replica).commit_costing(commit(&token, cost)).await.unwrap();
    }
    assert_eq!(semel.outcome(&estimating("committed", 500)).await, Replayed);
    assert_eq!(semel.used("tokens").await, 100);

    for (key, no_effect, cost, used) in [("freed", true, 0, 100), ("abandoned", false, 70, 170)] {
        let token = semel.acquire(&estimating(key, 50)).await.token;
        semel.replica(1).release_costing(&token, no_effect, cost).await;
        semel.release_costing(&token, no_effect, 999).await;
        assert_eq!(semel.used("tokens").await, used);
    }

    // The estimate stands if no entry replaces it, and no map costs a Commit its response.
    let token = semel.acquire(&estimating("odd", 30)).await.token;
    let costs = (0..100).map(|length| ("x".repeat(length * 10), u64::MAX)).collect();
    semel.commit_costing(CommitRequest { costs, ..commit(&token, 0) }).await.unwrap();
    assert_eq!(semel.used("tokens").await, 200);

    let token = semel.acquire(&request("no estimate")).await.token;
    semel.commit_costing(commit(&token, 5000)).await.unwrap();
    assert_eq!(semel.used("tokens").await, 5200);
    assert_eq!(semel.reserve(&request("next")).await.refusal.unwrap().rule, "tokens");
    assert_eq!(replayed(&semel.reserve(&request("odd")).await), "done");
}

async fn a_ticket_is_settled_once_by_whichever_replica(store: Store) {
    let mut semel = Cluster::start(store, 3, POLICY).await;
    let admitted = semel.admit(&AdmitRequest { costs: tokens(300), ..admit() }).await;
    let exempt = semel.reserve(&estimating("", 200).route("GET /models")).await;
    assert_eq!((exempt.outcome(), exempt.hold, admitted.hold), (Exempt, None, None));
    semel.replicas[0].restart().await;

    let settles = (0..12).flat_map(|index| {
        let replica = semel.replica(index);
        [replica.settle(&admitted.ticket, 100), replica.settle(&exempt.ticket, 250)]
    });
    assert!(join_all(settles).await.iter().all(Result::is_ok));
    assert_eq!(semel.used("tokens").await, 350);

    let refused = semel.admit(&AdmitRequest { costs: tokens(651), ..admit() }).await;
    assert_eq!((refused.admitted, &*refused.ticket), (false, ""));
    for ticket in ["", "ticket", &admitted.ticket[1..]] {
        assert_bad_request(semel.settle(ticket, 0).await, "ticket");
    }
    let costs = (0..33).map(|index| (index.to_string(), 1)).collect();
    assert_bad_request(semel.try_admit(&AdmitRequest { costs, ..admit() }).await, "costs");
}

async fn each_attempt_settles_its_own_estimate(store: Store) {
    let semel = Cluster::start(store, 2, POLICY).await;
    let calls = ["late", "resumed", "resolved"].map(|key| estimating(key, 100).hold_seconds(1));
    let first = join_all(calls.iter().map(|call| semel.acquire(call))).await;
    join_all(calls.iter().map(|call| semel.lapse(call))).await;

    semel.commit_costing(commit(&first[0].token, 10)).await.unwrap();
    assert_eq!(semel.used("tokens").await, 210);

    let second = semel.replica(1).acquire(&estimating("resumed", 50).resuming()).await;
    assert_fails(
        semel.commit_costing(commit(&first[1].token, 0)).await,
        ErrorReason::ReservationLost,
    );
    semel.commit_costing(commit(&second.token, 20)).await.unwrap();
    assert_eq!(semel.used("tokens").await, 230);

    let verdict = Some(resolve_request::Verdict::TakeOver(true));
    let call = ResolveRequest { record_id: first[2].record_id.clone(), attempt: 1, verdict };
    let operators = semel.admin().resolve(call).await.unwrap().into_inner().reservation.unwrap();
    semel.commit_costing(commit(&operators.token, 5)).await.unwrap();
    assert_eq!(semel.used("tokens").await, 235);
}

async fn a_batch_settles_each_of_its_commits(store: Store) {
    let semel = Cluster::start(store, 2, POLICY).await;
    let replies = semel.reserve_all((0..200).map(|key| estimating(&key.to_string(), 5))).await;
    assert_eq!(semel.used("tokens").await, 1000);
    let tokens = replies.iter().map(|reply| &reply.reservation.as_ref().unwrap().token);
    let commits: Vec<_> = tokens.flat_map(|token| [2, 2].map(|cost| commit(token, cost))).collect();
    let batches =
        [0, 1].map(|it| semel.replica(it).batch(commits.iter().cloned().map(Call::Commit)));
    join_all(batches).await;
    // An item may have been UNAVAILABLE.
    for result in join_all(commits.into_iter().map(|call| semel.commit_costing(call))).await {
        result.unwrap();
    }
    assert_eq!(semel.used("tokens").await, 400);
}

async fn only_work_that_a_limit_let_through_is_settled(store: Store) {
    let policy = format!(
        "{PLAIN}
        limit.all = {{ max = 1000, window = '1h', cost = 'tokens', counts = 'all' }}
        limit.shadow = {{ max = 100, window = '1h', cost = 'tokens', shadow = true }}"
    );
    let semel = Cluster::start(store, 1, &policy).await;
    let fits = semel.acquire(&estimating("fits", 100)).await;
    let over = semel.acquire(&estimating("over", 100)).await;
    assert_eq!(semel.outcome(&estimating("fits", 7)).await, InProgress);
    semel.commit_costing(commit(&fits.token, 30)).await.unwrap();
    semel.commit_costing(commit(&over.token, 200)).await.unwrap();
    assert_eq!((semel.used("all").await, semel.used("shadow").await), (237, 30));
}
