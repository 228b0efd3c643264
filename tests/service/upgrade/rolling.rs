//! A rolling upgrade under load, and the way back.

use std::{cell::Cell, collections::HashSet};

use futures_util::future::join;

use super::{Version, release, this_build};
use crate::{
    gateway::{
        api::Api,
        rig::{Gateway, launch, post},
    },
    ledger::vocabulary::*,
    operations::fixtures::{Run, operator},
};

const POLICY: &str = "[namespace.default]\nlimit.day = { max = 1000000, window = '24h' }\n\
                      [namespace.bench]";
const USERS: usize = 8;
const KEYS_PER_STAGE: usize = 200;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the release: make test-upgrade"]
async fn no_key_runs_twice_while_the_replicas_are_upgraded_and_rolled_back() {
    let (mut semel, api) = (Cluster::on(Store::Etcd, POLICY), Api::start().await);
    for _ in 0..3 {
        semel.add(release(semel.serve())).await;
    }
    let gateway = launch(&semel, &api.url(), "");
    let gateways = [Gateway::start(release(gateway.clone())).await, Gateway::start(gateway).await];

    let (keys, is_done) = (Cell::new(0), Cell::new(false));
    let user = async |_| {
        let mut paid = Vec::new();
        while !is_done.get() {
            let key = keys.replace(keys.get() + 1);
            paid.push((key, pay(&gateways, key).await));
            // This retry may meet another version than the one that committed its key.
            let (key, answer) = &paid[rand::random_range(0..paid.len())];
            assert_eq!(pay(&gateways, *key).await, *answer);
        }
        paid
    };
    let rollouts = async {
        for version in [this_build as Version, release] {
            for replica in 0..3 {
                let enough = keys.get() + KEYS_PER_STAGE;
                // The release's own client checks every answer that it gets.
                let bench = release(operator(&semel, "bench --namespace bench --operations 200"));
                Run::of(bench).await.text();
                eventually("keys are paid", async || keys.get() >= enough).await;
                semel.replicas[replica].replace(version).await;
            }
        }
        is_done.set(true);
    };
    let paid = join(join_all((0..USERS).map(user)), rollouts).await.0.concat();

    for (key, answer) in &paid {
        assert_eq!(pay(&gateways, *key).await, *answer);
    }
    let answers: HashSet<_> = paid.iter().map(|(_, answer)| answer).collect();
    assert_eq!((api.runs(), answers.len()), (paid.len(), paid.len()));
    assert_eq!(semel.usage("day").await.used, paid.len() as u64);
    println!("{} keys ran once each", paid.len());
}

/// Sends the request through both gateways at once, and returns the answer that both give.
async fn pay([old, new]: &[Gateway; 2], key: usize) -> String {
    let call = post(&key.to_string());
    let answer = async |gateway: &Gateway| {
        let start = Instant::now();
        loop {
            let reply = gateway.send(&call).await;
            if reply.status == 201 {
                return reply.text().to_owned();
            }
            assert_eq!(reply.summary(), "409 idempotency_in_progress");
            assert!(start.elapsed() < PATIENCE, "the key {key} is stuck");
            sleep(Duration::from_millis(10)).await;
        }
    };
    let (first, second) = join(answer(old), answer(new)).await;
    assert_eq!(first, second);
    first
}
