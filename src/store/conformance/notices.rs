use std::time::{Duration, Instant};

use futures_util::future::join;
use tokio::time::{sleep, timeout};

use super::shorthand::*;
use crate::store::{Revision, Store};

/// Fails if only patience would have ended the wait.
async fn notice(store: &dyn Store, revision: Revision) {
    timeout(PATIENCE, store.changed(bytes("k"), revision, PATIENCE * 2)).await.unwrap();
}

pub async fn changed_hears_of_later_changes(store: &dyn Store) {
    let mut revision = 0;
    for write in [put("k", "created"), put("k", "replaced"), delete("k")] {
        let change = async {
            sleep(Duration::from_millis(100)).await;
            store.write([write]).await
        };
        let waiters = join(notice(store, revision), notice(store, revision));
        revision = join(waiters, change).await.1;
    }
}

pub async fn changed_knows_of_earlier_changes(store: &dyn Store) {
    let first = store.write([put("k", "1")]).await;
    notice(store, 0).await;
    let second = store.write([put("k", "2")]).await;
    notice(store, first).await;
    store.write([delete("k")]).await;
    notice(store, second).await;
}

pub async fn changed_waits_while_the_key_stays(store: &dyn Store) {
    let patience = Duration::from_millis(500);
    let revision = store.write([put("k", "")]).await;
    for (name, revision) in [("k", revision), ("absent", 0)] {
        let began = Instant::now();
        let waiting = async {
            store.changed(bytes(name), revision, patience).await;
            began.elapsed()
        };
        let neighbours = store.write([put("k2", ""), put("absent\0", "")]);
        assert!(join(waiting, neighbours).await.0 >= patience);
    }
}
