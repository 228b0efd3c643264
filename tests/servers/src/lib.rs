//! Real servers for the tests to run against, on free loopback ports.

pub mod etcd;
mod folder;
pub mod pgbouncer;
mod ports;
pub mod postgres;
