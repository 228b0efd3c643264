//! Test support that needs the crate's insides. Real servers are started by `tests/servers`.

pub mod fuzz;
pub mod memory_store;
#[cfg(test)]
mod metering;
#[cfg(test)]
mod simulation;
