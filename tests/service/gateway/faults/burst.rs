//! Thousands of payouts at once through one gateway.

use std::collections::BTreeMap;

use futures_util::{StreamExt, future::join_all, stream};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{
    gateway::rig::{Call, DEFAULT_POLICY, Rig, post},
    support::{Cluster, Store, eventually},
};

const BURSTS: usize = 4;
const REQUESTS: usize = 5000;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "sends 40,000 requests; run by `make test-faults`"]
async fn every_request_runs_once() {
    // This process has both the client's end of each request and the API's.
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
    let rig = Rig::on(Cluster::start(Store::Etcd, 1, DEFAULT_POLICY).await, "").await;

    let mut firsts = Vec::new();
    for burst in 0..BURSTS {
        let send = async |n| {
            let call = post(&format!("{burst}-{n}"));
            (rig.send(&call.clone().with("X-Delay-Ms", 500)).await.summary(), call)
        };
        firsts.extend(join_all((0..REQUESTS).map(send)).await);
    }
    let mut tally = BTreeMap::<_, usize>::new();
    for (first, _) in &firsts {
        *tally.entry(if has_run(first) { "201" } else { first }).or_default() += 1;
    }
    println!("first answers: {tally:?}");

    let retries = stream::iter(&firsts);
    retries.for_each_concurrent(64, |(first, call)| retry(&rig, first, call)).await;
    assert_eq!(rig.api.runs(), BURSTS * REQUESTS);
    assert!(!rig.gateway.process.output().contains("too_many_data_frames"));
}

fn has_run(summary: &str) -> bool {
    summary.starts_with("201 run")
}

/// A request that ran must replay, and one that was refused must run.
async fn retry(rig: &Rig, first: &str, call: &Call) {
    let mut second = String::new();
    eventually("the attempt has ended", async || {
        second = rig.send(call).await.summary();
        second != "409 idempotency_in_progress" && !second.starts_with("503")
    })
    .await;
    if has_run(first) {
        assert_eq!(second, format!("{first} replayed"));
    } else {
        assert!(has_run(&second) && !second.ends_with("replayed"), "{first}, then {second}");
    }
}
