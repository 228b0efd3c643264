//! One member of three fails, or two do.

use super::{
    network::Node,
    site::{MEMBERS, Outage, Site, members},
};
use crate::ledger::vocabulary::*;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow: make test-faults"]
async fn calls_resume_when_the_member_in_use_is_killed_frozen_or_cut_off() {
    let site = Site::start(1, PLAIN).await;
    let semel = &site.cluster;
    for (outage, after_leader) in Outage::ALL.into_iter().flat_map(|it| [(it, 0), (it, 1)]) {
        let [done, held, new] =
            ["done", "held", "new"].map(|key| request(&format!("{key} {outage:?} {after_leader}")));
        semel.complete(&done, response("paid")).await;
        let token = semel.acquire(&held).await.token;
        let member = (semel.etcd().leader() + after_leader) % MEMBERS;
        site.steer(0, member).await;

        site.begin(outage, member);
        assert_eq!(semel.acquire(&new).await.attempt, 1);
        assert_eq!(replayed(&semel.reserve(&done).await), "paid");
        assert_eq!(semel.outcome(&held.resuming()).await, InProgress);
        semel.commit(&token, response("paid")).await.unwrap();
        site.end(outage, member);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn without_quorum_calls_fail_closed_and_recovery_needs_no_restart() {
    let Site { cluster: semel, network } = Site::start(1, PLAIN).await;
    let probe = async |path| semel.ops_get(path).await.unwrap().0;
    semel.complete(&request("done"), response("paid")).await;
    let token = semel.acquire(&request("held")).await.token;

    // Every member still runs and answers the replica, and has all the data.
    (0..MEMBERS).for_each(|member| network.separate(Node::Member(member), members()));
    let commit = CommitRequest { token: token.clone(), ..Default::default() };
    let results = tokio::join!(
        async { semel.ledger().reserve(request("new").attempt_id("a")).await.map(drop) },
        async { semel.ledger().reserve(request("done")).await.map(drop) },
        async { semel.ledger().commit(commit).await.map(drop) },
    );
    for result in <[_; 3]>::from(results) {
        assert_fails(result, ErrorReason::StoreUnavailable);
    }
    eventually("/readyz fails", async || probe("/readyz").await != 200).await;
    assert_eq!(probe("/livez").await, 200);

    network.heal();
    eventually("/readyz passes", async || probe("/readyz").await == 200).await;
    assert_eq!(replayed(&semel.reserve(&request("done")).await), "paid");
    assert_eq!(semel.acquire(&request("new").attempt_id("a")).await.attempt, 1);
    semel.commit(&token, Response::default()).await.unwrap();
}

#[tokio::test]
async fn a_replica_may_start_before_etcd_and_answers_within_its_callers_deadline() {
    let cluster = Cluster::without_replicas(Some(Etcd::stopped(1, &[])), PLAIN);
    let mut semel = Replica::spawn(cluster.serve());
    eventually("/livez passes", async || semel.ops_get("/livez").await.is_some()).await;
    assert_ne!(semel.ops_get("/readyz").await.unwrap().0, 200);

    // A deadline that passes first is CANCELLED here, which a stalled machine can cause.
    eventually("the replica answers before the deadline", async || {
        let mut call = tonic::Request::new(request("k").attempt_id("a"));
        call.set_timeout(Duration::from_secs(2));
        semel.ledger().reserve(call).await.unwrap_err().code() == Code::Unavailable
    })
    .await;

    cluster.etcd().restart(0);
    semel.ready().await;
    assert_eq!(semel.acquire(&request("k").attempt_id("a")).await.attempt, 1);
}
