use futures_util::future::join_all;
use test_servers::postgres::{Postgres as Server, Schema};

use super::{Postgres, open, open_at, settings};
use crate::store::{Error, conformance::shorthand::*};

#[tokio::test]
async fn replicas_that_start_together_make_one_schema() {
    let schema = Schema { name: "Mixed-Case_1".into(), ..Schema::shared() };
    let stores = join_all((0..6).map(|_| open(&schema))).await;
    let revision = stores[0].write([put("k", "v")]).await;
    for store in &stores {
        assert_eq!(store.get("k").await, Some(entry("k", "v", revision)));
    }
    assert_eq!(schema.sql("table semel_format"), "1");
    assert_eq!(open(&Schema::shared()).await.get("k").await, None);
}

#[tokio::test]
async fn a_newer_schema_is_refused() {
    let schema = Schema::shared();
    drop(open(&schema).await);
    schema.sql("insert into semel_format values (99)");
    let error = Postgres::open(settings(&schema.url, &schema)).await.err().unwrap();
    assert!(error.to_string().contains("format 99, from a newer Semel"), "{error}");
}

#[tokio::test]
async fn a_user_needs_only_a_schema_and_no_default_of_the_server() {
    let schema = Schema::on(&Server::start());
    schema.sql(
        "create role modest login;
         alter role modest set default_transaction_isolation = serializable;
         alter role modest set search_path = ''",
    );
    let url = format!("{}?user=modest", schema.url);
    let store = open_at(&url, &schema).await;
    let is_denied =
        |error| matches!(error, Error::Unavailable(it) if it.contains("permission denied"));
    eventually(async || store.read(key("k")).await.is_err_and(is_denied)).await;

    schema.sql(&format!("create schema {} authorization modest", schema.name));
    store.await_writable().await;
    super::locks::one_of_many_takes_a_prefix(&[store, open_at(&url, &schema).await]).await;
}
