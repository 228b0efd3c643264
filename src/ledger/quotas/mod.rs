//! Quotas: how many resources a subject may hold at once.

mod claims;
mod holdings;

pub use self::{
    claims::{Claimed, Claims, ClaimsListing, UpdateClaims},
    holdings::{Share, Taker, give_back_created},
};
