//! `semel token`.

use clap::builder::NonEmptyStringValueParser;
use serde_json::json;

use super::output::Format;
use crate::grpc::ClientEntry;

#[derive(clap::Args)]
#[command(after_help = "Example: semel token checkout --namespace default >> clients.toml")]
pub struct Args {
    /// Who the token is for, as the audit log will show it
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    name: String,

    /// The namespaces that it may use; '*' for all
    #[arg(
        long,
        short,
        env = "SEMEL_NAMESPACE",
        value_name = "NAME[,NAME]",
        value_delimiter = ',',
        value_parser = NonEmptyStringValueParser::new(),
        default_value = "default"
    )]
    namespace: Vec<String>,

    /// Let it use Admin in those namespaces
    #[arg(long)]
    admin: bool,

    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let Args { name, namespace: namespaces, admin, format } = args;
    let mut entry = ClientEntry { name, namespaces, admin, ..ClientEntry::default() };
    let token = entry.make_token();
    format.print(json!({"token": token, "entry": entry.to_toml()}), entry.to_toml())?;
    if !format.json {
        // The token goes to standard error, so that it stays out of the clients file.
        eprintln!("Give this token to the client. It is not kept anywhere:\n{token}");
    }
    Ok(())
}
