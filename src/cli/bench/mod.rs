//! `semel bench`: load on a running ledger, for sizing a cluster.

mod caller;
mod pace;
mod report;
mod sample;

use std::{
    io::{IsTerminal, stderr},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, ensure};
use clap::value_parser;
use tokio::task::JoinSet;

use self::{
    caller::Caller,
    pace::Pace,
    report::{Kind, Report},
    sample::Samples,
};
use super::{connection::Connection, duration, output::Format};
use crate::client::internal::Link;

#[derive(clap::Args)]
#[command(after_help = "\
An operation is a Reserve and Commit of a new key, a replay, or an Admit. Every answer is checked. \
A wrong answer or a failed operation exits with 1, except for OVERLOADED under --rate. The records stay for the namespace's retention, so give the load a \
namespace of its own.")]
pub struct Args {
    /// The namespace to load
    #[arg(long, env = "SEMEL_NAMESPACE", default_value = "default")]
    namespace: String,

    /// How long to run
    #[arg(long, default_value = "10s", value_parser = duration::parse)]
    duration: Duration,

    /// Stop sooner, after this many operations
    #[arg(long, value_name = "COUNT")]
    operations: Option<u64>,

    /// Callers at work at once, spread over the replicas
    #[arg(long, default_value_t = 64, value_parser = value_parser!(u32).range(1..=65_536))]
    clients: u32,

    /// Start this many operations a second, and count latency from when each was due
    /// [default: each client starts one when its last ends]
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    rate: Option<u32>,

    /// Send this many operations in each Batch call
    #[arg(long, value_name = "ITEMS", value_parser = value_parser!(u32).range(1..=1000))]
    batch: Option<u32>,

    /// Send the calls on one stream to each replica, as the Rust client does
    #[arg(long, conflicts_with = "batch")]
    stream: bool,

    /// The share of operations that replay a committed key, from 0 to 1
    #[arg(long, value_name = "SHARE", default_value_t = 0.0)]
    replays: f64,

    /// The share that call Admit, from 0 to 1
    #[arg(long, value_name = "SHARE", default_value_t = 0.0)]
    admits: f64,

    /// How many scopes to spread over. With 1, limits by scope have one hot subject
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u64).range(1..))]
    scopes: u64,

    /// The path to POST to, which chooses the limits that apply
    #[arg(long, default_value = "/bench")]
    path: String,

    /// An attribute for the limits. Repeat it for more
    #[arg(long = "attribute", value_name = "NAME=VALUE", value_parser = name_and_value)]
    attributes: Vec<(String, String)>,

    /// Estimate a cost named "tokens" for each operation, and settle it afterwards
    #[arg(long)]
    settle: bool,

    /// The size of each response's JSON body
    #[arg(long, value_name = "BYTES", default_value_t = 500, value_parser = value_parser!(u32).range(64..=1_000_000))]
    response_bytes: u32,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    connection: Connection,
}

fn name_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let shares = [args.replays, args.admits, args.replays + args.admits];
    ensure!(
        shares.iter().all(|share| (0.0..=1.0).contains(share)),
        "--replays and --admits must each be from 0 to 1, and add up to at most 1"
    );
    ensure!(args.batch.is_none() || args.admits == 0.0, "a Batch cannot carry --admits");

    let links = links(&args.connection)?;
    let samples = Arc::new(Samples::new(args));
    let args = &samples.args;
    let mut callers = Vec::new();
    for client in 0..args.clients as usize {
        let replica = client % links.len();
        callers.push(Caller::new(samples.clone(), links[replica].clone(), replica));
    }
    for (caller, url) in callers.iter().zip(&args.connection.ledger) {
        caller.connect().await.with_context(|| format!("cannot load {url}"))?;
    }

    let report = Arc::new(Report::new(links.len()));
    let pace = Pace::start(args);
    let mut clients = JoinSet::new();
    for caller in callers {
        clients.spawn(caller.work(pace.clone(), report.clone()));
    }
    let progress = tokio::spawn(show_progress(report.clone()));
    let finished = async {
        while let Some(ended) = clients.join_next().await {
            ended??;
        }
        anyhow::Ok(())
    };
    let finished = finished.await;
    progress.abort();
    if stderr().is_terminal() {
        eprint!("\r\x1b[K");
    }
    finished?;

    let summary = report.summary(pace.elapsed(), pace.missed());
    args.format.print(summary.json(), summary.table())?;
    // Users ask for an overload by giving a `--rate` that the ledger cannot serve, so OVERLOADED is
    // then no failure.
    let excused = if args.rate.is_some() { summary.overloaded() } else { 0 };
    let failed = summary.failed() - excused;
    ensure!(failed == 0, "{failed} operations failed");
    ensure!(Kind::ALL.iter().any(|kind| summary.count(*kind) > 0), "no operation succeeded");
    Ok(())
}

fn links(connection: &Connection) -> anyhow::Result<Vec<Arc<Link>>> {
    let link = |channel| match connection.token() {
        Some(token) => Ok(Arc::new(Link::new(channel).with_token(token)?)),
        None => Ok(Arc::new(Link::new(channel))),
    };
    connection.channels()?.into_iter().map(link).collect()
}

async fn show_progress(report: Arc<Report>) {
    let mut before = 0;
    for second in (1..).take_while(|_| stderr().is_terminal()) {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let (done, failed) = report.progress();
        eprint!("\r\x1b[K{second} s: {done} done, {} a second, {failed} failed", done - before);
        before = done;
    }
}
