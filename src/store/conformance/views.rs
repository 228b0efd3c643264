use bytes::Bytes;

use super::shorthand::*;
use crate::store::{Read, Store, Walk};

pub async fn a_view_stays_as_it_was(store: &dyn Store) {
    let first = store.write([put("ka", "old"), put("kb", "old"), put("gone", "")]).await;
    let last = store.write([delete("gone")]).await;
    let view = store.view().await.unwrap();
    let later = store.write([put("ka", "new"), delete("kb"), put("kc", "new")]).await;

    assert!((last..later).contains(&view.revision()));
    let found = view.read(Read::prefix(bytes("k"), 10)).await;
    assert_eq!(found, Ok(vec![entry("ka", "old", first), entry("kb", "old", first)]));
    assert_eq!(view.read(key("gone")).await, Ok(vec![]));
}

pub async fn a_view_gives_each_lease_at_least_its_time(store: &dyn Store) {
    let began = std::time::Instant::now();
    let (live, ended) = (store.grant(3600).await.unwrap(), store.grant(3600).await.unwrap());
    store.write([put_on(live, "live"), put_on(ended, "ended")]).await;
    store.revoke(ended).await.unwrap();

    let view = store.view().await.unwrap();
    let left = view.seconds_left(live).await.unwrap();
    assert!((3600 - began.elapsed().as_secs()..3610).contains(&left), "{left}");
    assert_eq!(view.read(key("live")).await.unwrap()[0].lease, Some(live));
    assert_eq!(view.read(key("ended")).await, Ok(vec![]));
    assert_eq!(view.seconds_left(ended).await, Ok(0));
}

pub async fn a_walk_meets_every_key_once(store: &dyn Store) {
    let keys: Vec<_> = (0..100_u32).map(|n| bytes(format!("k{:07}", n.pow(3)))).collect();
    store.write(keys.iter().map(|key| put(key, "")).collect::<Vec<_>>()).await;
    store.write([put("j", ""), put("l", "")]).await;

    let view = store.view().await.unwrap();
    let (mut walk, mut met) = (Walk::new(bytes("k"), 7), Vec::new());
    while !walk.scan.is_done() {
        let page = walk.page(&*view).await.unwrap();
        met.extend(page.into_iter().map(|entry| entry.key));
    }
    assert_eq!(met, keys);
}

pub async fn unleased_follows_writes_from_before_and_after(store: &dyn Store) {
    let lease = store.grant(3600).await.unwrap();
    let page = async |after, limit| store.unleased(bytes("r"), bytes(after), limit).await;
    let lists = async |names: &[&str]| {
        let keys: Vec<Bytes> = names.iter().map(bytes).collect();
        eventually(async || page("", 10).await.as_ref() == Ok(&keys)).await;
    };
    store.write([put("q", ""), put("ra", ""), put("rb", ""), put_on(lease, "rc")]).await;
    lists(&["ra", "rb"]).await;

    store.write([put_on(lease, "ra"), delete("rb"), put("rc", ""), put("rd", "")]).await;
    store.write([put("re", ""), put_on(lease, "rf"), put("s", "")]).await;
    lists(&["rc", "rd", "re"]).await;
    assert_eq!(page("rc", 1).await, Ok(vec![bytes("rd")]));
}
