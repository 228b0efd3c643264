use std::time::{Duration, Instant};

use futures_util::future::join;
use tokio::time::{sleep, timeout};

use super::shorthand::*;
use crate::store::{Seen, Store};

/// Fails if only patience would have ended the wait.
async fn notice(store: &dyn Store, seen: Seen) {
    timeout(PATIENCE, store.changed(bytes("k"), seen, PATIENCE * 2)).await.unwrap();
}

pub async fn changed_hears_of_later_changes(store: &dyn Store) {
    let mut seen = Seen::Absent;
    for write in [put("k", "created"), put("k", "replaced"), delete("k")] {
        let change = async {
            sleep(Duration::from_millis(100)).await;
            store.write([write]).await
        };
        let waiters = join(notice(store, seen), notice(store, seen));
        seen = Seen::At(join(waiters, change).await.1);
    }
}

pub async fn changed_knows_of_earlier_changes(store: &dyn Store) {
    let first = store.write([put("k", "1")]).await;
    notice(store, Seen::Absent).await;
    let second = store.write([put("k", "2")]).await;
    notice(store, Seen::At(first)).await;
    store.write([delete("k")]).await;
    notice(store, Seen::At(second)).await;
}

pub async fn changed_waits_while_the_key_stays(store: &dyn Store) {
    let patience = Duration::from_millis(500);
    let revision = store.write([put("k", "")]).await;
    for (name, seen) in [("k", Seen::At(revision)), ("absent", Seen::Absent)] {
        let began = Instant::now();
        let waiting = async {
            store.changed(bytes(name), seen, patience).await;
            began.elapsed()
        };
        let neighbours = store.write([put("k2", ""), put("absent\0", "")]);
        assert!(join(waiting, neighbours).await.0 >= patience);
    }
}
