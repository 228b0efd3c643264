//! Limits of the process as a whole: its open files, its flags' durations and its metrics' series.

use batch_request::item::Call;
use tokio::net::TcpStream;

use super::fixtures::{Run, metric, serve};
use crate::ledger::vocabulary::*;

#[tokio::test]
async fn a_low_soft_limit_of_open_files_is_raised() {
    let semel = serve(PLAIN, |launch| launch.after_shell("ulimit -Sn 64")).await;
    let idle = join_all((0..100).map(|_| TcpStream::connect(semel.address))).await;
    assert!(idle.iter().all(Result::is_ok));
    semel.complete(&request("k"), response("paid")).await;
    assert!(!semel.process.output().contains("open files"));
}

#[tokio::test]
async fn a_low_hard_limit_of_open_files_is_reported() {
    let semel = serve(PLAIN, |launch| launch.after_shell("ulimit -n 1024")).await;
    semel.process.prints("may open only 1024 files, and 4096 connections need").await;
}

#[tokio::test]
async fn an_absurd_duration_is_refused() {
    let flags = [
        ("serve", "--drain-delay"),
        ("serve", "--max-connection-age"),
        ("gateway", "--upstream-timeout"),
        ("bench", "--duration"),
    ];
    for (command, flag) in flags {
        for duration in ["18446744073709551615s 1000ms", "500000000000y", "11y"] {
            Run::of(Launch::new(command).flag(flag, duration)).await.fails(2, "at most 3650d");
        }
    }
}

#[tokio::test]
async fn calls_in_thousands_of_namespaces_are_counted_by_namespace() {
    let policy: String = (0..2100).map(|number| format!("[namespace.n{number}]\n")).collect();
    let semel = serve(&policy, |launch| launch).await;
    for first in (0..2100).step_by(300) {
        let keys = (first..first + 300).map(|number| request("k").namespace(&format!("n{number}")));
        semel.batch(keys.map(Call::Reserve)).await.unwrap();
    }
    assert_eq!(metric(&semel, "semel_calls_total", &["Reserve"]).await, Some(2100.0));
    assert_eq!(metric(&semel, "semel_calls_total", &["\"n2099\""]).await, Some(1.0));
}
