//! What a caller sent: whether it is well formed, whose policy applies, and which request it is.

pub mod check;
mod endpoint;
pub mod fingerprint;
mod identity;
pub mod namespaces;

pub use endpoint::Endpoint;
pub use identity::{Fingerprint, digests};
