//! Quotas: how many resources a subject may hold at once.

mod claims;
mod holdings;
mod lapsed;
mod origin;
mod stranded;

pub use self::{
    claims::{Claimed, Claims, ClaimsListing, UpdateClaims},
    holdings::{Reap, Share, Taker, give_back_created},
    stranded::{ClearStranded, Finding, Stranded},
};
