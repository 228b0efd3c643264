//! The warnings that a change of policy makes a route exempt.

use super::fixtures::{Files, Run, log, semel, serve};
use crate::ledger::vocabulary::*;

const OLD: &str = "[namespace.default]\nexempt = ['GET *', 'POST /search/{index}']";
const NARROWER: &str = "[namespace.default]\nexempt = ['GET /a', 'POST /search/books']";
const WIDER: &str = "[namespace.default]\nexempt = ['GET *', 'POST /payments']";

#[tokio::test]
async fn check_warns_without_changing_its_output_or_its_exit_code() {
    let files = Files::new();
    let warnings = async |policy: &str, previous: Option<&str>| {
        let mut check = semel("check").arg(files.write("new.toml", policy));
        if let Some(previous) = previous {
            check = check.flag("--previous", files.write("old.toml", previous));
        }
        let run = Run::of(check).await;
        let warnings = run.stderr.clone();
        assert!(run.text().ends_with("CEILINGS\ndefault    0       0       0\n"));
        warnings
    };
    assert!(warnings(WIDER, None).await.contains("default exempts POST /payments. If"));
    assert_eq!(warnings("[namespace.default]", None).await, "");
    assert_eq!(warnings(NARROWER, Some(OLD)).await, "");
    assert_eq!(
        warnings(WIDER, Some(OLD)).await,
        "warning: in the namespace default, POST /payments becomes exempt, so its committed keys \
         run again when they are retried. They are kept for 1d.\n"
    );
    let optional = format!("{OLD}\nkey.required = false");
    assert!(warnings(&optional, Some(OLD)).await.contains("without a key"));

    let check = semel("check").arg(files.path("new.toml"));
    Run::of(check.flag("--previous", files.write("bad.toml", "?"))).await.fails(1, "bad.toml:1:");
}

#[tokio::test]
async fn a_reload_warns_of_the_routes_whose_keys_run_again() {
    let cluster = serve(OLD, |launch| launch).await;
    let warned = || -> Vec<_> {
        let lines = log(&cluster).into_iter().filter(|line| line["routes"].is_string());
        lines.map(|it| format!("{} {} {}", it["level"], it["namespace"], it["routes"])).collect()
    };
    cluster.complete(&request("key"), response("paid")).await;
    change_policy(&cluster, NARROWER).await;
    assert_eq!(cluster.outcome(&request("key")).await, Replayed);

    // The namespace's records are still there when it returns.
    change_policy(&cluster, "").await;
    change_policy(&cluster, WIDER).await;
    assert_eq!(cluster.outcome(&request("key")).await, Exempt);
    eventually("the warning", async || !warned().is_empty()).await;
    assert_eq!(warned(), [r#""WARN" "default" "GET *, POST /payments""#]);

    change_policy(&cluster, OLD).await;
    assert_eq!(cluster.outcome(&request("key")).await, Replayed);
}
