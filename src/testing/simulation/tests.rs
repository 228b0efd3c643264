use std::{env, thread, time::Instant};

use super::{Defect, Dice, Promise, Scenario, run, search::search};

const SEEDS_BY_DEFAULT: u64 = 120;
/// Runs in which nothing happened would break no guarantee, so all of this must happen.
const EXPECTED: &str = "
    Acquired Admitted AlreadyCommitted Begun Busy Conflict InProgress LedgerFull NoRecord
    NotReplayable OutOfTokens QuotaExceeded RateLimited Redacted Replayed ReservationLost Silence
    StoreUnavailable Unresolved Usage
    Crash Duplicated KeysRotated Late LeaseDropped Outage Refused ReplyLost RequestLost StoreFull
    StoreRestart
    Batch.Reserve:Acquired Batch.Reserve:Conflict Batch.Reserve:InProgress Batch.Reserve:Replayed
    Batch.Reserve:RateLimited Batch.Reserve:Silence Batch.Reserve:Unresolved
    Batch.SecondReserve:Conflict Batch.SecondReserve:InProgress Batch.SecondReserve:Preceded
    Batch.SecondReserve:Replayed Batch.Commit:AlreadyCommitted Batch.Commit:Done
    Batch.Commit:ReservationLost Batch.Extend:Done Batch.Release:Done
    Resolve.Happened:Done Resolve.Happened:Silence Resolve.Happened:WrongState
    Resolve.NoEffect:Done Resolve.NoEffect:NoRecord Resolve.NoEffect:Silence
    Resolve.NoEffect:WrongState Resolve.TakeOver:Acquired Resolve.TakeOver:Silence
    Resolve.TakeOver:WrongState Redact:Done Redact:NoRecord Redact:Silence Redact:WrongState
    Forget:Done Forget:NoRecord Forget:Silence Forget:WrongState";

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
    let (began, totals) = (Instant::now(), search(seeds.clone()));
    println!("{totals}: seeds {seeds:?} in {:.0?}", began.elapsed());
    let failures = totals.failures;
    assert!(failures.is_empty(), "{failures:?} failed; replay one with `make simulate SEED=n`");
    if totals.runs >= SEEDS_BY_DEFAULT {
        let kinds = EXPECTED.split_whitespace();
        let missing = Vec::from_iter(kinds.filter(|kind| !totals.seen.contains_key(*kind)));
        assert!(missing.is_empty(), "no run had any of {missing:?}");
    }
}

/// In this run a slow grant lengthens the next lease, and a place lasts as long as that lease.
#[test]
fn a_place_may_lapse_later_on_a_slow_store() {
    assert!(run(162_031, None).violations.is_empty());
}

#[test]
fn a_seed_always_gives_the_same_history() {
    let scenarios = Vec::from_iter((0..10).map(|seed| Scenario::draw(&Dice::new(seed))));
    assert!(
        scenarios.iter().any(|it| it.has_batches) && scenarios.iter().any(|it| it.is_encrypted)
    );
    assert!(scenarios.iter().any(|it| it.operators > 0));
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
    let mut seeds =
        (0..SEEDS_BY_DEFAULT).filter(|it| defect.can_show_in(&Scenario::draw(&Dice::new(*it))));
    let seed = seeds.find(|seed| {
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

#[test]
fn the_model_catches_a_batch_that_acts_as_single_calls() {
    assert_named(Defect::BatchesAreSplit, &["the second Reserve", "a Reserve in a batch waited"]);
}

#[test]
fn the_model_catches_a_verdict_that_is_not_carried_out() {
    let problems = [
        "the attempt had been resolved",
        "it was committed",
        "the record had been removed",
        "the hold ended early",
    ];
    assert_named(Defect::ResolveDoesNothing, &problems);
    assert_named(Defect::ResolveAlwaysFrees, &["it was committed"]);
}

#[test]
fn the_model_catches_a_redact_that_erases_too_little_or_too_much() {
    assert_named(Defect::RedactDoesNothing, &["a redacted response came back"]);
    assert_named(Defect::LargeResponsesStay, &["an erased body is still stored"]);
    assert_named(Defect::RedactForgets, &["it was committed", "the record vanished"]);
}

#[test]
fn the_model_catches_a_forget_that_leaves_the_key_done() {
    assert_named(Defect::ForgetRedacts, &["the record had been removed", "nobody redacted that"]);
}

#[test]
fn the_model_catches_values_that_are_not_sealed_or_cannot_be_opened() {
    assert_named(Defect::NothingIsSealed, &["a response is", "a checkpoint is", "a label is"]);
    assert_named(Defect::KeysRotateInOneStep, &["nothing explains the error"]);
}
