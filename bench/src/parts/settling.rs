//! What it costs to replace an estimate by the true cost. Each contender meets one monthly limit.

use anyhow::Result;

use super::{CLIENTS, on_new_etcd};
use crate::{
    Bench,
    report::{Rounds, Table},
};

const PAIR: &str = "Reserve and Commit";
const SETTLING_PAIR: &str = "Reserve and Commit, settling";
const TICKET: &str = "Admit and Settle";

pub async fn beside_fixed_costs(bench: &Bench) -> Result<Table> {
    let mut rounds = Rounds::default();
    for _ in 0..bench.rounds {
        for (name, flags) in [
            (PAIR, "--namespace unmetered"),
            (SETTLING_PAIR, "--namespace metered --settle"),
            (TICKET, "--namespace metered --settle --admits 1"),
        ] {
            let flags = format!("{flags} --clients {CLIENTS}");
            rounds.note(name, on_new_etcd(bench, 1, &flags).await?.per_second());
        }
    }
    Ok(rounds.compare("Pairs a second", &[(SETTLING_PAIR, PAIR), (TICKET, PAIR)]))
}
