//! Pure decisions.

pub mod fingerprint;
