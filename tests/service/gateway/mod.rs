//! The gateway and the Rust client.
