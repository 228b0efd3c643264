//! `semel export` and `semel import`.

mod backups;
mod files;
pub mod live;

use std::{
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::future::OptionFuture;
use indicatif::{HumanBytes, HumanCount, ProgressBar, ProgressFinish, ProgressStyle};
use tokio::io::{AsyncSeekExt, sink};

use self::{backups::Backup, files::Output};
use super::{
    output::count,
    process::shutdown_signal,
    store::{Location, StoreFlags},
};
use crate::{
    store::{Embedded, LedgerStatus},
    transfer::{self, Totals},
};

#[derive(clap::Args)]
#[command(after_help = "\
The export shows the ledger at one instant, even while replicas serve it. To move a ledger without \
losing a key, stop its replicas first.

Example: semel export --data-dir data - | semel import --etcd http://127.0.0.1:2379 -")]
pub struct ExportArgs {
    /// The file to write, or - for standard output. With --keep, a folder
    file: PathBuf,
    /// Add a file named by the time to the folder, and then keep only the newest COUNT there
    #[arg(long, value_name = "COUNT")]
    keep: Option<NonZeroUsize>,
    #[command(flatten)]
    store: StoreFlags,
}

#[derive(clap::Args)]
#[command(
    after_help = "If an import is interrupted, run it again. No replica serves the store meanwhile."
)]
pub struct ImportArgs {
    /// A file from `semel export`, a folder to take the newest from, or - for standard input
    file: PathBuf,
    #[command(flatten)]
    store: StoreFlags,
}

pub async fn export(args: ExportArgs) -> Result<()> {
    let location = args.store.location()?;
    let Some(count) = args.keep else { return export_as(&location, &args.file).await };
    let backup = Backup::begin(&args.file)?;
    export_as(&location, &backup.path).await?;
    eprintln!("Saved as {:?}", backup.path);
    backup.remove_all_but(count)
}

async fn export_as(location: &Location, file: &Path) -> Result<()> {
    let mut output = Output::create(file).await?;
    // The signal is caught only if there is a draft to remove. Otherwise it must kill the process,
    // because a write to a stalled pipe cannot be cancelled.
    let stop = output.is_draft().then(shutdown_signal).transpose()?;
    let totals = tokio::select! {
        totals = export_to(location, &mut output) => totals,
        Some(()) = OptionFuture::from(stop) => Err(anyhow!("it was interrupted")),
    };
    let totals = totals.with_context(|| format!("cannot export {location}"))?;
    output.keep().await?;
    eprintln!("Exported {} from {location}", describe(totals));
    Ok(())
}

async fn export_to(location: &Location, output: &mut Output) -> Result<Totals> {
    if let Location::Embedded(folder) = location {
        // Opening the store would make an empty ledger, and a mistyped path would pass unnoticed.
        ensure!(Embedded::exists(folder), "there is no ledger in that folder");
        if let Some((export, size)) = live::request(folder).await? {
            return transfer::copy(export, &mut output.file, &bar("Exporting", Some(size))).await;
        }
    }
    if let Location::Postgres(settings) = location {
        // Opening this store would make the schema.
        let hosts = settings.inspect().await;
        let mut primaries = hosts.iter().flat_map(|it| &it.status).filter(|it| !it.is_standby);
        let is_absent = primaries.any(|it| matches!(it.ledger, LedgerStatus::Absent { .. }));
        ensure!(!is_absent, "there is no ledger in that schema");
    }
    let store = location.open().await?;
    if !matches!(location, Location::Embedded(_)) {
        let has_ledger = transfer::has_held_a_ledger(&*store).await?;
        ensure!(has_ledger, "there is no ledger there, or it has never stored a key");
    }
    // What the store has in use is only an estimate of the export's size.
    let size = store.fullness().await?.used;
    transfer::export(&*store, &mut output.file, &bar("Exporting", Some(size))).await
}

pub async fn import(args: ImportArgs) -> Result<()> {
    let location = args.store.location()?;
    let file = if args.file.is_dir() { backups::newest(&args.file)? } else { args.file };
    let importing = async {
        let mut input = files::open(&file).await?;
        let metadata = input.metadata().await?;
        let size = metadata.is_file().then_some(metadata.len());
        // A file is checked first, so that a bad one leaves the store untouched. A pipe can be read
        // only once, and is checked as it is imported.
        if size.is_some() {
            transfer::copy(&mut input, sink(), &bar("Checking", size)).await?;
            input.rewind().await?;
        }
        transfer::import(&*location.open().await?, input, &bar("Importing", size)).await
    };
    let totals = importing.await;
    let totals = totals.with_context(|| format!("cannot import {file:?} into {location}"))?;
    eprintln!("Imported {} from {file:?} into {location}", describe(totals));
    Ok(())
}

/// Draws on standard error if that is a terminal, and clears itself when it is dropped.
fn bar(action: &'static str, size: Option<u64>) -> impl Fn(Totals) {
    let (bar, template) = match size.filter(|size| *size > 0) {
        Some(size) => (ProgressBar::new(size), "{prefix} {wide_bar} {msg}, {eta} left"),
        None => (ProgressBar::new_spinner(), "{prefix} {spinner} {msg}, {bytes_per_sec}"),
    };
    let style = ProgressStyle::with_template(template).expect("the template is sound");
    let bar = bar.with_style(style).with_prefix(action).with_finish(ProgressFinish::AndClear);
    move |totals| {
        bar.set_message(format!("{} records", HumanCount(totals.records)));
        bar.set_position(totals.bytes);
    }
}

fn describe(Totals { records, entries, bytes }: Totals) -> String {
    let others = count(entries - records, "other entry", "other entries");
    format!("{} and {others} ({})", count(records, "record", "records"), HumanBytes(bytes))
}
