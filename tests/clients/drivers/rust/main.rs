//! The two Rust programs that the suites of all languages need. They are one example of the root
//! crate, so that `cargo test` builds and links them once.

mod driver;
#[path = "../../../interceptors/apps/tonic.rs"]
mod payments;
mod protocol;

use std::env;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    match env::args_os().nth(1) {
        Some(folder) => payments::serve(folder.into()).await,
        None => driver::obey_orders(),
    }
}
