//! Quotas: how many resources a subject may hold at once.

mod claims;
mod holdings;
mod lapsed;

pub use self::{
    claims::{Claimed, Claims, ClaimsListing, UpdateClaims},
    holdings::{Reap, Share, Taker, give_back_created},
};
