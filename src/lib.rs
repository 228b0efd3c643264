//! One consistent ledger of idempotency keys, rate limits and quotas.
//!
//! Programs call the service through [`client`], or through the plain gRPC stubs in [`proto`].
//! Both come from the crate `semel-client`, which builds without the server.

pub use semel_client::{self as client, proto};

#[cfg(any(test, feature = "fuzzing"))]
mod testing;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub use testing::fuzz;

// Each layer depends only on those below it.
#[doc(hidden)]
pub mod cli;

mod gateway;

mod grpc;

mod engine;
mod transfer;

mod ledger;

mod policy;

mod store;

mod memory;
mod telemetry;
