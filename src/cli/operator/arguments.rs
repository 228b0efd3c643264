//! Arguments that several commands take.

use std::env;

use crate::ledger::RecordId;

#[derive(clap::Args)]
pub struct InNamespace {
    /// The policy's namespace
    #[arg(long, short, env = "SEMEL_NAMESPACE", value_name = "NAME", default_value = "default")]
    pub namespace: String,
}

pub fn record_id(text: &str) -> Result<String, &'static str> {
    match RecordId::parse(text) {
        Ok(_) => Ok(text.to_owned()),
        Err(_) if text.starts_with('-') => Err("neither a flag nor a record's id"),
        Err(_) => Err("not a record's id; for an idempotency key, see `semel get --scope --key`"),
    }
}

/// A record's id may start with a hyphen. But an argument that allows hyphens also swallows a
/// mistyped flag, so that clap cannot suggest the right flag. Hyphens are therefore allowed only
/// when the command line has such an id.
pub fn has_hyphenated_id() -> bool {
    let is_one = |text: &str| text.starts_with('-') && RecordId::parse(text).is_ok();
    env::args_os().any(|argument| argument.to_str().is_some_and(is_one))
}

pub fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.into(), value.into()))
}
