//! Checks that no tenant ever held more than its quota, and that none lost or leaked a claim.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::Duration,
};

use semel::proto::ListClaimsResponse;

use super::{
    operation::{Answer, Call, Finish, Operation, QUOTA_MAX, Tenant, tenant_of},
    recorder::History,
};

/// A resource that was surely held from when its take was answered until a call was sent that
/// could give it back.
struct Claim {
    from: Duration,
    until: Option<Duration>,
    is_surely_back: bool,
}

pub fn violations(history: &History) -> Vec<String> {
    let mut tenants = BTreeMap::<Tenant, Vec<_>>::new();
    for operation in &history.operations {
        let tenant = match operation.call {
            Call::Reserve(key, _) | Call::Finish(key, ..) => tenant_of(key),
            Call::Take(tenant, _) | Call::GiveBack(tenant, _) => tenant,
            _ => continue,
        };
        tenants.entry(tenant).or_default().push(operation);
    }
    let violation = |(tenant, operations): (Tenant, Vec<_>)| {
        let problem = check(&claims(&operations), &history.claims[&tenant]).err()?;
        Some(format!("the quota of tenant {tenant} {problem}"))
    };
    tenants.into_iter().filter_map(violation).collect()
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

fn check(claims: &HashMap<u64, Claim>, at_the_end: &ListClaimsResponse) -> Result<(), String> {
    for time in claims.values().map(|claim| claim.from) {
        let is_held = |it: &&Claim| it.from <= time && it.until.is_none_or(|until| time < until);
        let held = claims.values().filter(is_held).count();
        if held > QUOTA_MAX {
            return Err(format!("had {held} claims at {time:?}"));
        }
    }

    let listed = at_the_end.claims.iter().map(|claim| claim.resource.parse().unwrap());
    let listed: HashSet<u64> = listed.collect();
    let counted = at_the_end.usage.as_ref().unwrap().used as usize;
    if listed.len() != counted || counted > QUOTA_MAX {
        return Err(format!("lists {} claims and counts {counted}", listed.len()));
    }
    claims.iter().try_for_each(|(resource, claim)| match listed.contains(resource) {
        false if claim.until.is_none() => Err(format!("lost {resource}")),
        true if claim.is_surely_back => Err(format!("kept {resource}, which was given back")),
        _ => Ok(()),
    })
}
