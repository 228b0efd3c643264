//! Checks that no tenant ever held more than its quota, and that none lost or leaked a claim.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use semel::proto::ListClaimsResponse;

use super::{
    fates::{Fate, Fates},
    operation::{Answer, Call, Finish, History, Operation, QUOTA_MAX, tenant_of},
};

/// A resource that was surely held from when its take was answered until a call was sent that
/// could give it back.
struct Claim {
    from: Duration,
    until: Option<Duration>,
    is_surely_back: bool,
}

pub fn violations(history: &History, fates: &mut Fates) -> Vec<String> {
    let tenants = history.grouped(|operation| match operation.call {
        Call::Reserve(key, reserve) if reserve.metered => Some(tenant_of(key)),
        Call::Finish(key, _, Finish::Release { no_effect: true, .. }) => Some(tenant_of(key)),
        Call::Get(key) if operation.start >= history.drained_by => Some(tenant_of(key)),
        Call::Take(tenant, _) | Call::GiveBack(tenant, _) => Some(tenant),
        _ => None,
    });
    let violation = |(tenant, operations): (_, Vec<_>)| {
        let at_the_end = &history.claims[&tenant];
        let listed = at_the_end.claims.iter().map(|claim| claim.resource.parse().unwrap());
        let listed: HashSet<u64> = listed.collect();
        let verdict = check(&claims(&operations), &listed, at_the_end);
        let problem = verdict.and_then(|()| explain(&listed, &operations, fates)).err()?;
        let problem = format!("the quota of tenant {tenant} {problem}, and lists {listed:?}");
        Some(fates.report(problem, &operations))
    };
    tenants.into_iter().filter_map(violation).collect()
}

/// In the end a resource is held either through UpdateClaims, or through the Reserve that made one
/// of the final records.
fn explain(
    listed: &HashSet<u64>,
    operations: &[&Operation],
    fates: &mut Fates,
) -> Result<(), String> {
    let creator = |operation: &&Operation| match operation.answer {
        Answer::Found(record) => Some(record.creator),
        _ => None,
    };
    let creators: HashSet<_> = operations.iter().filter_map(creator).collect();
    let mut unexplained = listed.clone();
    for operation in operations {
        let is_applied = match (&operation.call, &operation.answer) {
            (Call::Reserve(_, reserve), _) if creators.contains(&operation.serial) => {
                if !unexplained.remove(&reserve.attempt_id) {
                    return Err(format!("lost {}, whose record stands", reserve.attempt_id));
                }
                continue;
            }
            (Call::Take(_, resource), Answer::Done | Answer::Unknown) => {
                unexplained.remove(resource)
            }
            (Call::GiveBack(_, resource), _) => !listed.contains(resource),
            _ => continue,
        };
        // A client gives back only what it was told that it took, and only once.
        if operation.answer == Answer::Unknown {
            let fate = if is_applied { Fate::Applied } else { Fate::NotApplied };
            fates.decide(operation.serial, fate);
        }
    }
    unexplained.iter().next().map_or(Ok(()), |resource| Err(format!("leaked {resource}")))
}

/// The operations are in the order of their answers, so a take precedes what gives it back.
fn claims(operations: &[&Operation]) -> HashMap<u64, Claim> {
    let (mut claims, mut resources) = (HashMap::new(), HashMap::new());
    for operation in operations {
        let taken = Claim { from: operation.end, until: None, is_surely_back: false };
        let given_back = match (&operation.call, &operation.answer) {
            (Call::Take(_, resource), Answer::Done) => {
                claims.insert(*resource, taken);
                continue;
            }
            (Call::Reserve(_, reserve), Answer::Acquired { token, attempt: 1, .. })
                if reserve.metered =>
            {
                resources.insert(token, reserve.attempt_id);
                claims.insert(reserve.attempt_id, taken);
                continue;
            }
            (Call::GiveBack(_, resource), _) => Some(resource),
            (Call::Finish(_, token, Finish::Release { no_effect: true, .. }), _) => {
                resources.get(token)
            }
            _ => None,
        };
        if let Some(claim) = given_back.and_then(|resource| claims.get_mut(resource)) {
            claim.until.get_or_insert(operation.start);
            claim.is_surely_back |=
                matches!((&operation.call, &operation.answer), (Call::GiveBack(..), Answer::Done));
        }
    }
    claims
}

fn check(
    claims: &HashMap<u64, Claim>,
    listed: &HashSet<u64>,
    at_the_end: &ListClaimsResponse,
) -> Result<(), String> {
    for time in claims.values().map(|claim| claim.from) {
        let is_held = |it: &&Claim| it.from <= time && it.until.is_none_or(|until| time < until);
        let held = claims.values().filter(is_held).count();
        if held > QUOTA_MAX {
            return Err(format!("had {held} claims at {time:?}"));
        }
    }

    let counted = at_the_end.usage.as_ref().unwrap().used as usize;
    if listed.len() != counted || counted > QUOTA_MAX {
        return Err(format!("counts {counted}"));
    }
    claims.iter().try_for_each(|(resource, claim)| match listed.contains(resource) {
        false if claim.until.is_none() => Err(format!("lost {resource}")),
        true if claim.is_surely_back => Err(format!("kept {resource}, which was given back")),
        _ => Ok(()),
    })
}

mod tests {
    use semel::proto::Usage;

    use super::{
        super::{
            operation::{Record, Reserve, Standing},
            short::{END, Line, history},
        },
        *,
    };
    use crate::support::claim;

    fn passes<const N: usize>(lines: [Line; N], listed: &[&str]) -> bool {
        let mut history = history(lines);
        let claims = listed.iter().map(|resource| claim("projects", resource)).collect();
        let usage = Some(Usage { used: listed.len() as u64, ..Usage::default() });
        history.claims.insert(0, ListClaimsResponse { claims, usage, ..Default::default() });
        violations(&history, &mut Fates::default()).is_empty()
    }

    #[test]
    fn a_reserve_in_doubt_leaves_both_its_record_and_its_claim_or_neither() {
        let reserve = Reserve { attempt_id: 7, metered: true, ..Reserve::default() };
        let lines =
            |found| [(0, Call::Reserve(0, reserve), Answer::Unknown), (END, Call::Get(0), found)];
        let made = || Answer::Found(Record { creator: 0, attempt: 1, standing: Standing::Lapsed });
        assert!(passes(lines(made()), &["7"]) && passes(lines(Answer::NoRecord), &[]));
        assert!(!passes(lines(made()), &[]) && !passes(lines(Answer::NoRecord), &["7"]));
    }

    #[test]
    fn a_take_that_was_refused_leaves_no_claim() {
        let take = |answer| passes([(0, Call::Take(0, 7), answer)], &["7"]);
        assert!(take(Answer::Unknown) && !take(Answer::QuotaExceeded));
    }
}
