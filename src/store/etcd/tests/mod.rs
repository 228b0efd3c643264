//! What only the etcd store must do.

mod failover;
mod security;

use etcd_client::{AlarmAction, AlarmOptions, AlarmType, Client, GetOptions};

use super::{DEFAULT_QUOTA, Etcd, EtcdSettings};
use crate::store::{Error, StepResult, Store, conformance::shorthand::*};

pub fn settings(etcd: &test_servers::etcd::Etcd) -> EtcdSettings {
    EtcdSettings { endpoints: etcd.urls(), prefix: "/semel".into(), ..EtcdSettings::default() }
}

/// A connected store that a busy machine cannot time out.
pub async fn connect(settings: EtcdSettings) -> Etcd {
    let mut store = Etcd::new(settings).unwrap();
    std::sync::Arc::get_mut(&mut store.cluster).unwrap().request_timeout = PATIENCE;
    eventually(async || store.cluster.session().await.is_ok()).await;
    store
}

async fn plain_client(etcd: &test_servers::etcd::Etcd) -> Client {
    Client::connect(etcd.urls(), None).await.unwrap()
}

#[tokio::test]
async fn keys_are_under_the_prefix_and_one_slash() {
    let etcd = test_servers::etcd::Etcd::start();
    for prefix in ["/semel", "/semel/", "/semel2"] {
        let store: &dyn Store =
            &connect(EtcdSettings { prefix: prefix.into(), ..settings(&etcd) }).await;
        assert_eq!(store.get("k").await.is_some(), prefix == "/semel/");
        store.write([put("k", "")]).await;
    }
    let everything = Some(GetOptions::new().with_all_keys());
    let stored = plain_client(&etcd).await.get("", everything).await.unwrap();
    let keys: Vec<_> = stored.kvs().iter().map(|stored| stored.key_str().unwrap()).collect();
    assert_eq!(keys, ["/semel/k", "/semel2/k"]);
}

#[tokio::test]
async fn reads_take_no_raft_entry_and_a_batch_takes_one() {
    let etcd = test_servers::etcd::Etcd::start();
    let store = connect(settings(&etcd)).await;
    let index = async || store.status().await.unwrap().raft_index();
    let reads = vec![reading([key("a"), key("b")]); 200];
    let writes: Vec<_> = (0..200).map(|n| writing([put(n.to_string(), "")])).collect();
    // etcd makes a few entries of its own as it starts.
    eventually(async || {
        let before = index().await;
        store.apply(&reads).await.unwrap();
        store.fullness().await.unwrap();
        store.apply(&writes).await.unwrap();
        index().await == before + 1
    })
    .await;
}

#[tokio::test]
async fn a_request_past_etcds_size_limit_is_too_large() {
    let etcd = test_servers::etcd::Etcd::start();
    let store: &dyn Store = &connect(settings(&etcd)).await;
    // Raft refuses the first, and gRPC the others.
    for size in [1_700_000, 3_000_000, 20_000_000] {
        assert_eq!(store.step(writing([put("k", vec![0; size])])).await, Err(Error::TooLarge));
    }
    assert_eq!(store.get("k").await, None);
}

#[tokio::test]
async fn a_full_etcd_says_so_serves_reads_and_recovers() {
    let etcd = test_servers::etcd::Etcd::start_with(1, &["--quota-backend-bytes=1000000"]);
    let connected = connect(EtcdSettings { quota: Some(1_000_000), ..settings(&etcd) }).await;
    let store: &dyn Store = &connected;
    let kept = vec![entry("kept", "v", store.write([put("kept", "v")]).await)];
    let filling = writing([put("filler", vec![0; 300_000])]);
    eventually(async || store.step(filling.clone()).await == Err(Error::Full)).await;
    eventually(async || store.fullness().await.unwrap().exhausted).await;

    assert_eq!(store.fullness().await.unwrap().quota, Some(1_000_000));
    assert_eq!(store.grant(60).await, Err(Error::Full));
    let replays = store.apply(&vec![reading([key("kept")]); 200]).await;
    assert_eq!(replays, Ok(vec![StepResult::Read(vec![kept]); 200]));
    assert_eq!(connected.inspect().await.unwrap().alarms, ["NOSPACE"]);

    let mut operator = plain_client(&etcd).await;
    let revision = store.write([delete("filler")]).await;
    let physical = etcd_client::CompactionOptions::new().with_physical();
    operator.compact(revision, Some(physical)).await.unwrap();
    operator.defragment().await.unwrap();
    let mut member = AlarmOptions::new();
    member.with_member(operator.status().await.unwrap().header().unwrap().member_id());
    operator.alarm(AlarmAction::Deactivate, AlarmType::Nospace, Some(member)).await.unwrap();
    assert!(!store.fullness().await.unwrap().exhausted);
    store.grant(60).await.unwrap();
}

#[test]
fn the_quota_is_etcds_own_or_the_setting_or_the_default() {
    let quota = |quota, reported| {
        let settings = EtcdSettings { endpoints: vec!["a:1".into()], quota, ..Default::default() };
        Etcd::new(settings).unwrap().quota(reported)
    };
    assert_eq!(quota(Some(5), 7), Some(7));
    assert_eq!(quota(Some(5), 0), Some(5));
    assert_eq!(quota(None, 0), Some(DEFAULT_QUOTA));
    assert_eq!(quota(Some(5), -1), None);
}

#[tokio::test]
async fn inspection_describes_the_cluster_and_changes_nothing() {
    let etcd = test_servers::etcd::Etcd::start();
    let mut settings = settings(&etcd);
    settings.endpoints.push(format!("127.0.0.1:{}", test_servers::etcd::free_port()));
    let connected = connect(settings).await;
    let store: &dyn Store = &connected;
    let mut revision = 0;
    for _ in 0..6 {
        revision = store.write([put("k", "")]).await;
    }

    let found = connected.inspect().await.unwrap();
    let [up, down] = &found.endpoints[..] else { panic!("{found:?}") };
    let status = up.status.clone().unwrap().unwrap();
    assert_eq!(status.leader, Some(status.member_id));
    assert!(status.version.starts_with("3.") && status.size >= status.size_in_use);
    assert!(down.status.as_ref().unwrap_err().contains("refused"), "{down:?}");
    assert_eq!((found.voters.len(), &found.alarms), (1, &vec![]));
    assert_eq!((found.oldest_revision, found.quota), (1, Some(DEFAULT_QUOTA)));
    assert!(found.accepts_widest_txn);

    plain_client(&etcd).await.compact(revision - 2, None).await.unwrap();
    let found = connected.inspect().await.unwrap();
    assert_eq!((found.oldest_revision, found.revision), (revision - 2, revision));
}

#[tokio::test]
async fn inspection_notices_a_lowered_txn_limit() {
    let etcd = test_servers::etcd::Etcd::start_with(1, &["--max-txn-ops=127"]);
    assert!(!connect(settings(&etcd)).await.inspect().await.unwrap().accepts_widest_txn);
}

#[test]
fn bad_endpoints_are_refused_by_name() {
    let new = |urls: &[&str]| {
        let endpoints = urls.iter().map(|url| url.to_string()).collect();
        Etcd::new(EtcdSettings { endpoints, ..Default::default() }).err().map(|e| e.to_string())
    };
    assert_eq!(new(&["http://a:2379", "http://a:2379/", " a:2379", "[::1]:2379"]), None);
    assert!(new(&[]).unwrap().contains("no etcd endpoint"));
    for url in ["", "ftp://a:1", "http://", "a:port", "a:70000", "a b:1", "http://a:1/v3", ":1"] {
        assert!(new(&[url]).expect(url).contains(&format!("{url:?}")));
    }
    assert!(!new(&["http://user:hunter2@a:1"]).unwrap().contains("hunter2"));
}
