//! What someone who can read or write etcd gets.

use base64::{Engine, prelude::BASE64_STANDARD};
use semel::proto::{Checkpoint, ErrorReason, ExtendRequest, Header, Outcome, Response};

use super::fixtures::{Files, POLICY, contains, etcdctl, reloads};
use crate::support::{BuildReserve, Cluster, Etcd, eventually, reason, request, response};

const RULES: &str = "[namespace.default.limit.writes]\nmax = 9\nwindow = '1h'\nper = ['card']\n";

fn keys(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| BASE64_STANDARD.encode([*byte; 32]) + "\n").collect()
}

/// Writes each kind of secret into one record, and lists those that a dump of etcd then shows.
async fn shown_by_a_dump(cluster: &Cluster, prefix: &str) -> Vec<&'static str> {
    let secret = |kind: &str| format!("{prefix}-{kind}");
    let call = request(&secret("key")).scope(&secret("scope")).label("order", &secret("label"));
    let call = call.attribute("card", &secret("attribute")).body("text/plain", secret("request"));
    let token = cluster.acquire(&call).await.token;
    let checkpoint = Some(Checkpoint { step: 1, data: secret("checkpoint").into() });
    cluster
        .extend(ExtendRequest {
            token: token.clone(),
            hold: None,
            checkpoint,
            ..Default::default()
        })
        .await
        .unwrap();
    let dump = || etcdctl(cluster.etcd(), &["get", "--prefix", ""]);
    let while_held = dump();

    let headers = vec![Header { name: "set-cookie".into(), value: secret("header") }];
    cluster.commit(&token, Response { headers, ..response(secret("body")) }).await.unwrap();
    let dumps = [while_held, dump()].concat();
    let kinds = ["scope", "attribute", "request", "key", "label", "checkpoint", "header", "body"];
    kinds.into_iter().filter(|kind| contains(&dumps, &secret(kind))).collect()
}

#[tokio::test]
async fn a_dump_shows_nothing_with_keys_and_never_a_scope_attribute_or_request() {
    let files = Files::new();
    let mut cluster = Cluster::without_replicas(Some(Etcd::start()), RULES);
    cluster.add(cluster.serve()).await;
    let plain = shown_by_a_dump(&cluster, "plain").await;
    assert_eq!(plain, ["key", "label", "checkpoint", "header", "body"]);

    cluster.replicas.clear();
    cluster.add(cluster.serve().flag("--encryption-keys", files.write("keys", keys(&[1])))).await;
    assert_eq!(shown_by_a_dump(&cluster, "sealed").await, [""; 0]);
    let before = cluster.get(&request("plain-key").scope("plain-scope")).await.unwrap();
    assert_eq!(before.response.unwrap().body, "plain-body");
}

#[tokio::test]
async fn keys_rotate_and_a_record_whose_key_is_gone_never_runs_again() {
    let files = Files::new();
    let mut cluster = Cluster::without_replicas(Some(Etcd::start()), POLICY);
    cluster.add(cluster.serve().flag("--encryption-keys", files.write("keys", keys(&[1])))).await;
    let large: Vec<u8> = (0..100_000).map(|_| rand::random()).collect();
    cluster.complete(&request("old"), response(&large)).await;

    files.write("keys", keys(&[2, 1]));
    reloads(&cluster, "encryption_keys", "applied", 1).await;
    files.write("keys", "");
    reloads(&cluster, "encryption_keys", "rejected", 1).await;
    cluster.complete(&request("new"), response("new")).await;
    assert_eq!(cluster.reserve(&request("old")).await.response.unwrap().body, large);

    files.write("keys", keys(&[2]));
    let old = request("old");
    eventually("the old key is gone", async || cluster.try_reserve(&old).await.is_err()).await;
    assert_eq!(
        reason(&cluster.try_reserve(&old).await.unwrap_err()),
        ErrorReason::UnreadableRecord
    );
    assert_eq!(cluster.outcome(&request("new")).await, Outcome::Replayed);

    files.write("keys", keys(&[2, 1]));
    eventually("the old key is back", async || cluster.try_reserve(&old).await.is_ok()).await;
    assert_eq!(cluster.outcome(&old).await, Outcome::Replayed);
}

#[tokio::test]
async fn a_sealed_value_opens_only_in_its_own_record() {
    let files = Files::new();
    let mut cluster = Cluster::without_replicas(Some(Etcd::start()), POLICY);
    cluster.add(cluster.serve().flag("--encryption-keys", files.write("keys", keys(&[1])))).await;
    let calls = [request("key").scope("first"), request("key").scope("second")];
    for call in &calls {
        cluster.complete(call, response([b'x'; 50])).await;
    }

    let mut etcd = etcd_client::Client::connect(cluster.etcd().urls(), None).await.unwrap();
    let everything = etcd_client::GetOptions::new().with_prefix();
    let mut entries = etcd.get("/semel/", Some(everything)).await.unwrap().take_kvs();
    entries.sort_by_key(|entry| entry.value().len());
    let [first, second] = entries.last_chunk().expect("the records are the largest values");
    etcd.put(first.key(), second.value(), None).await.unwrap();
    etcd.put(second.key(), first.value(), None).await.unwrap();

    for call in &calls {
        let status = cluster.try_reserve(call).await.unwrap_err();
        assert_eq!(reason(&status), ErrorReason::UnreadableRecord);
    }
}
