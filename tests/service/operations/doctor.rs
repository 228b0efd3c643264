//! `semel doctor`.

use serde_json::Value;

use super::fixtures::{Files, POLICY, Run, etcdctl, semel};
use crate::support::{Etcd, Replica};

/// The exit code, and a way to look up a subject's level.
async fn examine(etcd: &Etcd, flags: &str) -> (i32, impl Fn(&str) -> String) {
    let run =
        Run::of(semel(&format!("doctor {flags}")).flag("--etcd", etcd.urls().join(","))).await;
    let report: Value = serde_json::from_str(&run.stdout).unwrap();
    let level = move |subject: &str| {
        let findings = report["findings"].as_array().unwrap();
        let finding = findings.iter().find(|finding| finding["subject"] == subject).unwrap();
        assert_eq!(finding["advice"].is_string(), finding["level"] != "ok");
        finding["level"].as_str().unwrap().to_owned()
    };
    (run.code, level)
}

#[tokio::test]
async fn it_warns_of_one_member_and_of_no_compaction_until_there_is_some() {
    let etcd = Etcd::start();
    let (code, level) = examine(&etcd, "--json").await;
    assert_eq!(code, 0);
    let subjects = ["endpoint", "members", "size", "alarms", "compaction", "txn limit"];
    assert_eq!(subjects.map(level), ["ok", "warn", "ok", "ok", "warn", "ok"]);

    etcdctl(&etcd, &["put", "a", "b"]);
    etcdctl(&etcd, &["compact", "2"]);
    let (_, level) = examine(&etcd, "--json --etcd-quota-bytes 2147483648").await;
    assert_eq!(["compaction", "quota"].map(level), ["ok", "ok"]);
}

#[tokio::test]
async fn it_fails_a_full_store_with_a_low_txn_limit_and_one_that_is_down() {
    let etcd = Etcd::start_with(1, &["--max-txn-ops=64", "--quota-backend-bytes=8192"]);
    let mut client = etcd_client::Client::connect(etcd.urls(), None).await.unwrap();
    client.put("a", "b", None).await.expect_err("there is no space");
    let (code, level) = examine(&etcd, "--json --etcd-quota-bytes 8192").await;
    assert_eq!(code, 1);
    assert_eq!(["size", "alarms", "txn limit"].map(level), ["fail"; 3]);

    etcd.kill(0);
    let (code, level) = examine(&etcd, "--json").await;
    assert_eq!((code, &*level("etcd")), (1, "fail"));
}

#[tokio::test]
async fn it_opens_the_embedded_store_and_makes_none() {
    let files = Files::new();
    let doctor = semel("doctor").flag("--data-dir", files.path("data"));
    assert!(Run::of(doctor.clone()).await.text().contains("no such folder"));
    assert!(!files.path("data").exists());

    let launch = semel("serve").flag("--policy", files.write("policy.toml", POLICY));
    drop(Replica::start(launch.flag("--data-dir", files.path("data"))).await);
    assert!(Run::of(doctor).await.text().contains("MiB in use"));
}
