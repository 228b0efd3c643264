//! Measures Semel beside its peers, on loopback. `docs/performance.md` gives the method.

mod chart;
mod load;
mod parts;
mod peers;
mod report;
mod semel;
mod server;

use std::{fs, path::PathBuf, time::Duration};

use clap::{Parser, ValueEnum};

use self::parts::Part;

/// The allocator that Semel's own load generator has.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Clone, Parser)]
struct Bench {
    /// What to measure [default: all]
    parts: Vec<Part>,
    /// A release build of semel
    #[arg(long)]
    semel: PathBuf,
    /// The program of the last release, whose gateway `stream` compares with
    #[arg(long)]
    release: Option<PathBuf>,
    /// Where the tables and the chart go
    #[arg(long)]
    out: PathBuf,
    /// How often each contender runs
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// How long each run is measured
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u64).range(1..))]
    seconds: u64,
    /// The most records that a part writes to PostgreSQL. Each takes a kilobyte in /var/tmp
    #[arg(long, default_value_t = 20_000_000, value_parser = clap::value_parser!(u64).range(1..))]
    records: u64,
    /// How long `postgres-soak` runs
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u64).range(1..))]
    soak_minutes: u64,
    /// The text of the replicas' policy
    #[arg(skip = include_str!("../policy.toml"))]
    policy: &'static str,
}

impl Bench {
    fn duration(&self) -> Duration {
        Duration::from_secs(self.seconds)
    }

    async fn run(&self) -> anyhow::Result<()> {
        fs::create_dir_all(&self.out)?;
        let parts = if self.parts.is_empty() { Part::value_variants() } else { &self.parts };
        for part in parts {
            let table = part.measure(self).await?.markdown();
            println!("\n{table}");
            fs::write(self.out.join(format!("{part:?}.md").to_lowercase()), table)?;
        }
        Ok(())
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let bench = Bench::parse();
    // Returning drops the servers, which stops them and deletes their data.
    tokio::select! {
        result = bench.run() => result,
        _ = tokio::signal::ctrl_c() => anyhow::bail!("interrupted"),
    }
}
