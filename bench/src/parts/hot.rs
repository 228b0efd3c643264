//! One counter, which three replicas compete for.

use anyhow::Result;

use super::{CLIENTS, on_new_etcd};
use crate::{
    Bench,
    peers::etcd::Etcd,
    report::{Rounds, Table},
};

/// With more, compare-and-swap only gets slower.
const SWAPPING_CLIENTS: usize = 64;

const ADMIT: &str = "Admit";
const SWAP: &str = "A compare-and-swap per request";
const NEW: &str = "New keys";
const REPLAYS: &str = "New keys, 10% replays";
const SHARE: &str = "The slowest replica's part of an equal share, with replays";

pub async fn one_subject(bench: &Bench) -> Result<Table> {
    let mut rounds = Rounds::default();
    let hot = format!("--namespace hot --scopes 1 --clients {CLIENTS}");
    for _ in 0..bench.rounds {
        let swaps = Etcd::start(1).await?.count_up(SWAPPING_CLIENTS, bench.duration()).await?;
        rounds.note(SWAP, swaps.per_second);
        rounds.note(ADMIT, on_new_etcd(bench, 3, &format!("{hot} --admits 1")).await?.per_second());
        rounds.note(NEW, on_new_etcd(bench, 3, &hot).await?.per_second());
        let replays = on_new_etcd(bench, 3, &format!("{hot} --replays 0.1")).await?;
        rounds.note(REPLAYS, replays.per_second());
        rounds.note(SHARE, replays.least_share());
    }
    let table = rounds.compare("A second", &[(ADMIT, SWAP), (REPLAYS, NEW)]);
    Ok(table.with_note(SHARE, rounds.median(SHARE)))
}
