use proptest::{collection::vec, prelude::*};

use super::{DAY, Ledger, call, seeded};
use crate::{
    ledger::{Error, Millis, ResetUsage, Settle},
    proto::{ResetUsageRequest, SettleRequest},
};

/// Each lets 1000 tokens through in a day.
const KINDS: [&str; 4] = [
    "window = '1d'",
    "window = '1d'\nalgorithm = 'fixed'",
    "window = '1d'\nalgorithm = 'bucket'",
    "period = 'day'",
];

fn tokens(kind: &str) -> Ledger {
    Ledger::with_limit(&format!("max = 1000\ncost = 'tokens'\n{kind}"))
}

impl Ledger {
    /// Returns the ticket, which is empty if the call is refused.
    fn estimate(&mut self, tokens: u64) -> String {
        self.try_admit(call(&[], &[("tokens", tokens)])).unwrap().ticket
    }

    pub(super) fn settle(&mut self, ticket: &str, tokens: u64) -> Result<(), Error> {
        let costs = [("tokens".into(), tokens)].into();
        let settle = Settle::new(SettleRequest { ticket: ticket.into(), costs })?;
        self.decide(settle.expect("the ticket is not blank")).map(drop)
    }

    pub(super) fn reset(&mut self) {
        let subject = [("scope".into(), "acme".into())].into();
        let request = ResetUsageRequest { rule: "calls".into(), subject, ..Default::default() };
        self.decide(ResetUsage::new(&self.namespaces, &request).unwrap()).unwrap();
    }
}

#[test]
fn the_true_cost_replaces_the_estimate_once() {
    for kind in KINDS {
        let mut ledger = tokens(kind);
        let [lower, higher, unsettled] = [300, 100, 50].map(|tokens| ledger.estimate(tokens));
        for cost in [200, 200, 0, 900] {
            ledger.settle(&lower, cost).unwrap();
            assert_eq!(ledger.used(), 350, "{kind}");
        }
        for cost in [400, 400, 0] {
            ledger.settle(&higher, cost).unwrap();
            assert_eq!(ledger.used(), 650, "{kind}");
        }
        assert_ne!(unsettled, "");
    }
}

#[test]
fn settling_may_pass_the_maximum_and_then_even_a_call_without_an_estimate_is_refused() {
    for kind in KINDS {
        let mut ledger = tokens(kind);
        let ticket = ledger.try_admit(call(&[], &[])).unwrap().ticket;
        assert_eq!(ledger.used(), 0);
        ledger.settle(&ticket, 2500).unwrap();
        assert_eq!(ledger.used(), 2500, "{kind}");
        let refusal = ledger.try_admit(call(&[], &[])).unwrap().refusal.unwrap();
        ledger.now += (refusal.retry_after.unwrap().seconds as Millis - 1) * 1000;
        assert_eq!(ledger.estimate(0), "", "{kind}");
        ledger.now += 1000;
        assert_ne!(ledger.estimate(0), "", "{kind}");
    }
}

#[test]
fn a_later_window_gets_the_excess_and_never_the_refund() {
    for kind in KINDS {
        let mut ledger = tokens(kind);
        let [lower, higher] = [500, 100].map(|tokens| ledger.estimate(tokens));
        ledger.now += DAY;
        ledger.estimate(700);
        ledger.settle(&lower, 0).unwrap();
        assert_eq!(ledger.used(), 700, "{kind}");
        ledger.settle(&higher, 150).unwrap();
        assert_eq!(ledger.used(), 750, "{kind}");
    }
}

#[test]
fn a_sliding_refund_goes_to_the_slot_that_was_charged() {
    let mut ledger = tokens(KINDS[0]);
    let early = ledger.estimate(500);
    ledger.now += 1000;
    ledger.estimate(10);
    ledger.now += DAY / 2;
    ledger.estimate(400);
    ledger.settle(&early, 100).unwrap();
    assert_eq!(ledger.used(), 510);
    ledger.now += DAY / 2;
    assert_eq!(ledger.used(), 400);
}

#[test]
fn a_bucket_is_not_refunded_what_has_refilled() {
    let mut ledger = tokens(KINDS[2]);
    let ticket = ledger.estimate(500);
    ledger.now += DAY * 4 / 10;
    ledger.estimate(800);
    ledger.settle(&ticket, 0).unwrap();
    assert_eq!(ledger.used(), 800);
}

#[test]
fn a_bucket_that_stays_in_debt_is_refunded_in_full() {
    let mut ledger = tokens(KINDS[2]);
    ledger.estimate(800);
    let ticket = ledger.estimate(100);
    ledger.now += DAY * 2 / 10;
    ledger.estimate(50);
    ledger.settle(&ticket, 0).unwrap();
    assert_eq!(ledger.used(), 650);
}

#[test]
fn nothing_is_refunded_after_a_reset() {
    for kind in KINDS {
        let mut ledger = tokens(kind);
        let [lower, higher] = [500, 100].map(|tokens| ledger.estimate(tokens));
        ledger.reset();
        ledger.estimate(700);
        ledger.settle(&lower, 0).unwrap();
        ledger.settle(&higher, 101).unwrap();
        assert_eq!(ledger.used(), 701, "{kind}");
    }
}

#[test]
fn the_largest_costs_overflow_nothing_even_under_a_maximum_of_zero() {
    for kind in KINDS {
        let mut ledger = tokens(kind);
        let tickets = [1, 1].map(|tokens| ledger.estimate(tokens));
        ledger.set_override(Some(0), None).unwrap();
        tickets.iter().for_each(|ticket| ledger.settle(ticket, u64::MAX).unwrap());
        assert_eq!(ledger.used(), u64::MAX, "{kind}");
    }
}

#[test]
fn work_settles_whatever_has_become_of_the_policy() {
    let mut ledger = tokens(KINDS[3]);
    let ticket = ledger.estimate(100);
    ledger.set_policy("[namespace.other]");
    ledger.settle(&ticket, 300).unwrap();
    ledger.namespaces = tokens(KINDS[3]).namespaces;
    assert_eq!(ledger.used(), 300);
}

#[test]
fn a_ticket_with_any_changed_character_or_from_another_ledger_is_refused() {
    let mut ledger = tokens(KINDS[0]);
    let ticket = ledger.estimate(100);
    let edits = (0..ticket.len()).flat_map(|index| {
        ["A", "B", "Q", "_", ""].map(|new| [&ticket[..index], new, &ticket[index + 1..]].concat())
    });
    for other in edits.filter(|edit| *edit != ticket).chain([tokens(KINDS[0]).estimate(100)]) {
        assert!(matches!(ledger.settle(&other, 0), Err(Error::BadRequest { .. })), "{other}");
    }
    assert_eq!(ledger.used(), 100);
}

#[test]
fn a_ticket_with_nothing_to_settle_is_not_stored() {
    let mut ledger = Ledger::with_limit("max = 5\nwindow = '1h'");
    let ticket = ledger.estimate(100);
    assert_eq!(ledger.entries.len(), 1);
    assert!(Settle::new(SettleRequest { ticket, ..Default::default() }).unwrap().is_none());
}

proptest! {
    #![proptest_config(seeded())]

    /// The pauses are whole slots, within which a bucket does not tell charges apart.
    #[test]
    fn refunds_never_leave_less_used_than_if_the_estimates_had_been_right(
        kind in prop::sample::select(&KINDS[..]),
        calls in vec((1..12u64, 0..80u64, 0..80u64, 0..4usize), 1..40),
    ) {
        let (mut settled, mut exact, mut open) = (tokens(kind), tokens(kind), Vec::new());
        for (slots, cost, surplus, still_open) in calls {
            settled.now += slots * DAY / 60;
            exact.now = settled.now;
            let ticket = settled.estimate(cost + surplus);
            if !ticket.is_empty() {
                exact.estimate(cost);
                open.push((ticket, cost));
            }
            while open.len() > still_open {
                let (ticket, cost) = open.remove(surplus as usize % open.len());
                settled.settle(&ticket, cost).unwrap();
            }
            prop_assert!(settled.used() >= exact.used());
            prop_assert!(!open.is_empty() || kind == KINDS[2] || settled.used() == exact.used());
        }
    }
}
