use std::{
    collections::BTreeMap,
    env, iter,
    ops::Range,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
};

use super::{Defect, Promise, Run, run};

const SEEDS_BY_DEFAULT: u64 = 120;

/// `SEMEL_SEED=n` replays one seed and prints its history. `SEMEL_SEEDS=a..b` runs a range.
#[test]
fn the_guarantees_hold() {
    let number = |text: &str| text.parse().expect("a seed is a whole number");
    if let Ok(seed) = env::var("SEMEL_SEED") {
        let run = run(number(&seed), None);
        println!("{:#?}\n{}", run.scenario, run.history);
        run.violations.iter().for_each(|violation| println!("{violation}"));
        return assert!(run.violations.is_empty());
    }

    let seeds = env::var("SEMEL_SEEDS").map_or(0..SEEDS_BY_DEFAULT, |range| {
        let (start, end) = range.split_once("..").unwrap_or(("0", &range));
        number(start)..number(end)
    });
    let (seen, failures) = explore(seeds.clone());
    println!("seeds {seeds:?}: {seen:#?}");
    assert!(failures.is_empty(), "{failures:?} failed; replay one with `make simulate SEED=n`");
    // Runs in which nothing happened would break no guarantee, so check that everything did happen.
    let expected = "Acquired Admitted AlreadyCommitted Begun Busy Conflict Crash Duplicated \
        InProgress Late LeaseDropped LedgerFull NoRecord OutOfTokens Outage QuotaExceeded \
        RateLimited Refused Replayed ReplyLost RequestLost ReservationLost Silence StoreFull \
        StoreRestart StoreUnavailable Unresolved Usage";
    for kind in expected.split(' ').filter(|_| seeds.clone().count() as u64 >= SEEDS_BY_DEFAULT) {
        assert!(seen.contains_key(kind), "no run had any {kind}");
    }
}

/// Runs the seeds on every core. Returns a count of each kind of reply and fault, and the seeds
/// that fail.
fn explore(seeds: Range<u64>) -> (BTreeMap<String, u64>, Vec<u64>) {
    let (next, findings) = (AtomicU64::new(seeds.start), Mutex::new((BTreeMap::new(), Vec::new())));
    let work = || {
        for seed in
            iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|it| *it < seeds.end)
        {
            let Run { history, violations, .. } = run(seed, None);
            let replies = history.calls.iter().map(|call| kind(&call.reply));
            let faults = history.faults.iter().map(|(_, fault)| kind(fault));
            let (seen, failures) = &mut *findings.lock().unwrap();
            replies.chain(faults).for_each(|kind| *seen.entry(kind).or_default() += 1);
            if let Some(violation) = violations.first() {
                println!("seed {seed} breaks {violation}");
                failures.push(seed);
            }
        }
    };
    let threads = thread::available_parallelism().unwrap().get();
    thread::scope(|scope| (0..threads).for_each(|_| _ = scope.spawn(work)));
    findings.into_inner().unwrap()
}

/// The name of a variant, or of the error in it.
fn kind(event: &impl std::fmt::Debug) -> String {
    let text = format!("{event:?}");
    text.trim_start_matches("Failed(").chars().take_while(char::is_ascii_alphabetic).collect()
}

#[test]
fn a_seed_always_gives_the_same_history() {
    for seed in 0..10 {
        // Another thread has other hash seeds and another generator for nonces.
        let again = thread::spawn(move || run(seed, None).history);
        assert!(run(seed, None).history == again.join().unwrap(), "seed {seed} ran two ways");
    }
    assert!(run(1, None).history != run(2, None).history);
}

#[track_caller]
fn assert_caught(defect: Defect, promise: Promise) {
    let breaks = |seed| run(seed, Some(defect)).violations.iter().any(|it| it.promise == promise);
    let seed = (0..SEEDS_BY_DEFAULT).find(|seed| breaks(*seed));
    println!("{defect:?} breaks {promise:?} at seed {}", seed.expect("the model missed it"));
}

/// Runs seeds until the model has named each problem, of which these are the first words.
#[track_caller]
fn assert_named(defect: Defect, problems: &[&str]) {
    let mut missed = problems.to_vec();
    let seed = (0..SEEDS_BY_DEFAULT).find(|seed| {
        let violations = run(*seed, Some(defect)).violations;
        missed.retain(|problem| !violations.iter().any(|it| it.problem.starts_with(problem)));
        missed.is_empty()
    });
    assert!(seed.is_some(), "the model missed {missed:?}");
    println!("{defect:?} is caught by seed {seed:?}");
}

#[test]
fn the_model_catches_a_missing_fencing_compare() {
    assert_caught(Defect::NoFencingCompare, Promise::Fencing);
}

#[test]
fn the_model_catches_a_commit_acknowledged_before_it_is_written() {
    assert_caught(Defect::EarlyAcknowledgement, Promise::OneResult);
}

#[test]
fn the_model_catches_a_record_created_over_another() {
    assert_caught(Defect::NoAbsenceCompare, Promise::OneHolder);
    assert_caught(Defect::NoAbsenceCompare, Promise::NoSilentRerun);
}

#[test]
fn the_model_catches_a_missing_counter_compare() {
    assert_caught(Defect::NoCounterCompare, Promise::ExactLimits);
    assert_caught(Defect::NoCounterCompare, Promise::ExactQuotas);
}

#[test]
fn the_model_catches_leases_that_end_at_the_wrong_time() {
    assert_caught(Defect::LeasesEndEarly, Promise::OneHolder);
    assert_caught(Defect::LeasesEndEarly, Promise::OneResult);
    assert_caught(Defect::LeasesEndLate, Promise::Progress);
}

#[test]
fn the_model_catches_the_wrong_plan() {
    assert_named(Defect::OnePlanForAll("pro"), &["it was let in although its plan"]);
    assert_named(Defect::OnePlanForAll(""), &["it was refused although its plan"]);
}

#[test]
fn the_model_catches_true_costs_that_are_dropped() {
    assert_named(Defect::EstimatesStand, &["a cost was lost", "more is counted"]);
}

#[test]
fn the_model_catches_places_that_are_freed_at_the_wrong_time() {
    assert_named(Defect::LeasesEndEarly, &["too much work", "work in progress has no place"]);
    assert_named(Defect::PlacesAreKept, &["a place has leaked", "it was refused although a place"]);
}
