//! Flags, start-up, shutdown and operator commands.

mod bench;
mod connection;
mod gateway;
mod process;

use std::process::ExitCode;

use clap::Parser;

/// One consistent ledger of idempotency keys, rate limits and quotas
#[derive(Parser)]
#[command(name = "semel", version, max_term_width = 100)]
enum Command {
    /// Put the ledger in front of an HTTP API
    Gateway(gateway::Args),
    /// Measure a running ledger
    Bench(bench::Args),
}

#[tokio::main]
pub async fn main() -> ExitCode {
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
    rustls::crypto::ring::default_provider().install_default().expect("the first provider");

    let result = match Command::parse() {
        Command::Gateway(args) => gateway::run(args).await,
        Command::Bench(args) => bench::run(args).await,
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
