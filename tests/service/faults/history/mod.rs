//! Records what racing clients are told while processes and links fail, and checks it.

mod client;
mod fates;
mod keys;
mod limits;
mod long;
#[path = "../../../../src/testing/metering/mod.rs"]
mod metering;
mod model;
mod nemesis;
mod operation;
mod orders;
mod planted;
mod priced;
mod quotas;
mod recorder;
mod short;
mod sums;
mod tally;
mod wire;

use std::time::{Duration, Instant};

use tokio::time::sleep;

use self::{
    fates::Fates,
    nemesis::{Nemesis, PostgresSite},
    operation::{Answer, History, Operation, POLICY},
    recorder::Recorder,
    tally::Tally,
};
use super::site::Site;

const CLIENTS: usize = 24;

/// A history goes on until it has at least this many faults and answered operations.
struct Plan {
    name: String,
    clients: usize,
    faults: usize,
    operations: usize,
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow: make test-faults"]
async fn the_guarantees_hold_through_faults() {
    check_every_fault_once("etcd", Site::start(3, POLICY).await).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow: make test-faults"]
async fn the_guarantees_hold_through_faults_of_postgres() {
    check_every_fault_once("PostgreSQL", PostgresSite::start(POLICY).await).await;
}

async fn check_every_fault_once<N: Nemesis>(name: &str, site: N) {
    let plan =
        Plan { name: name.into(), clients: CLIENTS, faults: N::FAULTS.len(), operations: 10_000 };
    check_a_history(site, &plan).await.assert_variety();
}

async fn check_a_history<N: Nemesis>(mut site: N, plan: &Plan) -> Tally {
    let (name, began, mut faults) = (&plan.name, Instant::now(), 0);
    let history = Recorder::record(site.cluster().channels(), plan.clients, async |recorder| {
        while faults < plan.faults || recorder.answered() < plan.operations {
            // Every election renews the holds, which need a calm spell to lapse in.
            if faults > 0 {
                sleep(Duration::from_millis(rand::random_range(0..2500))).await;
            }
            let fault = N::FAULTS[faults % N::FAULTS.len()];
            faults += 1;
            let (time, answered) = (began.elapsed(), recorder.answered());
            println!("{name}, {time:.1?}: {answered} answered; fault {faults}, {fault:?}");
            site.inflict(fault).await;
            recorder.await_answers(500).await;
        }
    })
    .await;
    for replica in &site.cluster().replicas {
        assert!(!replica.process.output().contains("panicked"));
    }
    drop(site);

    let (recorded, mut fates) = (began.elapsed(), Fates::default());
    let violations = violations(&history, &mut fates);
    let tally = Tally::of(&history, &fates, faults);
    let checked = began.elapsed() - recorded;
    println!("{name}, recorded in {recorded:.0?} and checked in {checked:.1?}:\n{tally}");
    let first = violations[..violations.len().min(10)].join("\n");
    assert!(violations.is_empty(), "{name} has {} violations:\n{first}", violations.len());
    tally
}

/// The keys go first, because the other checks use what that check decides.
fn violations(history: &History, fates: &mut Fates) -> Vec<String> {
    let is_unexpected = |it: &&Operation| matches!(it.answer, Answer::Unexpected(_));
    let unexpected = history.operations.iter().filter(is_unexpected);
    [
        unexpected.map(|operation| format!("{operation:?}")).collect(),
        keys::violations(history, fates),
        limits::violations(history, fates),
        priced::violations(history, fates),
        quotas::violations(history, fates),
    ]
    .concat()
}
