use proptest::{collection::vec, prelude::*};

use super::{DAY, Ledger, START, call, seeded};
use crate::{
    ledger::Millis,
    proto::{AdmitRequest, AdmitResponse},
};

const ALGORITHMS: [&str; 3] = ["sliding", "fixed", "bucket"];

fn limit(algorithm: &str, max: u64, window: &str) -> String {
    format!(
        "[namespace.default.limit.calls]\nalgorithm='{algorithm}'\nmax={max}\nwindow='{window}'"
    )
}

impl Ledger {
    fn admit(&mut self, cost: u64) -> AdmitResponse {
        self.try_admit(AdmitRequest { cost: Some(cost), ..call(&[], &[]) }).unwrap()
    }

    /// How many of these calls pass.
    fn admitted(&mut self, calls: usize) -> usize {
        (0..calls).filter(|_| self.admit(1).admitted).count()
    }

    fn remaining(&mut self) -> u64 {
        self.admit(0).usage[0].remaining
    }
}

#[test]
fn five_calls_at_59_s_are_still_counted_at_61_s_unless_the_window_is_fixed() {
    for (algorithm, passing) in [("sliding", 0), ("bucket", 0), ("fixed", 5)] {
        let mut ledger = Ledger::new(&limit(algorithm, 5, "1m"));
        ledger.now = START + 59_000;
        assert_eq!(ledger.admitted(6), 5);
        ledger.now = START + 61_000;
        assert_eq!(ledger.admitted(6), passing, "{algorithm}");
    }
}

#[test]
fn steady_calls_do_not_stop_a_buckets_refill() {
    let mut ledger = Ledger::new(&limit("bucket", 10, "30s"));
    for _ in 0..10 {
        assert_eq!(ledger.admitted(1), 1);
        ledger.now += 1000;
    }
    assert_eq!(ledger.remaining(), 3);
}

#[test]
fn a_limit_of_zero_refuses_all_and_promises_no_time() {
    for algorithm in ALGORITHMS {
        let refusal = Ledger::new(&limit(algorithm, 0, "1s")).admit(1).refusal.unwrap();
        assert_eq!((refusal.rule.as_str(), refusal.retry_after), ("calls", None));
    }
}

#[test]
fn a_million_a_second_idle_for_a_year_has_one_full_allowance() {
    for algorithm in ALGORITHMS {
        let mut ledger = Ledger::new(&limit(algorithm, 1_000_000, "1s"));
        assert!(ledger.admit(1_000_000).admitted);
        ledger.now += 365 * DAY;
        assert_eq!(ledger.remaining(), 1_000_000, "{algorithm}");
        assert!(!ledger.admit(u64::MAX).admitted);
    }
}

#[test]
fn changing_max_keeps_what_is_used() {
    for algorithm in ALGORITHMS {
        let mut ledger = Ledger::new(&limit(algorithm, 3, "1m"));
        assert_eq!(ledger.admitted(4), 3);
        for (max, left) in [(10, 7), (2, 0)] {
            ledger.set_policy(&limit(algorithm, max, "1m"));
            assert_eq!(ledger.remaining(), left, "{algorithm}");
        }
    }
}

#[test]
fn a_clock_that_goes_back_frees_nothing() {
    for algorithm in ALGORITHMS {
        let mut ledger = Ledger::new(&limit(algorithm, 3, "1m"));
        assert_eq!(ledger.admitted(2), 2);
        ledger.now -= DAY;
        assert_eq!(ledger.admitted(3), 1, "{algorithm}");
        ledger.now += DAY;
        assert_eq!(ledger.admitted(3), 0, "{algorithm}");
    }
}

#[test]
fn charges_dated_a_day_ahead_go_with_their_lease_and_an_override_stays() {
    for algorithm in ALGORITHMS {
        let mut ledger = Ledger::new(&limit(algorithm, 3, "1m"));
        ledger.set_override(Some(5), None).unwrap();

        ledger.now += DAY;
        assert_eq!(ledger.admitted(2), 2);
        ledger.now -= DAY;
        assert_eq!(ledger.admitted(6), 3, "{algorithm}");
        ledger.entries.retain(|_, entry| entry.lease.is_none());
        assert_eq!(ledger.admitted(6), 5, "{algorithm}");
    }
}

#[test]
fn an_override_ends_at_its_expiry_and_keeps_what_was_used() {
    let mut ledger = Ledger::new(&limit("sliding", 3, "1h"));
    ledger.set_override(Some(5), Some(START + 1000)).unwrap();
    ledger.now += 999;
    assert_eq!((ledger.admitted(2), ledger.remaining()), (2, 3));
    ledger.now += 1;
    assert_eq!(ledger.admitted(3), 1);
    assert!(ledger.entries.values().all(|entry| entry.lease.is_some()), "something stays for ever");
}

#[test]
fn an_override_with_an_expiry_leaves_nothing_even_if_its_subject_never_returns() {
    let mut ledger = Ledger::new(&limit("sliding", 3, "1h"));
    let unleased =
        |ledger: &Ledger| ledger.entries.values().filter(|it| it.lease.is_none()).count();
    for calls in [0, 2] {
        ledger.set_override(Some(5), Some(START + 7 * DAY)).unwrap();
        assert_eq!(ledger.admitted(calls), calls);
        assert_eq!(unleased(&ledger), 0);
        ledger.set_override(Some(5), None).unwrap();
        assert_eq!(unleased(&ledger), 2);
    }
}

#[test]
fn a_sliding_counter_does_not_grow_with_its_charges() {
    let mut ledger = Ledger::new(&limit("sliding", 1_000_000, "1m"));
    for _ in 0..1000 {
        ledger.now += 150;
        assert!(ledger.admit(100).admitted);
    }
    let bytes: usize = ledger.entries.values().map(|entry| entry.value.len()).sum();
    assert!(bytes < 700, "{bytes} bytes");
}

/// The pause before each call, and its cost.
fn calls() -> impl Strategy<Value = Vec<(Millis, u64)>> {
    vec((prop_oneof![0..3u64, 0..200u64, 0..4000u64], 1..4u64), 1..150)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_span_of_a_sliding_window_holds_more_than_max_and_none_is_refused_needlessly(
        max in 0..20u64,
        seconds in 1..8u64,
        calls in calls(),
    ) {
        let mut ledger = Ledger::new(&limit("sliding", max, &format!("{seconds}s")));
        let (window, mut charges) = (seconds * 1000, Vec::<(Millis, u64)>::new());
        for (pause, cost) in calls {
            ledger.now += pause;
            let admitted = ledger.admit(cost).admitted;
            let within = |span: Millis| -> u64 {
                let recent = charges.iter().filter(|(time, _)| time + span > ledger.now);
                recent.map(|(_, cost)| cost).sum()
            };
            if admitted {
                prop_assert!(within(window) + cost <= max);
                charges.push((ledger.now, cost));
            } else {
                prop_assert!(within(window + window.div_ceil(60)) + cost > max);
            }
        }
    }

    #[test]
    fn a_refused_call_passes_after_retry_after_and_not_a_second_sooner(
        algorithm in prop::sample::select(&ALGORITHMS[..]),
        max in 3..20u64,
        calls in calls(),
    ) {
        let mut ledger = Ledger::new(&limit(algorithm, max, "7s"));
        for (pause, cost) in calls {
            ledger.now += pause;
            let Some(refusal) = ledger.admit(cost).refusal else { continue };
            ledger.now += (refusal.retry_after.unwrap().seconds as Millis - 1) * 1000;
            prop_assert!(!ledger.admit(cost).admitted);
            ledger.now += 1000;
            prop_assert!(ledger.admit(cost).admitted);
        }
    }
}
