//! Records what racing clients are told while processes and links fail, and checks it.

mod client;
mod keys;
mod limits;
#[path = "../../../../src/testing/metering/mod.rs"]
mod metering;
mod model;
mod nemesis;
mod operation;
mod planted;
mod priced;
mod quotas;
mod recorder;
mod wire;

use std::{
    collections::BTreeMap,
    env,
    time::{Duration, Instant},
};

use tokio::time::sleep;

use self::{
    nemesis::{Nemesis, PostgresSite},
    operation::{Answer, Call, Operation, POLICY},
    recorder::Recorder,
};
use super::site::Site;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow: make test-faults"]
async fn the_guarantees_hold_through_faults() {
    check_a_history(Site::start(3, POLICY).await).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow: make test-faults"]
async fn the_guarantees_hold_through_faults_of_postgres() {
    check_a_history(PostgresSite::start(POLICY).await).await;
}

async fn check_a_history<N: Nemesis>(mut site: N) {
    let least_operations = setting("SEMEL_TEST_OPERATIONS", 10_000);
    let least_faults = setting("SEMEL_TEST_FAULTS", N::FAULTS.len());
    let (began, mut faults) = (Instant::now(), 0);
    let history = Recorder::record(site.cluster().channels(), async |recorder| {
        while faults < least_faults || recorder.answered() < least_operations {
            let fault = N::FAULTS[faults % N::FAULTS.len()];
            faults += 1;
            println!(
                "{:.1?}: {} answered; fault {faults}, {fault:?}",
                began.elapsed(),
                recorder.answered()
            );
            site.inflict(fault).await;
            recorder.await_answers(500).await;
            // Every election renews the holds, which need a calm spell to lapse in.
            sleep(Duration::from_millis(rand::random_range(0..3000))).await;
        }
    })
    .await;
    for replica in &site.cluster().replicas {
        assert!(!replica.process.output().contains("panicked"));
    }
    drop(site);

    let (operations, answers) = (history.operations.len(), tally(&history.operations));
    println!("{operations} operations, {faults} faults, {:.0?}: {answers:#?}", began.elapsed());
    let is_unexpected = |it: &&Operation| matches!(it.answer, Answer::Unexpected(_));
    let unexpected = history.operations.iter().filter(is_unexpected);
    let violations = [
        unexpected.map(|operation| format!("{operation:?}")).collect(),
        keys::violations(&history.operations),
        limits::violations(&history.operations),
        priced::violations(&history),
        quotas::violations(&history),
    ]
    .concat();
    let first = violations[..violations.len().min(10)].join("\n");
    assert!(violations.is_empty(), "{} violations:\n{first}", violations.len());

    let refusals = ["RateLimited", "OutOfTokens", "Busy", "QuotaExceeded"];
    for answer in ["Unknown", "taken over", "Replayed", "ReservationLost", "settled"]
        .into_iter()
        .chain(refusals)
    {
        assert!(answers.contains_key(answer), "the history shows little: nothing was {answer}");
    }
}

fn setting(name: &str, default: usize) -> usize {
    env::var(name)
        .map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is no count")))
}

/// How many times each answer was given.
fn tally(operations: &[Operation]) -> BTreeMap<String, usize> {
    let mut tally = BTreeMap::new();
    for Operation { call, answer, .. } in operations {
        let name = match (call, answer) {
            (_, Answer::Acquired { attempt: 1, .. }) => "Acquired".into(),
            (_, Answer::Acquired { .. }) => "taken over".into(),
            (Call::Finish(_, _, operation::Finish::Commit { .. }), Answer::Done) => {
                "committed".into()
            }
            (Call::Settle(..), Answer::Done) => "settled".into(),
            (_, Answer::Begun(_)) => "Begun".into(),
            (_, Answer::Usage { .. }) => "Usage".into(),
            (_, Answer::Replayed(_)) => "Replayed".into(),
            (_, other) => format!("{other:?}"),
        };
        *tally.entry(name).or_default() += 1;
    }
    tally
}
