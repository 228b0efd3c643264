//! `make measure-faults`: prints the figures in `docs/internals/faults.md`. No figure fails it.

mod memory;
mod resuming;
