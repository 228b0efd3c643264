//! `semel stranded-claims`, which finds and clears the claims of quotas that have left the policy.

use std::slice;

use futures_util::{StreamExt, stream};
use serde_json::json;

use super::{
    arguments::{InNamespace, pair},
    paging::{MAX_PAGE_SIZE, Printer, View},
    remote::{CALLS_IN_FLIGHT, Refused, Remote},
};
use crate::{
    cli::{
        connection::Connection,
        output::{Format, count, escaped},
    },
    proto::{
        ClearStrandedClaimsRequest, ListStrandedClaimsRequest, admin_client::AdminClient,
        list_stranded_claims_response::Subject,
    },
};

const SUBJECTS: View<Subject, 3> = View {
    name: "subjects",
    titles: ["SUBJECT", "CLAIMS", "QUOTA"],
    row: |it| [it.id.clone(), it.claims.to_string(), it.quota.clone()],
    json: |it| json!({"id": it.id, "claims": it.claims, "quota": it.quota}),
};

#[derive(clap::Args)]
pub struct StrandedClaims {
    /// The name that the quota had. Leave it out for every quota
    quota: Option<String>,
    #[command(flatten)]
    within: InNamespace,
    /// Only this subject: a value for one name that was in the quota's `per`; repeat for more
    #[arg(long, short, value_name = "NAME=VALUE", value_parser = pair, requires = "quota")]
    subject: Vec<(String, String)>,
    /// Clear the claims. Without this, the command only lists them
    #[arg(long)]
    apply: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Default)]
struct Totals {
    subjects: u64,
    claims: u64,
    unidentified: u64,
    unreadable: u64,
}

impl StrandedClaims {
    pub async fn run(self) -> anyhow::Result<()> {
        let remote = Remote::new(&self.connection)?;
        let (mut printer, mut totals) = (Printer::new(SUBJECTS, self.format), Totals::default());
        let walked = self.walk(&remote, &mut printer, &mut totals).await;
        let Totals { subjects, claims, unidentified, unreadable } = totals;
        if walked.is_err() && subjects == 0 {
            return walked;
        }
        printer.finish(json!({
            "applied": self.apply,
            "complete": walked.is_ok(),
            "unidentified": unidentified,
            "unreadable": unreadable,
        }))?;

        let namespace = escaped(&self.within.namespace);
        let (held, holders) =
            (count(claims, "claim", "claims"), count(subjects, "subject", "subjects"));
        let found = format!("{held} of {holders} in the namespace {namespace}");
        if subjects == 0 {
            eprintln!(
                "Found no stranded claims in the namespace {namespace}. The claims of a quota that \
                 is still in the policy are not stranded."
            );
        } else if self.apply {
            eprintln!("Cleared {found}.");
        } else {
            eprintln!("Dry run: nothing changed. With --apply, {found} would be cleared.");
        }
        if unidentified > 0 {
            let subjects = count(unidentified, "subject", "subjects");
            eprintln!(
                "Passed over {subjects}, in any namespace, whose claims version 0.1.0 \
                 stored without their quota. To check one, give its quota and --subject."
            );
        }
        if unreadable > 0 {
            let counters = count(unreadable, "counter", "counters");
            eprintln!(
                "Passed over {counters}, in any namespace, because of damage or of an encryption \
                 key that the replica lacks."
            );
        }
        walked
    }

    /// Lists a page at a time, clears it if asked to, and stops at the first failure.
    async fn walk(
        &self,
        remote: &Remote,
        printer: &mut Printer<Subject, 3>,
        totals: &mut Totals,
    ) -> anyhow::Result<()> {
        let mut request = ListStrandedClaimsRequest {
            namespace: self.within.namespace.clone(),
            quota: self.quota.clone().unwrap_or_default(),
            subject: self.subject.iter().cloned().collect(),
            page_size: MAX_PAGE_SIZE as i32,
            page_token: String::new(),
        };
        loop {
            let list = async |to| AdminClient::new(to).list_stranded_claims(request.clone()).await;
            let page = remote.call(list).await?;
            totals.unidentified += page.unidentified;
            totals.unreadable += page.unreadable;

            let handle = async |subject: Subject| {
                if self.apply {
                    self.clear(remote, &subject).await?;
                }
                Ok::<_, Refused>(subject)
            };
            let mut handled = stream::iter(page.subjects).map(&handle).buffered(CALLS_IN_FLIGHT);
            while let Some(subject) = handled.next().await.transpose()? {
                printer.print(slice::from_ref(&subject))?;
                totals.subjects += 1;
                totals.claims += subject.claims;
            }
            if page.next_page_token.is_empty() {
                return Ok(());
            }
            request.page_token = page.next_page_token;
        }
    }

    async fn clear(&self, remote: &Remote, subject: &Subject) -> Result<(), Refused> {
        let request = ClearStrandedClaimsRequest {
            namespace: self.within.namespace.clone(),
            quota: subject.quota.clone(),
            subject_id: subject.id.clone(),
            subject: self.subject.iter().cloned().collect(),
        };
        let clear = async |to| AdminClient::new(to).clear_stranded_claims(request.clone()).await;
        while remote.call(&clear).await?.remaining > 0 {}
        Ok(())
    }
}
