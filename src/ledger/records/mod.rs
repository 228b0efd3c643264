//! Records: what is known of each idempotency key, from its Reserve to its end.

mod attempt;
mod lookup;
mod record;
mod reserve;
mod resolve;
mod response;
mod sweep;

pub use self::{
    attempt::{Commit, Extend, Release},
    lookup::{Get, RecordsListing},
    reserve::{Reserve, Reserved, Try},
    resolve::{Redact, Resolve},
    response::Saved,
    sweep::{Sweep, Ticks},
};
