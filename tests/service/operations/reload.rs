//! The policy follows its file.

use std::{fs, os::unix::fs::symlink};

use semel::proto::{ErrorReason, Outcome};

use super::fixtures::{Files, log, metric, reloads, semel, serve};
use crate::support::{BuildReserve, Replica, eventually, reason, request};

fn limit(max: u32, window: &str) -> String {
    format!("[namespace.default.limit.writes]\nmax = {max}\nwindow = '{window}'\n")
}

#[tokio::test]
async fn a_new_maximum_keeps_the_counts_and_a_new_window_says_that_it_does_not() {
    let cluster = serve(&limit(1, "1h"), |launch| launch).await;
    cluster.acquire(&request("first")).await;
    assert_eq!(cluster.outcome(&request("second")).await, Outcome::RateLimited);

    cluster.write_policy(&limit(2, "1h"));
    let second = request("second");
    eventually("room", async || cluster.outcome(&second).await == Outcome::Acquired).await;
    assert_eq!(cluster.outcome(&request("third")).await, Outcome::RateLimited);
    assert!(!cluster.process.stderr().contains("from zero"));

    cluster.write_policy(&limit(2, "2h"));
    cluster.process.prints("from zero").await;
    assert!(log(&cluster).iter().any(|line| line["rule"] == "default.writes"));
    cluster.acquire(&request("third")).await;
}

#[tokio::test]
async fn a_bad_or_missing_file_is_logged_once_and_the_old_policy_stays() {
    let cluster = serve(&limit(0, "1h"), |launch| launch).await;
    let rejected = async || metric(&cluster, "semel_file_rejected", &["policy"]).await;
    cluster.write_policy("[namespace.default]\nhold = 'soon'\n");
    reloads(&cluster, "policy", "rejected", 1).await;
    fs::remove_file(cluster.policy_file()).unwrap();
    reloads(&cluster, "policy", "rejected", 2).await;
    assert_eq!(cluster.outcome(&request("key")).await, Outcome::RateLimited);
    assert_eq!(rejected().await, Some(1.0));

    cluster.write_policy(&limit(1, "1h"));
    cluster.process.prints(r#""reloaded""#).await;
    assert_eq!(rejected().await, Some(0.0));
    let lines = log(&cluster).into_iter().filter(|line| line["file"] == "policy");
    let errors: Vec<_> =
        lines.filter_map(|line| line["error"].as_str().map(String::from)).collect();
    assert_eq!(errors.len(), 2, "{errors:?}");
    assert!(errors[0].contains("policy.toml:2:8: ") && errors[1].contains("cannot read"));
}

#[tokio::test]
async fn each_swap_of_a_config_maps_link_applies() {
    let files = Files::new();
    let publish = |name: &str| {
        fs::create_dir(files.path(name)).unwrap();
        fs::write(files.path(name).join("policy.toml"), format!("[namespace.{name}]")).unwrap();
        symlink(name, files.path("..data_tmp")).unwrap();
        fs::rename(files.path("..data_tmp"), files.path("..data")).unwrap();
    };
    publish("first");
    symlink("..data/policy.toml", files.path("policy.toml")).unwrap();
    let launch = semel("serve").flag("--data-dir", files.path("store"));
    let replica = Replica::start(launch.flag("--policy", files.path("policy.toml"))).await;

    for name in ["second", "third"] {
        publish(name);
        let call = request("key").namespace(name);
        eventually(name, async || replica.try_reserve(&call).await.is_ok()).await;
    }
    let gone = replica.try_reserve(&request("key").namespace("first")).await.unwrap_err();
    assert_eq!(reason(&gone), ErrorReason::UnknownNamespace);
}
