//! `make measure-faults`: prints the figures in `docs/faults.md`. No figure fails it.

mod memory;
mod resuming;
