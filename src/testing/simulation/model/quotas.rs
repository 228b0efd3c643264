//! Guarantee 5, for quotas.

use std::{collections::BTreeMap, ops::Range};

use super::{Findings, Promise::ExactQuotas};
use crate::{
    ledger::Millis,
    testing::simulation::{
        history::{Call, History, Reply, Request, Verdict},
        scenario::{QUOTA_MAX, Scenario, expiry},
    },
};

/// A time in which a resource was surely claimed.
struct Claim<'a> {
    call: &'a Call,
    resource: u32,
    during: Range<Millis>,
}

pub fn check(scenario: &Scenario, history: &History, findings: &mut Findings) {
    let claims: Vec<_> =
        history.calls.iter().filter_map(|it| claim(scenario, history, it)).collect();
    let held_at = |time| -> BTreeMap<_, _> {
        let held = claims.iter().filter(|claim| claim.during.contains(&time));
        held.map(|claim| (claim.resource, claim.call)).collect()
    };

    for claim in &claims {
        let held: Vec<_> = held_at(claim.during.start).into_values().collect();
        findings.require(held.len() as u64 <= QUOTA_MAX, ExactQuotas, "too many are held", &held);
    }
    for audit in &history.calls {
        let Reply::Claims { resources, used } = &audit.reply else { continue };
        let is_counted = resources.len() as u64 == *used && *used <= QUOTA_MAX;
        findings.require(is_counted, ExactQuotas, "the counter is not its claims", &[audit]);
        for (resource, call) in held_at(audit.ended) {
            let is_kept = resources.contains(&resource);
            findings.require(is_kept, ExactQuotas, "the claim was lost", &[call, audit]);
        }
        for resource in resources {
            let is_due = history.calls.iter().any(|call| may_remain(history, call, *resource));
            findings.require(is_due, ExactQuotas, "a claim has no owner", &[audit]);
        }
    }
}

fn claim<'a>(scenario: &Scenario, history: &History, call: &'a Call) -> Option<Claim<'a>> {
    let resource = wanted(call).filter(|_| took(call))?;
    let first_sent = history.first_sent(call);
    let may_follow = |it: &&Call| it.is_in_doubt() || it.ended >= first_sent;
    let may_undo = |it: &&Call| match it.request {
        Request::Release { by, no_effect: true, .. }
        | Request::Commit { by, give_back: true, .. } => {
            // A Release or a Commit gives this claim back only if it is for the same record.
            call.acquired().is_some_and(|attempt| attempt.record == by.record)
        }
        Request::Resolve { on, verdict: Verdict::NoEffect, .. } => {
            call.record_shown() == Some(on.record) && (it.has_succeeded() || it.is_in_doubt())
        }
        _ => gives_back(it, resource),
    };
    let undone = history.calls.iter().filter(may_follow).filter(may_undo).map(|it| it.sent);
    let expired = expiry(resource).map(|time| time.saturating_sub(scenario.skew));
    let end = undone.chain(expired).min().unwrap_or(Millis::MAX);
    Some(Claim { call, resource, during: call.ended..end })
}

/// Whether this call may have taken the resource, with nothing sure to have given it back since.
fn may_remain(history: &History, call: &Call, resource: u32) -> bool {
    let undoes =
        |it: &Call| gives_back(it, resource) && it.reply == Reply::Done && call.precedes(it);
    wanted(call) == Some(resource)
        && (call.is_in_doubt() || (took(call) && !history.calls.iter().any(undoes)))
}

fn wanted(call: &Call) -> Option<u32> {
    match call.request {
        Request::Reserve(ask) => ask.claim,
        Request::UpdateClaims { take, .. } => take,
        _ => None,
    }
}

/// Whether the call took its claim. A later attempt takes none, because it inherits the claims.
fn took(call: &Call) -> bool {
    call.reply == Reply::Done || call.acquired().is_some_and(|attempt| attempt.number == 1)
}

fn gives_back(call: &Call, resource: u32) -> bool {
    matches!(call.request, Request::UpdateClaims { take, give_back }
        if give_back == Some(resource) && take != give_back && call.reply != Reply::QuotaExceeded)
}
