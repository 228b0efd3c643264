//! The gateway between real clients, a real ledger and an API.

pub mod api;
mod bodies;
mod budget;
mod costs;
mod endings;
mod faults;
mod identity;
mod operations;
mod policies;
mod replays;
pub mod rig;
mod streams;
