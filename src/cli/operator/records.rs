//! `semel get`, `list`, `resolve` and `redact`.

use std::{fs, path::PathBuf};

use anyhow::Context;
use clap::ArgGroup;
use serde_json::json;

use super::{
    InNamespace,
    remote::{Paging, Remote},
    views,
};
use crate::{
    cli::{connection::Connection, output::Format},
    ledger::RecordId,
    proto::{
        self, admin_client::AdminClient, get_request, ledger_client::LedgerClient,
        resolve_request::Verdict,
    },
};

#[derive(clap::Args)]
pub struct Get {
    /// The record's id, in place of --scope and --key
    #[arg(
        required_unless_present = "key",
        conflicts_with_all = ["scope", "key", "method", "path"],
        allow_hyphen_values = true,
        value_parser = record_id
    )]
    record_id: Option<String>,
    #[command(flatten)]
    within: InNamespace,
    /// Whose key it is
    #[arg(long)]
    scope: Option<String>,
    /// The idempotency key
    #[arg(long, requires = "scope", allow_hyphen_values = true)]
    key: Option<String>,
    /// Needed, with --path, only if the key was used on several endpoints
    #[arg(long)]
    method: Option<String>,
    /// The endpoint's path
    #[arg(long)]
    path: Option<String>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

impl Get {
    pub async fn run(self) -> anyhow::Result<()> {
        let record = match self.record_id {
            Some(id) => get_request::Record::RecordId(id),
            None => get_request::Record::Key(proto::Key {
                namespace: self.within.namespace,
                scope: self.scope.unwrap_or_default(),
                value: self.key.unwrap_or_default(),
                method: self.method.unwrap_or_default(),
                path: self.path.unwrap_or_default(),
            }),
        };
        let request = proto::GetRequest { record: Some(record) };
        let remote = Remote::new(&self.connection)?;
        let reply =
            remote.call(async |to| LedgerClient::new(to).get(request.clone()).await).await?;
        let record = reply.record.unwrap_or_default();
        Ok(self.format.print(views::record_json(&record), views::record_text(&record))?)
    }
}

#[derive(clap::Args)]
pub struct List {
    #[command(flatten)]
    within: InNamespace,
    /// Only this scope's
    #[arg(long)]
    scope: Option<String>,
    /// Only those of this idempotency key
    #[arg(long, allow_hyphen_values = true)]
    key: Option<String>,
    /// Only those in this state
    #[arg(long)]
    state: Option<State>,
    #[command(flatten)]
    limit: Paging,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum State {
    #[value(alias = "in_progress")]
    InProgress,
    Committed,
    Abandoned,
}

impl List {
    pub async fn run(self) -> anyhow::Result<()> {
        let state = match self.state {
            None => proto::State::Unspecified,
            Some(State::InProgress) => proto::State::InProgress,
            Some(State::Committed) => proto::State::Committed,
            Some(State::Abandoned) => proto::State::Abandoned,
        };
        let filter = proto::ListRecordsRequest {
            namespace: self.within.namespace,
            scope: self.scope.unwrap_or_default(),
            key: self.key.unwrap_or_default(),
            state: state.into(),
            ..Default::default()
        };
        let remote = Remote::new(&self.connection)?;
        let page = async |page_token| {
            let request = proto::ListRecordsRequest { page_token, ..filter.clone() };
            let list = async |to| AdminClient::new(to).list_records(request.clone()).await;
            remote.call(list).await.map(|page| (page.records, page.next_page_token))
        };
        let (records, complete) = self.limit.collect(page).await?;
        let json: Vec<_> = records.iter().map(views::record_json).collect();
        let json = json!({"records": json, "complete": complete});
        Ok(self.format.print(json, views::records_text(&records))?)
    }
}

#[derive(clap::Args)]
#[command(group(ArgGroup::new("verdict").required(true)))]
pub struct Resolve {
    /// The abandoned record's id
    #[arg(allow_hyphen_values = true, value_parser = record_id)]
    record_id: String,
    /// The attempt that you looked into, as `semel get` showed it
    #[arg(long, value_name = "NUMBER")]
    attempt: u32,
    /// No attempt changed anything: free the key and give its claims back
    #[arg(long, group = "verdict")]
    no_effect: bool,
    /// Become the next attempt, and print its token for Commit
    #[arg(long, group = "verdict")]
    take_over: bool,
    /// The work happened: replay a response with this status
    #[arg(long, group = "verdict")]
    status: Option<u32>,
    /// A header of that response; repeat for more
    #[arg(
        long,
        value_name = "NAME: VALUE",
        value_parser = header,
        conflicts_with_all = ["no_effect", "take_over"]
    )]
    header: Vec<proto::Header>,
    /// Its body
    #[arg(long, value_name = "TEXT", conflicts_with_all = ["no_effect", "take_over"])]
    body: Option<String>,
    /// Its body, from a file
    #[arg(long, value_name = "FILE", conflicts_with_all = ["no_effect", "take_over", "body"])]
    body_file: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

impl Resolve {
    pub async fn run(self) -> anyhow::Result<()> {
        let (verdict, done) = match self.status {
            Some(status) => {
                let body = match &self.body_file {
                    Some(path) => {
                        fs::read(path).with_context(|| format!("cannot read {}", path.display()))?
                    }
                    None => self.body.unwrap_or_default().into(),
                };
                let (headers, body) = (self.header, body.into());
                let response = proto::Response { status, headers, body, body_omitted: false };
                (Verdict::Response(response), "Committed: a retry now gets this response.\n")
            }
            None if self.no_effect => (Verdict::NoEffect(true), "Freed: a retry now runs.\n"),
            None => (Verdict::TakeOver(true), "Taken over: Commit or Release with this token.\n"),
        };
        let request = proto::ResolveRequest {
            record_id: self.record_id,
            attempt: self.attempt,
            verdict: Some(verdict),
        };
        let remote = Remote::new(&self.connection)?;
        let reply =
            remote.call(async |to| AdminClient::new(to).resolve(request.clone()).await).await?;
        let reservation = reply.reservation.as_ref();
        let json = json!({"reservation": reservation.map(views::reservation_json)});
        let text = done.to_owned() + &reservation.map(views::reservation_text).unwrap_or_default();
        Ok(self.format.print(json, text)?)
    }
}

/// An id may start with a hyphen, so a mistyped flag arrives here too.
fn record_id(text: &str) -> Result<String, &'static str> {
    match RecordId::parse(text) {
        Ok(_) => Ok(text.to_owned()),
        Err(_) if text.starts_with('-') => Err("neither a flag nor a record's id"),
        Err(_) => Err("not a record's id; for an idempotency key, see `semel get --scope --key`"),
    }
}

fn header(text: &str) -> Result<proto::Header, &'static str> {
    let (name, value) = text.split_once(':').ok_or("expected 'NAME: VALUE'")?;
    Ok(proto::Header { name: name.trim().into(), value: value.trim().into() })
}

#[derive(clap::Args)]
pub struct Redact {
    /// The committed record's id
    #[arg(allow_hyphen_values = true, value_parser = record_id)]
    record_id: String,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

impl Redact {
    pub async fn run(self) -> anyhow::Result<()> {
        let request = proto::RedactRequest { record_id: self.record_id };
        let remote = Remote::new(&self.connection)?;
        remote.call(async |to| AdminClient::new(to).redact(request.clone()).await).await?;
        Ok(self.format.print(json!({}), "Redacted: a retry now gets NOT_REPLAYABLE.\n".into())?)
    }
}
