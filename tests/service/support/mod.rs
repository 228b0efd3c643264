//! Starts real etcd, PostgreSQL and Semel processes.

mod calls;
mod cluster;
mod process;
mod replica;
mod requests;
mod waiting;

pub use calls::{patiently, reason};
pub use cluster::{Cluster, Store};
pub use process::{Launch, Process, tested_program};
pub use replica::Replica;
pub use requests::{BuildReserve, admit, claim, noise, pairs, request, response, seconds};
pub use test_servers::etcd::{Etcd, free_port};
pub use test_servers::postgres::{Postgres, Schema};
pub use waiting::{PATIENCE, eventually};

/// Gives each `async fn behaviour(store: Store)` the tests `behaviour::etcd`,
/// `behaviour::postgres` and `behaviour::embedded`.
macro_rules! on_every_store {
    ($($behaviour:ident),+ $(,)?) => {$(
        mod $behaviour {
            #[tokio::test]
            async fn etcd() {
                super::$behaviour($crate::support::Store::Etcd).await;
            }

            #[tokio::test]
            async fn postgres() {
                super::$behaviour($crate::support::Store::Postgres).await;
            }

            #[tokio::test]
            async fn embedded() {
                super::$behaviour($crate::support::Store::Embedded).await;
            }
        }
    )+};
}
pub(crate) use on_every_store;
