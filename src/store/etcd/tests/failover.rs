//! These run with the real timeouts.

use std::time::{Duration, Instant};

use futures_util::future::join_all;

use super::{Etcd, connect, settings};
use crate::store::{Error, Seen, Store, conformance::shorthand::*};

async fn member_in_use(etcd: &test_servers::etcd::Etcd, store: &Etcd) -> usize {
    loop {
        (store as &dyn Store).await_writable().await;
        if let Ok(session) = store.cluster.session().await {
            return etcd.urls().iter().position(|url| *url == session.url).unwrap();
        }
    }
}

/// Takes out the member in use, then the leader, with many calls failing together.
async fn survives(
    fault: fn(&test_servers::etcd::Etcd, usize),
    repair: fn(&test_servers::etcd::Etcd, usize),
) {
    let etcd = test_servers::etcd::Etcd::start_with(3, &[]);
    let connected = Etcd::new(settings(&etcd)).unwrap();
    let store: &dyn Store = &connected;
    for of_the_leader in [false, true] {
        let in_use = member_in_use(&etcd, &connected).await;
        let victim = if of_the_leader { etcd.leader() } else { in_use };
        fault(&etcd, victim);
        let kept = async || store.read(key("~ready")).await.is_ok_and(|found| found.len() == 1);
        join_all((0..8).map(async |_| {
            eventually(&kept).await;
            store.await_writable().await;
        }))
        .await;
        assert_ne!(member_in_use(&etcd, &connected).await, victim);
        repair(&etcd, victim);
    }
}

#[tokio::test]
async fn calls_resume_when_a_member_is_killed() {
    survives(test_servers::etcd::Etcd::kill, test_servers::etcd::Etcd::restart).await;
}

#[tokio::test]
async fn calls_resume_when_a_member_is_frozen() {
    survives(test_servers::etcd::Etcd::freeze, test_servers::etcd::Etcd::thaw).await;
}

#[tokio::test]
async fn a_write_that_gets_no_answer_is_unknown_and_is_not_repeated() {
    let etcd = test_servers::etcd::Etcd::start();
    let mut connected = connect(settings(&etcd)).await;
    let before = (&connected as &dyn Store).write([put("k", "")]).await;
    std::sync::Arc::get_mut(&mut connected.cluster).unwrap().request_timeout =
        Duration::from_millis(200);
    etcd.freeze(0);
    let outcome = connected.apply(&[writing([put("k", "")])]).await;
    assert!(matches!(outcome, Err(Error::Unknown(_))), "{outcome:?}");

    // Nothing more is sent to a member until it answers a read.
    let outcome = connected.apply(&[writing([put("k", "")])]).await;
    assert!(matches!(outcome, Err(Error::Unavailable(_))), "{outcome:?}");

    etcd.thaw(0);
    let store: &dyn Store = &connect(settings(&etcd)).await;
    assert!(store.write([put("other", "")]).await <= before + 2);
}

#[tokio::test]
async fn without_quorum_calls_fail_and_with_it_they_resume() {
    let etcd = test_servers::etcd::Etcd::start_with(3, &[]);
    let connected = Etcd::new(settings(&etcd)).unwrap();
    let store: &dyn Store = &connected;
    let survivor = member_in_use(&etcd, &connected).await;
    etcd.kill((survivor + 1) % 3);
    etcd.kill((survivor + 2) % 3);

    assert!(matches!(store.read(key("~ready")).await, Err(Error::Unavailable(_))));
    eventually(async || match store.step(writing([put("refused", "")])).await {
        Err(Error::Unavailable(reason)) => reason.contains("no leader"),
        other => panic!("{other:?}"),
    })
    .await;

    etcd.restart((survivor + 1) % 3);
    store.await_writable().await;
    eventually(async || store.read(key("refused")).await == Ok(vec![])).await;
}

#[tokio::test]
async fn the_store_may_start_before_etcd() {
    let etcd = test_servers::etcd::Etcd::stopped(1, &[]);
    let store: &dyn Store = &Etcd::new(settings(&etcd)).unwrap();
    let patience = Duration::from_millis(200);
    let began = Instant::now();
    store.changed(bytes("k"), Seen::At(5), patience).await;
    assert!(began.elapsed() >= patience, "a waiter would spin");

    let Err(Error::Unavailable(reason)) = store.grant(5).await else { panic!("it has no etcd") };
    assert!(reason.contains(&etcd.urls()[0]), "{reason}");
    etcd.restart(0);
    store.await_writable().await;
}

#[tokio::test]
async fn a_wait_ends_when_its_member_dies() {
    let etcd = test_servers::etcd::Etcd::start();
    let store = connect(settings(&etcd)).await;
    let killing = async {
        tokio::time::sleep(Duration::from_millis(200)).await;
        etcd.kill(0);
    };
    let waiting =
        tokio::time::timeout(PATIENCE, store.changed(bytes("k"), Seen::Absent, PATIENCE * 2));
    assert!(tokio::join!(waiting, killing).0.is_ok());
}
