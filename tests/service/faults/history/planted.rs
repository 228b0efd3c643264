//! Shows that the checks catch faults, planted between unchanged replicas and real etcd.

use std::time::Duration;

use etcd_client::proto::PbTxnRequestOp;
use tokio::time::sleep;

use super::{
    CLIENTS, fates::Fates, keys, limits, operation::POLICY, priced, quotas, recorder::Recorder,
};
use crate::{
    faults::interposer::{COUNTERS, RECORDS, Txn, Upstream, each_step, interpose, value_put},
    support::{Cluster, Etcd},
};

/// The checks, in the order in which they run.
#[derive(Clone, Copy)]
enum Check {
    Keys,
    Limits,
    Priced,
    Quotas,
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow: make test-faults"]
async fn a_commit_without_its_fencing_compare_is_caught() {
    let plant = |step: &mut Txn, _: &Upstream| {
        if step.success.iter().any(commits) {
            step.compare.retain(|compare| !compare.key.starts_with(RECORDS));
        }
    };
    is_caught(plant, &[Check::Keys]).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow: make test-faults"]
async fn a_commit_acknowledged_before_it_is_written_is_caught() {
    let plant = |step: &mut Txn, etcd: &Upstream| {
        let success: Vec<_> = step.success.extract_if(.., |write| commits(write)).collect();
        if !success.is_empty() {
            let late = Txn { compare: step.compare.clone(), success, failure: Vec::new() };
            let etcd = etcd.clone();
            tokio::spawn(async move {
                sleep(Duration::from_secs(1)).await;
                etcd.send(late).await
            });
        }
    };
    is_caught(plant, &[Check::Keys]).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow: make test-faults"]
async fn a_counter_written_without_its_compare_is_caught() {
    let plant = |step: &mut Txn, _: &Upstream| {
        step.compare.retain(|compare| !compare.key.starts_with(COUNTERS));
    };
    is_caught(plant, &[Check::Limits, Check::Priced, Check::Quotas]).await;
}

/// Whether this writes a record in the plain format whose stage, which follows the checksum's six
/// bytes, is Committed.
fn commits(write: &PbTxnRequestOp) -> bool {
    value_put(write, RECORDS)
        .is_some_and(|value| matches!(value, [1, _, _, _, _, _, _, 0x08, 1, ..]))
}

/// Records ever longer histories until each check has failed, since a fault shows only by chance.
async fn is_caught(plant: fn(&mut Txn, &Upstream), checks: &[Check]) {
    let mut unaware = checks.to_vec();
    for seconds in [8, 16, 32, 64, 128] {
        let mut cluster = Cluster::without_replicas(Some(Etcd::start()), POLICY);
        let url = interpose(&cluster.etcd().urls()[0], move |mut txn, etcd| async move {
            each_step(&mut txn, &mut |step| plant(step, &etcd));
            etcd.send(txn).await
        });
        for _ in 0..3 {
            cluster.add(cluster.serve_through(std::slice::from_ref(&url))).await;
        }
        let wait = async |_: &Recorder| sleep(Duration::from_secs(seconds)).await;
        let history = Recorder::record(cluster.channels(), CLIENTS, wait).await;
        let mut fates = Fates::default();
        let found = [keys::violations, limits::violations, priced::violations, quotas::violations]
            .map(|check| check(&history, &mut fates));

        unaware.retain(|check| {
            let violations = &found[*check as usize];
            if let Some(first) = violations.first().and_then(|report| report.lines().next()) {
                let (count, operations) = (violations.len(), history.operations.len());
                println!("caught {count} times in {operations} operations, as: {first}");
            }
            violations.is_empty()
        });
        if unaware.is_empty() {
            return;
        }
    }
    panic!("the planted fault was not caught");
}
