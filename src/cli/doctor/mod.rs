//! `semel doctor`.

mod etcd;
mod postgres;

use std::{iter::once, path::Path};

use anyhow::ensure;
use serde::Serialize;
use serde_json::json;

use super::{
    output::{Format, table},
    store::{Location, StoreFlags},
};
use crate::{
    store::{Embedded, Etcd, Postgres, ServerStatus, Store},
    transfer::ImportMark,
};

/// How far towards LEDGER_FULL a store gets before a warning.
const WARN_AT: f64 = 0.8;

#[derive(clap::Args)]
#[command(after_help = "Exit codes: 0 healthy or only warnings, 1 something fails.")]
pub struct Args {
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    store: StoreFlags,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let findings = match args.store.location()? {
        Location::Etcd(settings) => {
            let given_quota = settings.quota;
            let store = Etcd::new(settings)?;
            match store.inspect().await {
                Ok(inspection) => {
                    let mut findings = etcd::findings(&inspection, given_quota, args.store.full_at);
                    findings.extend(unfinished_import(&store).await);
                    findings
                }
                Err(error) => vec![Finding::ok("etcd", error.to_string()).fails(
                    "Check --etcd, the certificates or password, and that most members are running",
                )],
            }
        }
        Location::Postgres(settings) => {
            let hosts = settings.inspect().await;
            let mut findings = postgres::findings(&hosts, settings.quota, args.store.full_at);
            if hosts.iter().flat_map(|host| &host.status).any(ServerStatus::serves_this_format) {
                findings.extend(unfinished_import(&Postgres::without_upkeep(*settings)).await);
            }
            findings
        }
        Location::Embedded(folder) => embedded(&folder).await,
    };

    let rows = findings.iter().flat_map(|Finding { level, subject, found, advice }| {
        let level = format!("{level:?}").to_lowercase();
        let advice = advice.iter().map(|advice| [String::new(), String::new(), advice.clone()]);
        [[level, (*subject).into(), found.clone()]].into_iter().chain(advice)
    });
    args.format.print(json!({"findings": findings}), table(rows))?;
    ensure!(findings.iter().all(|finding| finding.level != Level::Fail), "the store needs repair");
    Ok(())
}

async fn embedded(folder: &Path) -> Vec<Finding> {
    let finding = |state: &str| Finding::ok("embedded", format!("{}: {state}", folder.display()));
    if !folder.exists() {
        let advice = "`semel serve` makes it. For another store, give --etcd or --postgres";
        return vec![finding("no such folder").warns(advice)];
    }
    let examining = async {
        let store = Embedded::open(folder)?;
        let room = match store.fullness().await? {
            room if room.exhausted => finding("the disk is full").fails("Free some space"),
            room => finding(&format!("{} in use", size(room.used))),
        };
        anyhow::Ok(once(room).chain(unfinished_import(&store).await).collect())
    };
    examining.await.unwrap_or_else(|error| {
        let advice = "While a replica has the folder, ask its /readyz and /metrics";
        vec![Finding::ok("embedded", format!("{error:#}")).fails(advice)]
    })
}

async fn unfinished_import(store: &dyn Store) -> Option<Finding> {
    match ImportMark::read(store).await {
        Ok(mark) => mark.unfinished.then(|| {
            Finding::ok("import", "running or interrupted")
                .fails("Let `semel import` finish, or run it again: no replica serves until then")
        }),
        Err(error) => Some(
            Finding::ok("import", format!("cannot tell whether one is unfinished: {error}"))
                .fails("No replica serves until it can read the store"),
        ),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    /// Will cause trouble.
    Warn,
    /// Causes trouble now.
    Fail,
}

#[derive(Debug, Serialize)]
struct Finding {
    level: Level,
    subject: &'static str,
    found: String,
    advice: Option<String>,
}

impl Finding {
    fn ok(subject: &'static str, found: impl Into<String>) -> Self {
        Self { level: Level::Ok, subject, found: found.into(), advice: None }
    }

    fn warns(self, advice: impl Into<String>) -> Self {
        Self { level: Level::Warn, advice: Some(advice.into()), ..self }
    }

    fn fails(self, advice: impl Into<String>) -> Self {
        Self { level: Level::Fail, advice: Some(advice.into()), ..self }
    }
}

fn size(bytes: u64) -> String {
    match bytes as f64 / f64::from(1 << 20) {
        mebibytes @ 1024.0.. => format!("{:.1} GiB", mebibytes / 1024.0),
        mebibytes => format!("{mebibytes:.1} MiB"),
    }
}
