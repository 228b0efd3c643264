//! One consistent ledger of idempotency keys, rate limits and quotas.
//!
//! Programs call the service through [`client`], or through the plain gRPC stubs in [`proto`].

// Each layer depends only on those below it.
#[doc(hidden)]
pub mod cli;

pub mod client;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzz;
mod gateway;

mod grpc;

mod engine;

mod ledger;

mod policy;

mod store;

pub mod proto;
mod telemetry;
