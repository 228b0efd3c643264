use std::time::{Duration, Instant};

use super::shorthand::*;
use crate::store::{Error, Seen, Step, StepResult, Store};

pub async fn a_lease_ends_by_itself_and_never_early(store: &dyn Store) {
    let long = store.grant(3600).await.unwrap();
    store.write([put_on(long, "long"), put("unleased", "")]).await;

    // On a busy machine a short lease can end before it is used.
    let (began, short, revision) = loop {
        let began = Instant::now();
        let short = store.grant(2).await.unwrap();
        match store.step(writing([put_on(short, "a"), put_on(short, "b")])).await {
            Ok(StepResult::Written(revision)) => break (began, short, revision),
            other => assert_eq!(other, Err(Error::LeaseEnded)),
        }
    };
    let notice = store.changed(bytes("a"), Seen::At(revision), PATIENCE * 2);
    tokio::time::timeout(PATIENCE, notice).await.unwrap();
    assert!(began.elapsed() >= Duration::from_secs(2));

    assert!(store.passes([absent("a"), absent("b")]).await);
    assert_eq!(store.step(writing([put_on(short, "a")])).await, Err(Error::LeaseEnded));
    assert_eq!(store.get("long").await.unwrap().lease, Some(long));
    assert!(store.get("unleased").await.is_some());
}

pub async fn revoking_deletes_the_keys_still_on_the_lease(store: &dyn Store) {
    let (lease, other) = (store.grant(3600).await.unwrap(), store.grant(3600).await.unwrap());
    assert_ne!(lease, other);
    let names = ["stays", "rewritten", "moved", "freed", "recreated", "returned"];
    store.write(names.map(|name| put_on(lease, name))).await;
    store.write([put_on(lease, "rewritten"), put_on(other, "moved"), put("freed", "")]).await;
    store.write([delete("recreated"), put_on(other, "returned")]).await;
    store.write([put("recreated", ""), put_on(lease, "returned")]).await;

    store.revoke(lease).await.unwrap();
    let mut left = Vec::new();
    for name in names {
        left.extend(store.get(name).await.map(|entry| (name, entry.lease)));
    }
    assert_eq!(left, [("moved", Some(other)), ("freed", None), ("recreated", None)]);
    assert_eq!(store.revoke(lease).await, Ok(()));
}

pub async fn a_put_on_an_ended_lease_applies_nothing(store: &dyn Store) {
    let (live, ended) = (store.grant(3600).await.unwrap(), store.grant(3600).await.unwrap());
    store.revoke(ended).await.unwrap();
    let innocent = writing([put_on(live, "innocent")]);
    let guilty = writing([put("first", ""), put_on(ended, "second")]);

    assert_eq!(store.apply(&[innocent.clone(), guilty.clone()]).await, Err(Error::LeaseEnded));
    assert!(store.passes(["innocent", "first", "second"].map(absent)).await);

    // A put that its guard stops does no harm.
    let stopped = Step { guards: vec![unchanged("first", 1)], ..guilty };
    let results = store.apply(&[innocent, stopped]).await.unwrap();
    assert!(matches!(results[..], [StepResult::Written(_), StepResult::Read(_)]));
}
