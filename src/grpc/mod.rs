//! The gRPC services, and the transport around them.
//!
//! A connection is accepted by [`server`], after [`tls`]. Each of its calls is authenticated,
//! measured and given room in memory by [`service`], then answered by [`api`] or [`discovery`].
//! The calls that share one HTTP/2 stream reach [`api`] through [`stream`].

mod access;
mod api;
mod body;
mod budgets;
mod caller;
mod clients_file;
mod discovery;
mod lists;
mod method;
mod server;
mod service;
mod stream;
mod tls;

pub use access::Access;
pub use caller::Caller;
pub use clients_file::{ClientEntry, Clients};
pub use server::{MAX_CONNECTIONS, Settings, serve};
#[cfg(any(test, feature = "fuzzing"))]
pub use stream::fuzz::check as check_stream;
pub use tls::Tls;

/// The largest gRPC message that is accepted.
pub const MAX_MESSAGE_BYTES: usize = 4 << 20;
