//! Crashes, partitions, wrong clocks, overload and a full store. See `docs/internals/faults.md`.

mod clocks;
mod damaged_file;
mod doubt;
mod failover;
mod figures;
pub mod formats;
mod history;
mod interposer;
mod neighbours;
mod nested_prefixes;
mod network;
mod overload;
mod room;
mod site;
pub mod sweeper;
mod unreadable;

/// Reaches etcd behind the replicas' backs.
async fn operator(etcd: &crate::support::Etcd) -> etcd_client::Client {
    etcd_client::Client::connect(etcd.urls(), None).await.unwrap()
}
