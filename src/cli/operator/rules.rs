//! `semel usage`, `reset-usage`, `override` and `claims`.

use std::time::SystemTime;

use anyhow::Context;
use clap::ArgGroup;
use prost_types::Timestamp;
use serde_json::json;

use super::{
    arguments::{InNamespace, pair},
    paging::{Paging, Printer},
    remote::Remote,
    views,
};
use crate::{
    cli::{
        connection::Connection,
        duration,
        output::{Format, print},
    },
    proto::{self, admin_client::AdminClient, ledger_client::LedgerClient},
};

#[derive(clap::Args)]
pub struct Usage {
    #[command(flatten)]
    within: InNamespace,
    /// Whose usage. Leave it out if the rules count by attributes alone
    #[arg(long)]
    scope: Option<String>,
    /// Show only the limits of a request with this method [default with --path: POST]
    #[arg(long)]
    method: Option<String>,
    /// Show only the limits of a request with this path [default with --method: /]
    #[arg(long)]
    path: Option<String>,
    /// An attribute that rules count by or test; repeat for more
    #[arg(long, short, value_name = "NAME=VALUE", value_parser = pair)]
    attribute: Vec<(String, String)>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

impl Usage {
    pub async fn run(self) -> anyhow::Result<()> {
        let remote = Remote::new(&self.connection)?;
        let (namespace, scope) = (self.within.namespace, self.scope.unwrap_or_default());
        let attributes = self.attribute.into_iter().collect();
        let (usage, if_none) = if self.method.is_none() && self.path.is_none() {
            let request = proto::GetUsageRequest { namespace, scope, attributes };
            let get = async |to| LedgerClient::new(to).get_usage(request.clone()).await;
            let if_none = "No rule can be read with this --scope and --attribute.\n".to_owned();
            (remote.call(get).await?.usage, if_none)
        } else {
            let method = self.method.unwrap_or_else(|| "POST".into());
            let path = self.path.unwrap_or_else(|| "/".into());
            let if_none = format!("No limit applies to {method} {path}.\n");
            let free = proto::AdmitRequest { cost: Some(0), ..Default::default() };
            let request =
                proto::AdmitRequest { namespace, scope, method, path, attributes, ..free };
            let admit = async |to| LedgerClient::new(to).admit(request.clone()).await;
            (remote.call(admit).await?.usage, if_none)
        };
        let text = if usage.is_empty() { if_none } else { views::usage_text(&usage) };
        let json: Vec<_> = usage.iter().map(views::usage_json).collect();
        Ok(self.format.print(json!({"usage": json}), text)?)
    }
}

#[derive(clap::Args)]
pub struct ResetUsage {
    /// The limit
    rule: String,
    #[command(flatten)]
    within: InNamespace,
    /// A value for one name in the limit's `per`, such as scope=acme; repeat for more
    #[arg(long, short, value_name = "NAME=VALUE", value_parser = pair)]
    subject: Vec<(String, String)>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

impl ResetUsage {
    pub async fn run(self) -> anyhow::Result<()> {
        let request = proto::ResetUsageRequest {
            namespace: self.within.namespace,
            rule: self.rule,
            subject: self.subject.into_iter().collect(),
        };
        let reset = async |to| AdminClient::new(to).reset_usage(request.clone()).await;
        let cleared = Remote::new(&self.connection)?.call(reset).await?.cleared.unwrap_or_default();
        let text = format!("Cleared {} used under {}.\n", cleared.used, request.rule);
        Ok(self.format.print(json!({"cleared": views::usage_json(&cleared)}), text)?)
    }
}

#[derive(clap::Args)]
#[command(group(ArgGroup::new("change").requires("rule")))]
pub struct Override {
    /// The limit or quota. Leave it out to list every override
    #[arg(requires = "change", conflicts_with = "limit")]
    rule: Option<String>,
    #[command(flatten)]
    within: InNamespace,
    /// A value for one name in the rule's `per`, such as scope=acme; repeat for more
    #[arg(long, short, value_name = "NAME=VALUE", value_parser = pair, requires = "rule")]
    subject: Vec<(String, String)>,
    /// The subject's own maximum
    #[arg(long, group = "change")]
    max: Option<u64>,
    /// When the override ends: a time such as 2026-03-02T03:00:00Z, or a length such as 7d
    #[arg(long, value_name = "TIME", value_parser = expiry)]
    #[arg(requires = "max", conflicts_with = "remove")]
    expires: Option<Timestamp>,
    /// Go back to the policy's maximum
    #[arg(long, group = "change")]
    remove: bool,
    #[command(flatten)]
    limit: Paging,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

impl Override {
    pub async fn run(self) -> anyhow::Result<()> {
        let remote = Remote::new(&self.connection)?;
        let Some(rule) = self.rule else { return self.list(&remote).await };
        let subject = self.subject.into_iter().collect();
        let request = proto::SetOverrideRequest {
            namespace: self.within.namespace,
            r#override: Some(proto::Override {
                rule,
                subject,
                max: self.max,
                expire_time: self.expires,
            }),
        };
        let set = async |to| AdminClient::new(to).set_override(request.clone()).await;
        // A rule that has left the policy has no usage.
        let usage = remote.call(set).await?.usage;
        let json = json!({"usage": usage.as_ref().map(views::usage_json)});
        Ok(self.format.print(json, views::usage_text(usage.as_slice()))?)
    }

    async fn list(&self, remote: &Remote) -> anyhow::Result<()> {
        let page = async |page_token| {
            let namespace = self.within.namespace.clone();
            let page_size = self.limit.page_size();
            let request = proto::ListOverridesRequest { namespace, page_size, page_token };
            let list = async |to| AdminClient::new(to).list_overrides(request.clone()).await;
            let page = remote.call(list).await?;
            Ok((page.overrides, page.next_page_token))
        };
        let mut printer = Printer::new(views::OVERRIDES, self.format);
        let complete = self.limit.print(&mut printer, page).await?;
        Ok(printer.finish(json!({"complete": complete}))?)
    }
}

fn expiry(text: &str) -> anyhow::Result<Timestamp> {
    const EXPECTED: &str = "expected a time such as 2026-03-02T03:00:00Z, or a length such as 7d";
    match duration::parse(text) {
        Ok(length) => Ok((SystemTime::now() + length).into()),
        Err(_) => text.parse().ok().context(EXPECTED),
    }
}

#[derive(clap::Args)]
pub struct Claims {
    /// The quota's name
    quota: String,
    #[command(flatten)]
    within: InNamespace,
    /// A value for one name in the quota's `per`; repeat for more
    #[arg(long, short, value_name = "NAME=VALUE", value_parser = pair)]
    subject: Vec<(String, String)>,
    #[command(flatten)]
    limit: Paging,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

impl Claims {
    pub async fn run(self) -> anyhow::Result<()> {
        let filter = proto::ListClaimsRequest {
            namespace: self.within.namespace,
            quota: self.quota,
            attributes: self.subject.into_iter().collect(),
            page_size: self.limit.page_size(),
            page_token: String::new(),
        };
        let remote = Remote::new(&self.connection)?;
        let mut usage = None;
        let page = async |page_token| {
            let request = proto::ListClaimsRequest { page_token, ..filter.clone() };
            let list = async |to| AdminClient::new(to).list_claims(request.clone()).await;
            let page = remote.call(list).await?;
            if usage.is_none() && !self.format.json {
                print((views::usage_text(page.usage.as_slice()) + "\n").as_bytes())?;
            }
            usage = Some(page.usage.unwrap_or_default());
            Ok((page.claims, page.next_page_token))
        };
        let mut printer = Printer::new(views::CLAIMS, self.format);
        let complete = self.limit.print(&mut printer, page).await?;
        let usage = usage.as_ref().map(views::usage_json);
        Ok(printer.finish(json!({"usage": usage, "complete": complete}))?)
    }
}
