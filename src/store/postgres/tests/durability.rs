use std::sync::Arc;

use test_servers::postgres::{Postgres as Server, Schema, url_of};

use super::{open, open_at};
use crate::store::{Error, conformance::shorthand::*};

const WAITING: &str = "from pg_stat_activity where wait_event = 'SyncRep'";

/// A primary and its synchronous standby, whose defaults would lose writes and hide warnings.
fn pair() -> (Schema, Arc<Server>) {
    let primary = Server::start_with(&[
        "synchronous_standby_names = '*'",
        "synchronous_commit = off",
        "client_min_messages = error",
    ]);
    (Schema::on(&primary), primary.start_standby())
}

#[tokio::test]
async fn a_write_survives_a_crash_where_the_default_is_not_to_wait_for_the_disk() {
    let server = Server::start_with(&["synchronous_commit = off", "wal_writer_delay = 10s"]);
    let store = open(&Schema::on(&server)).await;
    let lease = store.grant(3600).await.unwrap();
    let revision = store.write([put("k", "paid"), put_on(lease, "leased")]).await;
    server.restart();

    store.await_writable().await;
    assert_eq!(store.get("k").await, Some(entry("k", "paid", revision)));
    assert_eq!(store.get("leased").await.unwrap().lease, Some(lease));
    assert!(store.write([put("k", "")]).await > revision);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_that_the_standby_lacks_is_neither_acknowledged_nor_read() {
    let (schema, standby) = pair();
    let store = open(&schema).await;
    let writer = store.clone();
    standby.freeze();

    let write = tokio::spawn(async move { writer.step(writing([put("k", "unsafe")])).await });
    let cancel = format!("select pg_cancel_backend(pid) {WAITING} and query like '%.write(%'");
    schema.server.await_sql(&cancel);
    let outcome = write.await.unwrap();
    assert!(matches!(&outcome, Err(Error::Unknown(it)) if it.contains("cancelled")), "{outcome:?}");
    assert_eq!(schema.sql("select count(*) from entries where key = 'k'"), "1");
    assert!(matches!(store.read(key("k")).await, Err(Error::Unavailable(_))));

    // The calls that gave up have left no server process waiting.
    drop(store);
    schema.server.await_sql(&format!("select count(*) = 0 {WAITING}"));
    standby.thaw();
    assert!(open(&schema).await.get("k").await.is_some());
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_true_primary_answers() {
    let (schema, standby) = pair();
    let both = open_at(&url_of(&[standby.port(), schema.server.port()]), &schema).await;
    both.await_writable().await;
    let before = both.write([put("k", "before")]).await;
    let (old, new) = (open(&schema).await, open_at(&standby.url(), &schema).await);
    assert!(
        matches!(new.read(key("k")).await, Err(Error::Unavailable(it)) if it.contains("standby"))
    );

    // The old primary runs on, and does not know.
    standby.sql("alter system set synchronous_standby_names = ''; select pg_reload_conf()");
    standby.promote();
    new.await_writable().await;
    let after = new.write([put("k", "after")]).await;
    assert!(after > before);
    let (stale, ()) = tokio::join!(old.read(key("k")), both.await_writable());
    assert!(matches!(stale, Err(Error::Unavailable(_))), "{stale:?}");
    assert_eq!(both.get("k").await, Some(entry("k", "after", after)));
}

#[tokio::test]
async fn a_full_disk_applies_nothing_and_reads_go_on() {
    let schema = Schema::shared();
    let store = open(&schema).await;
    let revision = store.write([put("kept", "")]).await;
    // This is the error that the server gives when it cannot extend a table.
    schema.sql(
        "create function refuse() returns trigger language plpgsql as 'begin raise disk_full; end';
         create trigger refuses before insert on unleased execute function refuse()",
    );
    assert_eq!(store.step(writing([delete("kept"), put("new", "")])).await, Err(Error::Full));
    assert!(store.fullness().await.unwrap().exhausted);
    assert_eq!(store.get("kept").await, Some(entry("kept", "", revision)));
}
