//! The file that `semel resolve --from` reads. All of it is checked before any record changes.

use std::{collections::HashMap, path::Path};

use anyhow::{Context, anyhow, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;

use crate::{
    cli::{operator::remote::Refused, reload::read_text},
    ledger::RecordId,
    proto::{self, ResolveRequest, resolve_request::Verdict},
};

/// A line may have other members, so that a record as `semel list --json` prints it is valid.
#[derive(Default, Deserialize)]
struct Line {
    id: String,
    attempt: Option<u32>,
    #[serde(default)]
    no_effect: bool,
    response: Option<Response>,
}

/// A response as `semel get --json` prints it. Unknown members are refused. Otherwise a mistyped
/// member would be missing from every replay, for as long as the record is kept.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Response {
    status: u32,
    #[serde(default)]
    headers: Vec<Header>,
    body: Option<String>,
    body_base64: Option<String>,
    #[serde(default)]
    body_omitted: bool,
}

#[derive(Deserialize)]
struct Header {
    name: String,
    value: String,
}

/// `attempt` and `verdict` come from the command's flags.
pub fn read(
    path: &Path,
    attempt: Option<u32>,
    verdict: Option<&Verdict>,
) -> anyhow::Result<Vec<ResolveRequest>> {
    let (mut requests, mut lines_by_id) = (Vec::new(), HashMap::new());
    let text = read_text(path).map_err(|error| Refused::bad_arguments(format!("{error:#}")))?;
    for (line, number) in text.lines().map(str::trim).zip(1..) {
        if line.is_empty() {
            continue;
        }
        let mistake = |why| Refused::bad_arguments(format!("{}:{number}: {why}", path.display()));
        let request = parse(line, attempt, verdict).map_err(|why| mistake(format!("{why:#}")))?;
        if let Some(earlier) = lines_by_id.insert(request.record_id.clone(), number) {
            return Err(mistake(format!("line {earlier} has the same record")).into());
        }
        requests.push(request);
    }
    Ok(requests)
}

fn parse(
    text: &str,
    attempt: Option<u32>,
    verdict: Option<&Verdict>,
) -> anyhow::Result<ResolveRequest> {
    ensure!(
        !text.starts_with(r#"{"records":"#),
        "put each record on a line of its own, with: jq -c '.records[]'"
    );
    let line = match text.starts_with('{') {
        true => serde_json::from_str(text)?,
        false => Line { id: text.to_owned(), ..Line::default() },
    };
    ensure!(
        RecordId::parse(&line.id).is_ok(),
        r#"expected a record's id, or JSON like {{"id": "…", "attempt": 1, "no_effect": true}}"#
    );
    let verdict = match (line.no_effect, line.response, verdict) {
        (true, None, None) => Verdict::NoEffect(true),
        (false, Some(response), None) => Verdict::Response(response.into_proto()?),
        (false, None, Some(verdict)) => verdict.clone(),
        (false, None, None) => {
            bail!(r#"no verdict; add "no_effect" or "response", or give --no-effect or --status"#)
        }
        _ => bail!("more than one verdict, counting the command's flags"),
    };
    let attempt =
        line.attempt.or(attempt).context(r#"no attempt; add "attempt", or give --attempt"#)?;
    Ok(ResolveRequest { record_id: line.id, attempt, verdict: Some(verdict) })
}

impl Response {
    fn into_proto(self) -> anyhow::Result<proto::Response> {
        let body = match (self.body, self.body_base64) {
            (text, None) => text.unwrap_or_default().into_bytes(),
            (None, Some(encoded)) => {
                BASE64_STANDARD.decode(encoded).map_err(|why| anyhow!("bad body_base64: {why}"))?
            }
            (Some(_), Some(_)) => bail!(r#"both "body" and "body_base64""#),
        };
        let header = |Header { name, value }| proto::Header { name, value };
        Ok(proto::Response {
            status: self.status,
            headers: self.headers.into_iter().map(header).collect(),
            body: body.into(),
            body_omitted: self.body_omitted,
        })
    }
}
