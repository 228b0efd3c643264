//! `semel resolve`, for one abandoned record or for many.

mod bulk;
mod file;

use std::{fs, path::PathBuf};

use anyhow::Context;
use clap::ArgGroup;
use serde_json::json;

use super::{
    arguments::{InNamespace, has_hyphenated_id, record_id},
    filter::Filter,
    remote::{Refused, Remote},
    views,
};
use crate::{
    cli::{connection::Connection, output::Format},
    proto::{self, admin_client::AdminClient, resolve_request::Verdict},
};

#[derive(clap::Args)]
#[command(group(ArgGroup::new("records").required(true)), group(ArgGroup::new("verdict")))]
pub struct Resolve {
    /// The abandoned record's id
    #[arg(
        group = "records",
        requires_all = ["attempt", "verdict"],
        conflicts_with_all = ["Filter", "apply"],
        allow_hyphen_values = has_hyphenated_id(),
        value_parser = record_id
    )]
    record_id: Option<String>,
    /// The attempt that you looked into, as `semel get` showed it
    #[arg(long, value_name = "NUMBER", conflicts_with = "all")]
    attempt: Option<u32>,
    #[command(flatten)]
    verdict: VerdictFlags,
    #[command(flatten)]
    format: Format,

    /// Resolve the records in this file: each line has an id, or JSON with an id and its verdict
    #[arg(long, value_name = "FILE", group = "records", conflicts_with = "Filter")]
    #[arg(help_heading = "Many records")]
    from: Option<PathBuf>,
    /// Resolve every abandoned record that passes the filters below
    #[arg(long, group = "records", requires = "verdict", help_heading = "Many records")]
    all: bool,
    /// Make the changes. Without this, --from and --all only show what they would do
    #[arg(long, help_heading = "Many records")]
    apply: bool,
    #[command(flatten, next_help_heading = "Many records")]
    within: InNamespace,
    #[command(flatten)]
    filter: Filter,

    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
struct VerdictFlags {
    /// No attempt changed anything: free the key and give its claims back
    #[arg(long, group = "verdict")]
    no_effect: bool,
    /// Become the next attempt, and print its token for Commit
    #[arg(long, group = "verdict", conflicts_with_all = ["all", "from"])]
    take_over: bool,
    /// The work happened: replay a response with this status
    #[arg(long, group = "verdict")]
    status: Option<u32>,
    /// A header of that response; repeat for more
    #[arg(
        long,
        value_name = "NAME: VALUE",
        value_parser = header,
        requires = "status",
        conflicts_with_all = ["no_effect", "take_over"]
    )]
    header: Vec<proto::Header>,
    /// That response's body
    #[arg(
        long,
        value_name = "TEXT",
        requires = "status",
        conflicts_with_all = ["no_effect", "take_over"]
    )]
    body: Option<String>,
    /// That response's body, from a file
    #[arg(
        long,
        value_name = "FILE",
        requires = "status",
        conflicts_with_all = ["no_effect", "take_over", "body"]
    )]
    body_file: Option<PathBuf>,
}

impl Resolve {
    pub async fn run(self) -> anyhow::Result<()> {
        let verdict = self.verdict.read()?;
        let remote = Remote::new(&self.connection)?;
        if let (Some(record_id), Some(attempt)) = (self.record_id, self.attempt) {
            let request = proto::ResolveRequest { record_id, attempt, verdict };
            return resolve_one(&remote, request, self.format).await;
        }
        let requests = match &self.from {
            Some(path) => file::read(path, self.attempt, verdict.as_ref())?,
            None if self.filter.has_empty_value() => {
                return Err(Refused::bad_arguments("--scope and --key must not be empty").into());
            }
            None => {
                let filter = self.filter.into_request(self.within.namespace);
                bulk::find(&remote, filter, verdict).await?
            }
        };
        bulk::run(&remote, &requests, self.apply, self.format).await
    }
}

async fn resolve_one(
    remote: &Remote,
    request: proto::ResolveRequest,
    format: Format,
) -> anyhow::Result<()> {
    let reply = remote.call(async |to| AdminClient::new(to).resolve(request.clone()).await).await?;
    let done = match request.verdict {
        Some(Verdict::Response(_)) => "Committed: a retry now gets this response.\n",
        Some(Verdict::NoEffect(_)) => "Freed: a retry now runs.\n",
        _ => "Taken over: Commit or Release with this token.\n",
    };
    let reservation = reply.reservation.as_ref();
    let json = json!({"reservation": reservation.map(views::reservation_json)});
    let text = done.to_owned() + &reservation.map(views::reservation_text).unwrap_or_default();
    Ok(format.print(json, text)?)
}

impl VerdictFlags {
    fn read(self) -> anyhow::Result<Option<Verdict>> {
        let Some(status) = self.status else {
            let no_effect = self.no_effect.then_some(Verdict::NoEffect(true));
            return Ok(no_effect.or(self.take_over.then_some(Verdict::TakeOver(true))));
        };
        let body = match &self.body_file {
            Some(path) => {
                fs::read(path).with_context(|| format!("cannot read {}", path.display()))?
            }
            None => self.body.unwrap_or_default().into(),
        };
        let (headers, body) = (self.header, body.into());
        Ok(Some(Verdict::Response(proto::Response { status, headers, body, body_omitted: false })))
    }
}

fn header(text: &str) -> Result<proto::Header, &'static str> {
    let (name, value) = text.split_once(':').ok_or("expected 'NAME: VALUE'")?;
    Ok(proto::Header { name: name.trim().into(), value: value.trim().into() })
}
