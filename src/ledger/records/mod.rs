//! Records: what is known of each idempotency key, from its Reserve to its end.

mod attempt;
mod extend;
mod identity;
mod listing;
mod lookup;
mod operator;
mod record;
mod reserve;
mod response;
mod sweep;
mod views;

pub use self::{
    attempt::{Commit, Release},
    extend::Extend,
    listing::RecordsListing,
    lookup::Get,
    operator::{Forget, Redact, Resolve},
    reserve::{Reserve, Reserved, Try},
    response::Saved,
    sweep::{Sweep, Ticks},
};
