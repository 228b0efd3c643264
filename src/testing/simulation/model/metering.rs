//! Guarantee 5, for plans, periods, named costs and concurrency. This file only translates the
//! history, and `testing/metering` has the rules.

use super::{Findings, Promise::ExactLimits};
use crate::testing::{
    metering::{NEVER, Periods, Price, Span, Subject, Time, Verdict, Work},
    simulation::{
        history::{Attempt, Call, Fault, History, Name, Reply, Request},
        scenario::{DAY, SECOND, Scenario},
        time::MIDNIGHT,
    },
};

/// On a healthy store, a hold may end this much later than was asked.
const OVERRUN: Time = 3 * SECOND;
/// After a slow grant, a replica asks for leases that are up to 4 s longer.
const SLOW_STORE_OVERRUN: Time = OVERRUN + 4 * SECOND;

pub fn check(scenario: &Scenario, history: &History, findings: &mut Findings) {
    let periods = Periods { first_end: MIDNIGHT, length: 31 * DAY, skew: scenario.skew };
    let overrun = if scenario.is_healthy() { OVERRUN } else { SLOW_STORE_OVERRUN };
    let granted = granted_works(history, overrun);
    let works = granted.iter().map(|(_, work)| work.clone()).chain(unseen_works(history));
    let works = works.chain(history.calls.iter().filter_map(|call| operators_work(history, call)));
    let drops = history.faults.iter().filter(|(_, fault)| *fault == Fault::LeaseDropped);
    let subject =
        Subject { works: works.collect(), dropped_leases: drops.map(|(at, _)| *at).collect() };

    let mut judge = |call: &Call, verdict: Verdict| {
        if let Err(problem) = verdict {
            findings.require(false, ExactLimits, problem, &[call]);
        }
    };
    for (call, work) in &granted {
        judge(call, subject.check_tokens_granted(periods, work));
        judge(call, subject.check_place_granted(work));
    }
    for call in &history.calls {
        match (&call.reply, call.price()) {
            (&Reply::Usage { tokens, places }, _) => {
                judge(call, subject.check_tokens_used(periods, span(call), tokens));
                judge(call, subject.check_places_used(span(call), places));
            }
            (Reply::OutOfTokens, Some(price)) => {
                judge(call, subject.check_out_of_tokens(periods, span(call), price));
            }
            (Reply::Busy, _) => judge(call, subject.check_busy(span(call))),
            _ => {}
        }
    }
}

/// Each work, with the first call that was told of it.
fn granted_works(history: &History, overrun: Time) -> Vec<(&Call, Work)> {
    let is_first = |&(index, call): &(usize, &Call)| {
        !history.calls[..index].iter().any(|earlier| granted(earlier) == granted(call))
    };
    let grants = history.calls.iter().enumerate().filter(|(_, call)| granted(call).is_some());
    let priced = grants.filter(is_first).filter_map(|(_, call)| Some((call, call.price()?)));
    priced.map(|(call, price)| (call, work(history, call, price, overrun))).collect()
}

fn work(history: &History, grant: &Call, price: Price, overrun: Time) -> Work {
    let name = granted(grant);
    let granting = Span { sent: history.first_sent(grant), ended: grant.ended };
    let (holds, endings) = (Vec::new(), Vec::new());
    let mut work = Work { price, grant: granting, holds, endings, lapsed_by: 0 };
    for call in history.calls.iter().filter(|call| granted(call).or(named(call)) == name) {
        let is_done = call.reply == Reply::Done;
        match (call.request, &call.reply) {
            (_, &(Reply::Acquired { hold, .. } | Reply::Begun { hold, .. }))
            | (Request::Extend { hold, .. } | Request::Keep { hold, .. }, Reply::Done) => {
                work.holds.push((span(call), hold));
                work.lapsed_by = work.lapsed_by.max(lapse(history, call, hold + overrun));
            }
            (Request::Extend { .. } | Request::Keep { .. }, _) if call.is_in_doubt() => {
                work.lapsed_by = NEVER;
            }
            (
                Request::Commit { cost, .. }
                | Request::Release { cost, .. }
                | Request::Settle { cost, .. },
                _,
            ) if is_done || call.is_in_doubt() => {
                let ended = if is_done { call.ended } else { NEVER };
                work.endings.push((Span { ended, ..span(call) }, cost));
            }
            _ => {}
        }
    }
    work
}

/// An operator who takes over starts from an estimate of 0, and takes no place. The true cost counts if
/// the limit applied to the last attempt that a Reserve began.
fn operators_work(history: &History, takeover: &Call) -> Option<Work> {
    let ours = takeover.target().and(takeover.acquired())?;
    let grant_of = |number| {
        let is_it = |it: Attempt| (it.record, it.number) == (ours.record, number);
        history.calls.iter().find(|call| call.acquired().is_some_and(is_it))
    };
    let mut earlier = (1..ours.number).rev().map(grant_of);
    let reserve = earlier.find(|grant| grant.is_none_or(|it| it.ask().is_some())).flatten();

    let mut work = work(history, takeover, Price { plan: "", estimate: None }, 0);
    match reserve {
        Some(reserve) if reserve.price().is_none() => return None,
        Some(_) => {}
        // Nobody heard of that attempt, so the cost may or may not count.
        None => work.endings.iter_mut().for_each(|(ending, _)| ending.ended = NEVER),
    }
    Some(Work { holds: Vec::new(), lapsed_by: 0, ..work })
}

/// A restart of the store gives every lease its full time again.
fn lapse(history: &History, promise: &Call, longest: Time) -> Time {
    let restarts = history.faults.iter().filter(|(_, fault)| *fault == Fault::StoreRestart);
    restarts.fold(promise.ended + longest, |lapse, (at, _)| {
        if *at <= lapse { lapse.max(at + longest) } else { lapse }
    })
}

fn unseen_works(history: &History) -> impl Iterator<Item = Work> {
    history.calls.iter().flat_map(|call| {
        // A troubled Reserve may have acquired unawares, been taken over, and acquired again.
        let is_repeated = call.troubled && call.ask().is_some();
        let count = if is_repeated { 2 } else { call.is_unanswered().into() };
        call.price()
            .map_or_else(Vec::new, |price| vec![Work::unseen(price, call.sent, NEVER); count])
    })
}

/// The token or ticket that the call was given.
fn granted(call: &Call) -> Option<Name> {
    match call.reply {
        Reply::Begun { ticket, .. } => Some(ticket),
        _ => call.acquired().map(|attempt| attempt.token),
    }
}

/// The token or ticket that the call carries.
fn named(call: &Call) -> Option<Name> {
    match call.request {
        Request::Keep { ticket, .. } | Request::Settle { ticket, .. } => Some(ticket),
        _ => call.by().map(|attempt| attempt.token),
    }
}

fn span(call: &Call) -> Span {
    Span { sent: call.sent, ended: call.ended }
}
