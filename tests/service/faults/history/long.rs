//! A long run, as many histories on several sites at once. Each history has a new ledger, so memory
//! and the time of a check stay bounded, and a history that fails does not stop the others.

use std::{env, panic::catch_unwind, thread, time::Instant};

use tokio::runtime;

use super::{Plan, check_a_history, nemesis::PostgresSite, operation::POLICY, tally::Tally};
use crate::{faults::site::Site, support::Store};

/// Enough for every fault of either store to come twice.
const FAULTS_PER_HISTORY: usize = 28;
/// The sites share these. More clients would send smaller rounds, which cost more for each call.
const CLIENTS: usize = 36;
const STORES: [Store; 2] = [Store::Etcd, Store::Postgres];

#[test]
#[ignore = "slow: make test-long-histories"]
fn the_guarantees_hold_through_many_histories() {
    let [operations, faults, sites] = ["OPERATIONS", "FAULTS", "SITES"].map(setting);
    let rounds = faults.div_ceil(sites * FAULTS_PER_HISTORY);
    let run_site = |site: usize| {
        let run = |round| {
            let store = STORES[(site + round) % STORES.len()];
            let plan = Plan {
                name: format!("history {} on {store:?}", 1 + round * sites + site),
                clients: CLIENTS.div_ceil(sites).min(super::CLIENTS),
                faults: faults.div_ceil(sites * rounds),
                operations: operations.div_ceil(sites * rounds),
            };
            (store, catch_unwind(|| check_on(store, &plan)).map_err(|_| plan.name))
        };
        (0..rounds).map(run).collect::<Vec<_>>()
    };
    let began = Instant::now();
    let results: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> = (0..sites).map(|site| scope.spawn(move || run_site(site))).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });

    let totals = STORES.map(|store| {
        let on_store = results.iter().filter(|(its, _)| *its == store);
        let total: Tally = on_store.flat_map(|(_, tally)| tally).sum();
        println!("Passed on {store:?}:\n{total}");
        total
    });
    let total: Tally = totals.iter().sum();
    println!("Passed in all, in {:.0?}:\n{total}", began.elapsed());
    let failed: Vec<_> = results.iter().filter_map(|(_, tally)| tally.as_ref().err()).collect();
    assert!(failed.is_empty(), "these failed, as is shown above: {failed:?}");
    total.assert_variety();
}

/// The runtime takes the site's proxies with it when it ends.
fn check_on(store: Store, plan: &Plan) -> Tally {
    let runtime = runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    runtime.unwrap().block_on(async {
        if store == Store::Etcd {
            check_a_history(Site::start(3, POLICY).await, plan).await
        } else {
            check_a_history(PostgresSite::start(POLICY).await, plan).await
        }
    })
}

fn setting(name: &str) -> usize {
    let count = env::var(format!("SEMEL_TEST_{name}")).ok().and_then(|text| text.parse().ok());
    count.filter(|count| *count > 0).unwrap_or_else(|| panic!("{name} must be a count above 0"))
}
