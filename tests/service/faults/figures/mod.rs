//! `make measure-faults`: prints the figures in `docs/internals/faults.md`. No figure fails it.

mod claims;
mod floods;
mod memory;
mod moving;
mod resuming;
