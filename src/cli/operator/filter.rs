//! The flags that pick records, for `semel list` and `semel resolve --all`.

use std::time::SystemTime;

use anyhow::{Context, ensure};
use clap::builder::NonEmptyStringValueParser;
use prost_types::Timestamp;

use super::{arguments::pair, remote::Remote};
use crate::{
    cli::duration,
    proto::{AbandonCause, ListRecordsRequest, Record, admin_client::AdminClient},
};

#[derive(clap::Args)]
pub struct Filter {
    /// Only this scope's records
    #[arg(long)]
    scope: Option<String>,
    /// Only those of this idempotency key
    #[arg(long, allow_hyphen_values = true)]
    key: Option<String>,
    /// Only those created at or after this time: 2026-03-02T03:00:00Z, or 2h for two hours ago
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Timestamp>,
    /// Only those created before this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Timestamp>,
    /// Only those with this label; repeat for more
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    label: Vec<(String, String)>,
    /// Only those on this path or route, such as 'POST /shops/{shop}/payouts'
    #[arg(long, value_name = "ROUTE", value_parser = NonEmptyStringValueParser::new())]
    endpoint: Option<String>,
    /// Only those abandoned for this reason: lapsed, released, or text in the caller's reason
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    reason: Option<String>,
}

impl Filter {
    /// An unset shell variable gives an empty scope or key, which the ledger treats as no filter.
    pub fn has_empty_value(&self) -> bool {
        [&self.scope, &self.key].into_iter().flatten().any(String::is_empty)
    }

    pub fn into_request(self, namespace: String) -> ListRecordsRequest {
        let (cause, release_reason) = match self.reason.as_deref() {
            Some("lapsed" | "hold lapsed" | "hold_lapsed") => (AbandonCause::HoldLapsed, ""),
            Some("released") => (AbandonCause::Released, ""),
            Some(text) => (AbandonCause::Released, text.trim_start_matches("released: ")),
            None => (AbandonCause::Unspecified, ""),
        };
        let any_method =
            |route: String| if route.starts_with('/') { format!("* {route}") } else { route };
        ListRecordsRequest {
            namespace,
            scope: self.scope.unwrap_or_default(),
            key: self.key.unwrap_or_default(),
            since: self.since,
            until: self.until,
            labels: self.label.into_iter().collect(),
            endpoint: self.endpoint.map(any_method).unwrap_or_default(),
            abandon_cause: cause.into(),
            release_reason: release_reason.to_owned(),
            ..Default::default()
        }
    }
}

/// One page of the records that pass a filter, and the token of the next page.
pub async fn page(
    remote: &Remote,
    filter: &ListRecordsRequest,
    page_token: String,
) -> anyhow::Result<(Vec<Record>, String)> {
    let request = ListRecordsRequest { page_token, ..filter.clone() };
    let page =
        remote.call(async |to| AdminClient::new(to).list_records(request.clone()).await).await?;

    // A replica of release 0.1.0 passes over the filters that it does not know, and so lists
    // records that were not asked for. Its records are the only ones without a key id.
    let ListRecordsRequest { since, until, labels, endpoint, .. } = filter;
    let is_known_to_all = since.or(*until).is_none()
        && labels.is_empty()
        && endpoint.is_empty()
        && filter.abandon_cause() == AbandonCause::Unspecified;
    ensure!(
        is_known_to_all || page.records.iter().all(|record| !record.key_id.is_empty()),
        "a replica is too old to filter by time, label, endpoint or reason; upgrade it first"
    );
    Ok((page.records, page.next_page_token))
}

fn time(text: &str) -> anyhow::Result<Timestamp> {
    const EXPECTED: &str = "expected a time such as 2026-03-02T03:00:00Z, or an age such as 2h";
    match duration::parse(text) {
        Ok(age) => Ok((SystemTime::now() - age).into()),
        Err(_) => text.parse().ok().context(EXPECTED),
    }
}
