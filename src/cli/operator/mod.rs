//! The commands that look into a running ledger, and change it.

mod arguments;
mod filter;
mod paging;
mod records;
mod remote;
mod resolve;
mod rules;
mod stranded;
mod views;

use std::process::ExitCode;

use tonic::Code;

use remote::Refused;

const EXIT_CODES: &str = "Exit codes: 0 done, 1 failed, 2 bad arguments, 3 no such record, \
                          4 not allowed, 5 the record is in another state, 6 unavailable.";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show one record, with its response
    #[command(after_help = EXIT_CODES)]
    Get(records::Get),
    /// List records
    #[command(after_help = EXIT_CODES)]
    List(records::List),
    /// Say what became of an abandoned record, or of many
    #[command(after_help = EXIT_CODES)]
    Resolve(Box<resolve::Resolve>),
    /// Erase a committed record's body and labels; the key stays done
    #[command(after_help = EXIT_CODES)]
    Redact(records::Redact),
    /// Remove a committed record whose response is wrong; the key's work can then run again
    #[command(after_help = EXIT_CODES)]
    Forget(records::Forget),
    /// Show where a caller stands under its limits and quotas, charging nothing
    #[command(after_help = EXIT_CODES)]
    Usage(rules::Usage),
    /// Clear what one subject has used of a limit
    #[command(after_help = EXIT_CODES)]
    ResetUsage(rules::ResetUsage),
    /// Give one subject its own maximum under a limit or quota, or list those who have one
    #[command(after_help = EXIT_CODES)]
    Override(rules::Override),
    /// Show one subject's usage of a quota, and the resources that it holds
    #[command(after_help = EXIT_CODES)]
    Claims(rules::Claims),
    /// Find the claims of quotas that have left the policy, and clear them
    #[command(after_help = EXIT_CODES)]
    StrandedClaims(stranded::StrandedClaims),
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Get(command) => command.run().await,
            Self::List(command) => command.run().await,
            Self::Resolve(command) => command.run().await,
            Self::Redact(command) => command.run().await,
            Self::Forget(command) => command.run().await,
            Self::Usage(command) => command.run().await,
            Self::ResetUsage(command) => command.run().await,
            Self::Override(command) => command.run().await,
            Self::Claims(command) => command.run().await,
            Self::StrandedClaims(command) => command.run().await,
        }
    }
}

pub fn exit_code(error: &anyhow::Error) -> ExitCode {
    ExitCode::from(match error.downcast_ref().map(Refused::code) {
        Some(Code::InvalidArgument | Code::OutOfRange) => 2,
        Some(Code::NotFound) => 3,
        Some(Code::Unauthenticated | Code::PermissionDenied) => 4,
        Some(Code::FailedPrecondition) => 5,
        Some(Code::Unavailable) => 6,
        _ => 1,
    })
}
