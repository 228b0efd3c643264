//! Histories that no planted defect can bring about, spelled out call by call. Each ends in a reading of
//! the usage, of which the model must accept only the right one.

use super::{
    dice::Dice,
    history::{Call, History, Reply, Request},
    model,
    scenario::{SECOND, Scenario},
    time::MIDNIGHT,
};
use crate::{ledger::Millis, testing::metering::Price};

type Line = (Millis, Request, Reply);

fn begin(at: Millis, ticket: usize, estimate: u64) -> Line {
    let (price, hold) = (Price { plan: "", estimate: Some(estimate) }, SECOND);
    (at, Request::Begin { price, hold }, Reply::Begun { ticket, hold })
}

fn settle(at: Millis, ticket: usize, cost: u64) -> Line {
    (at, Request::Settle { ticket, cost: Some(cost) }, Reply::Done)
}

/// Every reading of tokens and places that the model accepts at this time.
fn accepted(lines: &[Line], at: Millis) -> Vec<(u64, u64)> {
    let any = Scenario::draw(&Dice::new(0));
    let scenario = Scenario { skew: 0, mishaps: 0, outages: false, drops_leases: false, ..any };
    let is_accepted = |&(tokens, places): &(u64, u64)| {
        let reading = (at, Request::GetUsage, Reply::Usage { tokens, places });
        let calls = lines.iter().cloned().chain([reading]).map(|(sent, request, reply)| Call {
            replica: 0,
            sent,
            ended: sent + 10,
            batch: None,
            request,
            reply,
            troubled: false,
        });
        model::check(&scenario, &History { calls: calls.collect(), ..History::default() })
            .is_empty()
    };
    let readings = (0..60).flat_map(|tokens| (0..3).map(move |places| (tokens, places)));
    readings.filter(is_accepted).collect()
}

#[test]
fn the_model_lets_only_the_first_settle_count() {
    let lines = [begin(0, 0, 10), settle(100, 0, 15), settle(200, 0, 15), settle(300, 0, 2)];
    assert_eq!(accepted(&lines, 400), [(15, 0)]);
}

#[test]
fn the_model_lets_no_refund_reach_a_later_period() {
    let lines = [begin(0, 0, 10), begin(MIDNIGHT + 100, 1, 30), settle(MIDNIGHT + 200, 0, 4)];
    assert_eq!(accepted(&lines, MIDNIGHT + 300), [(30, 1)]);
}

#[test]
fn the_model_charges_an_excess_to_the_period_in_which_the_work_ends() {
    let lines = [begin(0, 0, 10), settle(MIDNIGHT + 100, 0, 17)];
    assert_eq!(accepted(&lines, MIDNIGHT + 200), [(7, 0)]);
}

#[test]
fn the_model_lets_a_crash_keep_its_estimate_until_midnight_and_its_place_until_the_lapse() {
    let lines = [begin(0, 0, 10)];
    assert_eq!(accepted(&lines, 500), [(10, 1)]);
    assert_eq!(accepted(&lines, MIDNIGHT - 100), [(10, 0), (10, 1)]);
    assert_eq!(accepted(&lines, MIDNIGHT + 100), [(0, 0)]);
}
