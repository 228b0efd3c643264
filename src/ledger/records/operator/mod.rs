//! The changes that an operator makes to a record.

mod forget;
mod redact;
mod resolve;

pub use self::{forget::Forget, redact::Redact, resolve::Resolve};
