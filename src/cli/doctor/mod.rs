//! `semel doctor`.

mod etcd;
mod postgres;

use std::path::Path;

use anyhow::ensure;
use serde::Serialize;
use serde_json::json;

use super::{
    output::{Format, table},
    store::{Location, StoreFlags},
};
use crate::store::{Embedded, Etcd, Store};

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
            match Etcd::new(settings)?.inspect().await {
                Ok(inspection) => etcd::findings(&inspection, given_quota, args.store.full_at),
                Err(error) => vec![Finding::ok("etcd", error.to_string()).fails(
                    "Check --etcd, the certificates or password, and that most members are running",
                )],
            }
        }
        Location::Postgres(settings) => {
            postgres::findings(&settings.inspect().await, settings.quota, args.store.full_at)
        }
        Location::Embedded(folder) => vec![embedded(&folder).await],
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

async fn embedded(folder: &Path) -> Finding {
    let finding = |state: &str| Finding::ok("embedded", format!("{}: {state}", folder.display()));
    if !folder.exists() {
        return finding("no such folder")
            .warns("`semel serve` makes it. For another store, give --etcd or --postgres");
    }
    match async { anyhow::Ok(Embedded::open(folder)?.fullness().await?) }.await {
        Ok(room) if room.exhausted => finding("the disk is full").fails("Free some space"),
        Ok(room) => finding(&format!("{} in use", size(room.used))),
        Err(error) => Finding::ok("embedded", format!("{error:#}"))
            .fails("While a replica has the folder, ask its /readyz and /metrics"),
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
