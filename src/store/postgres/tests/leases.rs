use std::time::{Duration, Instant};

use test_servers::postgres::Schema;
use tokio::time::sleep;

use super::open;
use crate::store::{MAX_STEP_WIDTH, conformance::shorthand::*};

#[tokio::test]
async fn a_lease_outlives_the_replica_that_kept_the_clock_and_never_ends_early() {
    let schema = Schema::shared();
    let keeper = open(&schema).await;
    eventually(async || schema.sql("select reading > 0 from clock") == "t").await;
    let (other, began) = (open(&schema).await, Instant::now());
    keeper.write([put_on(keeper.grant(4).await.unwrap(), "k")]).await;
    sleep(Duration::from_secs(1)).await;

    drop(keeper);
    eventually(async || other.get("k").await.is_none()).await;
    assert!(began.elapsed() >= Duration::from_secs(4));
}

#[tokio::test]
async fn rows_of_ended_leases_are_purged_and_their_bytes_come_back() {
    let schema = Schema::shared();
    let store = open(&schema).await;
    let lease = store.grant(3600).await.unwrap();
    let step = |step| {
        writing(
            (0..MAX_STEP_WIDTH).map(|n| put_on(lease, format!("{step}/{n}"))).collect::<Vec<_>>(),
        )
    };
    store.apply(&(0..50).map(step).collect::<Vec<_>>()).await.unwrap();
    store.write([put_on(lease, "0/0"), put("0/1", "kept"), delete("0/2")]).await;
    assert!(store.fullness().await.unwrap().used > 500_000);

    store.revoke(lease).await.unwrap();
    let revision = store.write([put("0/3", "again")]).await;
    let left = "select (select count(*) from leased) + (select count(*) from ended_leases)";
    eventually(async || schema.sql(left) == "0").await;
    assert_eq!(store.get("0/3").await, Some(entry("0/3", "again", revision)));
    store.write([delete("0/1"), delete("0/3")]).await;
    assert_eq!(store.fullness().await.unwrap().used, 0);
    eventually(async || schema.sql("table sizes") == "0").await;
}

#[tokio::test]
async fn dead_rows_of_the_small_table_are_vacuumed_without_autovacuum() {
    let schema = Schema::shared();
    let _store = open(&schema).await;
    schema.sql(
        "insert into unleased select 1, int4send(n), '' from generate_series(1, 20000) n;
         delete from unleased",
    );
    eventually(async || schema.sql("select pg_stat_get_vacuum_count('unleased'::regclass)") != "0")
        .await;
}
