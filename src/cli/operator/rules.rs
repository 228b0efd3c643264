//! `semel usage`, `override` and `claims`.

use clap::ArgGroup;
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
        output::{Format, print},
    },
    proto::{self, admin_client::AdminClient, ledger_client::LedgerClient},
};

#[derive(clap::Args)]
pub struct Usage {
    #[command(flatten)]
    within: InNamespace,
    /// Whose usage
    #[arg(long)]
    scope: String,
    /// With --path, the request whose limits are shown
    #[arg(long, default_value = "POST")]
    method: String,
    /// That request's path
    #[arg(long, default_value = "/")]
    path: String,
    /// An attribute that limits count by or test; repeat for more
    #[arg(long, short, value_name = "NAME=VALUE", value_parser = pair)]
    attribute: Vec<(String, String)>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

impl Usage {
    pub async fn run(self) -> anyhow::Result<()> {
        let request = proto::AdmitRequest {
            namespace: self.within.namespace,
            scope: self.scope,
            method: self.method,
            path: self.path,
            attributes: self.attribute.into_iter().collect(),
            cost: Some(0),
            ..Default::default()
        };
        let remote = Remote::new(&self.connection)?;
        let admit = async |to| LedgerClient::new(to).admit(request.clone()).await;
        let usage = remote.call(admit).await?.usage;
        let text = if usage.is_empty() {
            format!("No limit applies to {} {}.\n", request.method, request.path)
        } else {
            views::usage_text(&usage)
        };
        let json: Vec<_> = usage.iter().map(views::usage_json).collect();
        Ok(self.format.print(json!({"usage": json}), text)?)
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
                ..Default::default()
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
