//! Checks that no limit admitted too much, and that `total` refused only when it was spent.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use super::operation::{
    Answer, Call, Operation, PACE_MAX, PACE_WINDOW, PACES, Pace, TOTAL_MAX, tenant_of,
};

/// Replicas count in whole milliseconds.
const ROUNDING: Duration = Duration::from_millis(2);

pub fn violations(operations: &[Operation]) -> Vec<String> {
    let mut tenants = BTreeMap::<_, Vec<_>>::new();
    for operation in operations {
        let tenant = match operation.call {
            Call::Reserve(key, reserve) if reserve.metered => tenant_of(key),
            Call::Admit(tenant) => tenant,
            _ => continue,
        };
        tenants.entry(tenant).or_default().push(operation);
    }
    let totals = tenants.iter().filter_map(|(tenant, operations)| {
        Some(format!("the total of tenant {tenant} {}", check_total(operations).err()?))
    });
    let paces = PACES.into_iter().filter_map(|pace| {
        Some(format!("the {pace:?} limit {}", check_pace(pace, operations).err()?))
    });
    totals.chain(paces).collect()
}

/// No charge leaves this limit's window during a run.
fn check_total(operations: &[&Operation]) -> Result<(), String> {
    // A Reserve that is sent again gets the same token, and is charged once.
    let mut tokens = HashSet::new();
    let is_charge = |operation: &&&Operation| match &operation.answer {
        Answer::Acquired { token, .. } => tokens.insert(token.clone()),
        answer => *answer == Answer::Done,
    };
    let admitted = operations.iter().filter(is_charge).count();
    if admitted > TOTAL_MAX {
        return Err(format!("admitted {admitted}"));
    }

    let refusals = operations.iter().filter(|operation| operation.answer == Answer::RateLimited);
    let Some(refused_by) = refusals.map(|refusal| refusal.end).min() else { return Ok(()) };
    let most_charges = |operation: &&Operation| {
        let may_charge =
            matches!(operation.answer, Answer::Acquired { .. } | Answer::Done | Answer::Unknown);
        let may_repeat = operation.key().is_some() && operation.in_doubt().is_some();
        usize::from(may_charge) + usize::from(may_repeat)
    };
    let earlier = operations.iter().filter(|operation| operation.start <= refused_by);
    match earlier.map(most_charges).sum() {
        charges @ ..TOTAL_MAX => Err(format!("refused after at most {charges}: {operations:#?}")),
        _ => Ok(()),
    }
}

/// Counts the admitted calls that began and ended within each span.
fn check_pace(pace: Pace, operations: &[Operation]) -> Result<(), String> {
    let is_admitted = |operation: &&Operation| {
        matches!(operation.call, Call::Pace(its) if its == pace) && operation.answer == Answer::Done
    };
    let mut admitted: Vec<_> = operations.iter().filter(is_admitted).collect();
    admitted.sort_by_key(|operation| operation.start);
    for (index, first) in admitted.iter().enumerate() {
        let following = admitted[index..].iter().take(10 * PACE_MAX);
        let mut spans: Vec<_> = following.map(|operation| operation.end - first.start).collect();
        spans.sort();
        if let Some((count, span)) = (1..).zip(spans).find(|&(n, span)| n > allowed(pace, span)) {
            return Err(format!("admitted {count} in the {span:?} after {:?}", first.start));
        }
    }
    Ok(())
}

fn allowed(pace: Pace, span: Duration) -> usize {
    let windows = (span + ROUNDING).div_duration_f64(PACE_WINDOW);
    let further_windows = match pace {
        Pace::Sliding => windows.floor(),
        Pace::Fixed => windows.ceil(),
        Pace::Bucket => windows,
    };
    (PACE_MAX as f64 * (1. + further_windows)) as usize
}
