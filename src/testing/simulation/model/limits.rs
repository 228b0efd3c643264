//! Guarantee 5, for rate limits.

use super::{Findings, Promise::ExactLimits};
use crate::{
    ledger::Millis,
    testing::simulation::{
        history::{Call, History, Reply, Request},
        scenario::{Algorithm, RATE_MAX, Scenario, WINDOW, is_limited},
    },
};

/// A call that was surely charged, at some time from `earliest` until it ended.
struct Charge<'a> {
    call: &'a Call,
    earliest: Millis,
}

pub fn check(scenario: &Scenario, history: &History, findings: &mut Findings) {
    let rate = charges(history, scenario.counts_all);
    rate.iter().for_each(|first| no_span_holds_too_many(scenario, history, first, &rate, findings));

    let work = charges(history, false);
    for call in history.calls.iter().filter(|call| call.request == Request::Admit { cost: 0 }) {
        only_work_is_charged(history, call, &work, findings);
    }
}

fn no_span_holds_too_many(
    scenario: &Scenario,
    history: &History,
    first: &Charge,
    charges: &[Charge],
    findings: &mut Findings,
) {
    let (from, mut within, mut admitted) = (first.earliest, Vec::new(), 0);
    for Charge { call, .. } in charges.iter().filter(|charge| charge.earliest >= from) {
        within.push(*call);
        admitted += cost(call);
        if admitted > most_allowed(scenario, from, call.ended) {
            let is_excused = history.dropped_a_lease(from, call.ended);
            return findings.require(is_excused, ExactLimits, "too many were admitted", &within);
        }
    }
}

/// The most that the rate limit may admit between two true times. Wrong clocks can make the span
/// look longer.
fn most_allowed(scenario: &Scenario, from: Millis, to: Millis) -> u64 {
    let span = to - from + 2 * scenario.skew;
    match scenario.algorithm {
        Algorithm::Sliding => RATE_MAX * (1 + span / WINDOW),
        Algorithm::Fixed => {
            let into_window = (from + WINDOW - scenario.skew % WINDOW) % WINDOW;
            RATE_MAX * (1 + (into_window + span) / WINDOW)
        }
        Algorithm::Bucket => RATE_MAX + RATE_MAX * span / WINDOW,
    }
}

/// No charge is lost or made twice, and refusals, replays and resends are free.
fn only_work_is_charged(history: &History, audit: &Call, work: &[Charge], to: &mut Findings) {
    let Reply::Admitted { total } = audit.reply else { return };
    let surely = work.iter().filter(|it| it.call.precedes(audit)).map(|it| cost(it.call)).sum();
    let doubtful = history.calls.iter().filter(|it| it.sent < audit.sent && it.is_in_doubt());
    let unseen = doubtful.map(|call| match call.request {
        // The Reserve may have acquired unawares, been taken over, and acquired again.
        Request::Reserve(_) if call.troubled => 2 * cost(call),
        _ if call.is_unanswered() => cost(call),
        _ => 0,
    });
    let is_right = (surely..=surely + unseen.sum::<u64>()).contains(&total);
    to.require(is_right, ExactLimits, "the total is not the sum of the work", &[audit]);
}

/// The calls that were surely charged, in the order in which they ended.
fn charges(history: &History, counts_all: bool) -> Vec<Charge<'_>> {
    let mut attempts = Vec::new();
    let charged = history.calls.iter().filter(|call| match call.reply {
        _ if cost(call) == 0 => false,
        Reply::Acquired { attempt, .. } if attempts.contains(&attempt) => false,
        Reply::Acquired { attempt, .. } => {
            attempts.push(attempt);
            true
        }
        Reply::Admitted { .. } => true,
        Reply::RateLimited | Reply::OutOfTokens | Reply::Busy => false,
        Reply::Failed(_) | Reply::Silence => false,
        _ => counts_all,
    });
    charged.map(|call| Charge { call, earliest: history.first_sent(call) }).collect()
}

fn cost(call: &Call) -> u64 {
    match call.request {
        Request::Admit { cost } => cost,
        Request::Reserve(ask) => is_limited(ask.key).into(),
        _ => 0,
    }
}
