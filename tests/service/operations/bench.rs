//! `semel bench` and its exit code.

use super::fixtures::{Run, operator};
use crate::{ledger::vocabulary::*, stream::client::streamed_calls};

/// Only `--operations` ends the run, however slow the machine is.
fn bench(semel: &Replica) -> Launch {
    operator(semel, "bench --duration 10m")
}

#[tokio::test]
async fn a_clean_run_exits_with_0() {
    let semel = Cluster::start(Store::Embedded, 1, PLAIN).await;
    let run =
        Run::of(bench(&semel).flag("--operations", "50").flag("--clients", "2").arg("--json"));
    assert_eq!(run.await.json()["operations"]["new"]["count"], 50);
}

#[tokio::test]
async fn settle_replaces_every_estimate() {
    let policy =
        format!("{PLAIN}\nlimit.tokens = {{ max = 1000000, window = '1h', cost = 'tokens' }}");
    let semel = Cluster::start(Store::Embedded, 1, &policy).await;
    let load =
        bench(&semel).flag("--operations", "40").flag("--clients", "2").flag("--scopes", "1");
    Run::of(load.flag("--admits", "0.5").arg("--settle")).await.text();
    assert_eq!(semel.get_usage("bench-0", &[]).await[0].used, 40 * 700);
}

#[tokio::test]
async fn with_stream_every_call_is_streamed() {
    let semel = Cluster::start(Store::Embedded, 1, PLAIN).await;
    let run = Run::of(bench(&semel).flag("--operations", "50").arg("--stream").arg("--json"));
    assert_eq!(run.await.json()["operations"]["new"]["count"], 50);
    assert_eq!(streamed_calls(&semel).await, 100.);
}

#[tokio::test]
async fn failed_operations_are_reported_and_exit_with_1() {
    let policy = "[namespace.default.limit.calls]\nmax = 1000\nwindow = '1h'\nper = ['user']";
    let semel = Cluster::start(Store::Embedded, 1, policy).await;
    // Every Reserve lacks the attribute that the limit needs.
    let run = Run::of(bench(&semel).flag("--operations", "5").flag("--rate", "100")).await;
    assert!(run.stdout.contains("5 failed with InvalidArgument"), "{run:?}");
    assert_eq!((run.code, run.stderr.trim()), (1, "error: 5 operations failed"));
}
