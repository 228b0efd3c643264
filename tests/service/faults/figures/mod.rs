//! `make measure-faults`: prints the figures in `docs/internals/faults.md`. It fails if
//! a figure is past its bound.

mod claims;
mod floods;
mod memory;
mod moving;
mod resuming;
