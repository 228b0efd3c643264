//! What a caller sent: whether it is well formed, whose policy applies, and which request it is.

pub mod check;
pub mod fingerprint;
mod identity;
pub mod namespaces;

pub use identity::{Endpoint, Fingerprint};
