//! Resolves many records, or shows what that would do, with a result for each record.

use std::cell::OnceCell;

use futures_util::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use tonic::Code;

use crate::{
    cli::{
        operator::{
            filter,
            paging::{MAX_PAGE_SIZE, Printer, View},
            remote::{CALLS_IN_FLIGHT, Refused, Remote},
            views,
        },
        output::Format,
    },
    proto::{
        GetRequest, ListRecordsRequest, ResolveRequest, State, admin_client::AdminClient,
        get_request, ledger_client::LedgerClient, resolve_request::Verdict,
    },
};

struct Report {
    record_id: String,
    ending: Ending,
    detail: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Ending {
    WouldFree,
    WouldCommit,
    Freed,
    Committed,
    /// The record is gone, or is not abandoned at that attempt.
    Skipped,
    Failed,
    NotTried,
}

impl Ending {
    fn name(self) -> &'static str {
        match self {
            Self::WouldFree => "would_free",
            Self::WouldCommit => "would_commit",
            Self::Freed => "freed",
            Self::Committed => "committed",
            Self::Skipped => "skipped",
            Self::Failed => "failed",
            Self::NotTried => "not_tried",
        }
    }
}

const REPORTS: View<Report, 3> = View {
    name: "results",
    titles: ["RECORD", "RESULT", "DETAIL"],
    // Rows are printed one by one, so the column is as wide as the longest name from the start.
    row: |it| [it.record_id.clone(), format!("{:12}", it.ending.name()), it.detail.clone()],
    json: |it| json!({"id": it.record_id, "result": it.ending.name(), "detail": it.detail}),
};

/// A request for each abandoned record that passes the filter, at the attempt that it has now.
pub async fn find(
    remote: &Remote,
    filter: ListRecordsRequest,
    verdict: Option<Verdict>,
) -> anyhow::Result<Vec<ResolveRequest>> {
    let (state, page_size) = (State::Abandoned.into(), MAX_PAGE_SIZE as i32);
    let filter = ListRecordsRequest { state, page_size, ..filter };
    let progress = ProgressBar::new_spinner().with_style(style("{spinner} {pos} found"));
    let (mut requests, mut token) = (Vec::new(), String::new());
    loop {
        let (records, next) = filter::page(remote, &filter, token).await?;
        progress.inc(records.len() as u64);
        requests.extend(records.into_iter().map(|record| ResolveRequest {
            record_id: record.id,
            attempt: record.attempt,
            verdict: verdict.clone(),
        }));
        if next.is_empty() {
            return Ok(requests);
        }
        token = next;
    }
}

pub async fn run(
    remote: &Remote,
    requests: &[ResolveRequest],
    apply: bool,
    format: Format,
) -> anyhow::Result<()> {
    // Once the ledger is down or refuses the caller, the other calls would only fail too, slowly.
    let stopped_by = OnceCell::<Refused>::new();
    let resolve = async |request: &ResolveRequest| {
        let result = match (stopped_by.get(), apply) {
            (Some(_), _) => Ok((Ending::NotTried, String::new())),
            (None, true) => resolve(remote, request).await,
            (None, false) => foresee(remote, request).await,
        };
        let (ending, detail) = result.unwrap_or_else(|refused| {
            let (code, detail) = (refused.code(), refused.to_string());
            match code {
                Code::NotFound | Code::FailedPrecondition => return (Ending::Skipped, detail),
                Code::DataLoss | Code::OutOfRange => {}
                _ => drop(stopped_by.set(refused)),
            }
            (Ending::Failed, detail)
        });
        Report { record_id: request.record_id.clone(), ending, detail }
    };

    let total = requests.len();
    let progress = ProgressBar::new(total as u64).with_style(style("{wide_bar} {pos}/{len} {eta}"));
    let mut printer = Printer::new(REPORTS, format);
    let mut endings = Vec::with_capacity(total);
    let reports = stream::iter(requests).map(&resolve).buffered(CALLS_IN_FLIGHT);
    let mut batches = reports.ready_chunks(CALLS_IN_FLIGHT);
    while let Some(reports) = batches.next().await {
        progress.suspend(|| printer.print(&reports))?;
        progress.inc(reports.len() as u64);
        endings.extend(reports.iter().map(|report| report.ending));
    }
    drop(batches);
    progress.finish_and_clear();
    printer.finish(json!({"applied": apply}))?;

    let count = |wanted: &[Ending]| endings.iter().filter(|ending| wanted.contains(ending)).count();
    let (skipped, failed) = (count(&[Ending::Skipped]), count(&[Ending::Failed, Ending::NotTried]));
    let done = total - skipped - failed;
    if apply {
        eprintln!("Resolved {done} of {total} records.");
    } else {
        eprintln!("Dry run: nothing changed. With --apply, {done} of {total} would be resolved.");
    }
    match stopped_by.into_inner() {
        Some(refused) => Err(refused.into()),
        None if failed > 0 => anyhow::bail!("{failed} failed"),
        None if skipped > 0 && apply => {
            Err(Refused::wrong_state(format!("{skipped} skipped")).into())
        }
        None => Ok(()),
    }
}

async fn resolve(remote: &Remote, request: &ResolveRequest) -> Result<(Ending, String), Refused> {
    remote.call(async |to| AdminClient::new(to).resolve(request.clone()).await).await?;
    Ok(match &request.verdict {
        Some(Verdict::Response(response)) => {
            (Ending::Committed, format!("status {}", response.status))
        }
        _ => (Ending::Freed, String::new()),
    })
}

/// Reads the record, to say what Resolve would do to it, and which request it belongs to.
async fn foresee(remote: &Remote, request: &ResolveRequest) -> Result<(Ending, String), Refused> {
    let get = GetRequest { record: Some(get_request::Record::RecordId(request.record_id.clone())) };
    let reply = remote.call(async |to| LedgerClient::new(to).get(get.clone()).await).await?;
    let record = reply.record.unwrap_or_default();
    let (state, attempt) = (views::state(&record), record.attempt);
    Ok(match &request.verdict {
        _ if (record.state(), attempt) != (State::Abandoned, request.attempt) => {
            (Ending::Skipped, format!("the record is {state}, at attempt {attempt}"))
        }
        Some(Verdict::Response(_)) => (Ending::WouldCommit, views::record_summary(&record)),
        _ => (Ending::WouldFree, views::record_summary(&record)),
    })
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the templates are constants")
}
