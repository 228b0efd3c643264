//! Flags, start-up, shutdown and operator commands.

mod bench;
mod check;
mod connection;
mod doctor;
mod duration;
mod gateway;
mod operator;
mod output;
mod process;
mod reload;
mod security;
mod serve;
mod store;
mod token;
mod transfer;

use std::{path::PathBuf, process::ExitCode};

use clap::{CommandFactory, Parser};
use clap_complete::Shell;

/// One consistent ledger of idempotency keys, rate limits and quotas
#[derive(Parser)]
#[command(name = "semel", version, max_term_width = 100)]
enum Command {
    /// Run a replica of the ledger
    Serve(Box<serve::Args>),
    /// Put the ledger in front of an HTTP API
    Gateway(Box<gateway::Args>),
    /// Validate a policy
    Check {
        /// The policy file
        file: PathBuf,
        /// The policy that it replaces, to name the routes that become exempt
        #[arg(long, value_name = "FILE")]
        previous: Option<PathBuf>,
    },
    /// Make a token, and its entry for the clients file
    Token(token::Args),
    #[command(flatten)]
    Operator(Box<operator::Command>),
    /// Examine the store, and say what to change
    Doctor(Box<doctor::Args>),
    /// Write all that a store holds to a file
    Export(Box<transfer::ExportArgs>),
    /// Fill an empty store from an export
    Import(Box<transfer::ImportArgs>),
    /// Measure a running ledger
    Bench(Box<bench::Args>),
    /// Print a script that completes commands and flags
    #[command(after_help = "Example: source <(semel completion bash)")]
    Completion { shell: Shell },
}

#[tokio::main]
pub async fn main() -> ExitCode {
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
    rustls::crypto::ring::default_provider().install_default().expect("the first provider");

    let result = match Command::parse() {
        Command::Serve(args) => serve::run(*args).await,
        Command::Gateway(args) => gateway::run(*args).await,
        Command::Check { file, previous } => check::run(&file, previous.as_deref()),
        Command::Token(args) => token::run(args),
        Command::Operator(command) => command.run().await,
        Command::Doctor(args) => doctor::run(*args).await,
        Command::Export(args) => transfer::export(*args).await,
        Command::Import(args) => transfer::import(*args).await,
        Command::Bench(args) => bench::run(*args).await,
        Command::Completion { shell } => completion(shell),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            operator::exit_code(&error)
        }
    }
}

fn completion(shell: Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "semel", &mut script);
    Ok(output::print(&script)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_are_consistent() {
        Command::command().debug_assert();
    }

    #[test]
    fn every_setting_is_also_a_variable() {
        let semel = Command::command();
        for command in ["serve", "gateway", "doctor"] {
            for flag in semel.find_subcommand(command).unwrap().get_arguments() {
                let name = flag.get_long().unwrap().to_uppercase().replace('-', "_");
                assert_eq!(flag.get_env(), Some(format!("SEMEL_{name}").as_ref()));
            }
        }
    }
}
