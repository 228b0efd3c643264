//! What support staff do about one subject: read its usage, clear it, and give it its own maximum.

mod overrides;
mod rule;
mod usage;

pub use self::{
    overrides::{SetOverride, listed_override},
    rule::subject_hash,
    usage::{ReadUsage, ResetUsage},
};
