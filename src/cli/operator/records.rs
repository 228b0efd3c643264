//! `semel get`, `list`, `redact` and `forget`.

use serde_json::json;

use super::{
    arguments::{InNamespace, has_hyphenated_id, record_id},
    filter::{self, Filter},
    paging::{Paging, Printer},
    remote::Remote,
    views,
};
use crate::{
    cli::{connection::Connection, output::Format},
    proto::{self, admin_client::AdminClient, get_request, ledger_client::LedgerClient},
};

#[derive(clap::Args)]
pub struct Get {
    /// The record's id, in place of --scope and --key
    #[arg(
        required_unless_present = "key",
        conflicts_with_all = ["scope", "key", "method", "path"],
        allow_hyphen_values = has_hyphenated_id(),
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
    #[command(flatten)]
    filter: Filter,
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
            state: state.into(),
            page_size: self.limit.page_size(),
            ..self.filter.into_request(self.within.namespace)
        };
        let remote = Remote::new(&self.connection)?;
        let mut printer = Printer::new(views::RECORDS, self.format);
        let page = async |token| filter::page(&remote, &filter, token).await;
        let complete = self.limit.print(&mut printer, page).await?;
        Ok(printer.finish(json!({"complete": complete}))?)
    }
}

#[derive(clap::Args)]
pub struct Redact {
    /// The committed record's id
    #[arg(allow_hyphen_values = has_hyphenated_id(), value_parser = record_id)]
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

#[derive(clap::Args)]
pub struct Forget {
    /// The committed record's id
    #[arg(allow_hyphen_values = has_hyphenated_id(), value_parser = record_id)]
    record_id: String,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

impl Forget {
    pub async fn run(self) -> anyhow::Result<()> {
        let request = proto::ForgetRequest { record_id: self.record_id };
        let remote = Remote::new(&self.connection)?;
        remote.call(async |to| AdminClient::new(to).forget(request.clone()).await).await?;
        eprintln!(
            "warning: the next request with this key runs the work again. Nothing that the first \
             run did is undone, so a payment can be made twice."
        );
        Ok(self.format.print(json!({}), "Forgotten: a retry now runs.\n".into())?)
    }
}
