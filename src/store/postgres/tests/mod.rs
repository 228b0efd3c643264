//! What the conformance suite cannot show: how this store keeps its promises on PostgreSQL.

mod durability;
mod leases;
mod locks;
mod security;
mod setup;
mod urls;

use std::sync::Arc;

use test_servers::postgres::Schema;

use super::{Postgres, PostgresSettings};
use crate::store::Store;

/// Opens the store as one more replica would, and waits until it answers.
pub async fn open(schema: &Schema) -> Arc<dyn Store> {
    let store = open_at(&schema.url, schema).await;
    crate::store::conformance::shorthand::eventually(async || store.fullness().await.is_ok()).await;
    store
}

async fn open_at(url: &str, schema: &Schema) -> Arc<dyn Store> {
    Arc::new(Postgres::open(settings(url, schema)).await.unwrap())
}

fn settings(url: &str, schema: &Schema) -> PostgresSettings {
    PostgresSettings::new(url, &schema.name, None).unwrap()
}
