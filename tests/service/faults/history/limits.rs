//! Checks that no limit admitted too much, and that `total` refused only when it was spent.

use std::{collections::HashSet, time::Duration};

use super::{
    fates::{Fate, Fates},
    operation::{
        Answer, Call, History, Operation, PACE_MAX, PACE_WINDOW, PACES, Pace, TOTAL_MAX, tenant_of,
    },
    sums::{self, Share},
};

/// Replicas count in whole milliseconds.
const ROUNDING: Duration = Duration::from_millis(2);

pub fn violations(history: &History, fates: &mut Fates) -> Vec<String> {
    let tenants = history.grouped(|operation| match operation.call {
        Call::Reserve(key, reserve) if reserve.metered => Some(tenant_of(key)),
        Call::Admit(tenant) | Call::GetUsage(tenant) => Some(tenant),
        _ => None,
    });
    let totals = tenants.iter().filter_map(|(tenant, operations)| {
        let problem = check_total(operations, history.final_reading(operations), fates).err()?;
        Some(fates.report(format!("the total of tenant {tenant} {problem}"), operations))
    });
    let paces = PACES.into_iter().filter_map(|pace| {
        Some(format!("the {pace:?} limit {}", check_pace(pace, &history.operations).err()?))
    });
    totals.chain(paces).collect()
}

/// No charge leaves this limit's window during a run.
fn check_total(
    operations: &[&Operation],
    in_the_end: Option<&Answer>,
    fates: &mut Fates,
) -> Result<(), String> {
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
    if let Some(&Answer::Usage { total, .. }) = in_the_end {
        let unseen = operations.iter().map(|it| Share::of_unseen_work(it, 1, fates));
        let shares: Vec<_> = unseen.chain([vec![Share::of(admitted as u64)]]).collect();
        if total > TOTAL_MAX as u64 || !sums::explain(total, &shares, fates) {
            return Err(format!("counts {total} in the end, and was seen to admit {admitted}"));
        }
    }

    let refusals = operations.iter().filter(|operation| operation.answer == Answer::RateLimited);
    let Some(refused_by) = refusals.map(|refusal| refusal.end).min() else { return Ok(()) };
    let most_charges = |operation: &&Operation| {
        let is_admitted = matches!(operation.answer, Answer::Acquired { .. } | Answer::Done);
        let may_have_charged = operation.is_in_doubt() && fates.of(operation) != Fate::NotApplied;
        usize::from(is_admitted) + usize::from(may_have_charged)
    };
    let earlier = operations.iter().filter(|operation| operation.start <= refused_by);
    match earlier.map(most_charges).sum() {
        charges @ ..TOTAL_MAX => Err(format!("refused after at most {charges}")),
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
            let calls = &admitted[index..admitted.len().min(index + 10 * PACE_MAX)];
            let problem = format!("admitted {count} in the {span:?} after {:?}", first.start);
            return Err(Fates::default().report(problem, calls));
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

mod tests {
    use super::{
        super::short::{END, history},
        *,
    };

    #[test]
    fn the_final_count_decides_an_admit_and_has_room_for_nothing_else() {
        let fate = |total| {
            let history = history([
                (0, Call::Admit(0), Answer::Unknown),
                (100, Call::Admit(0), Answer::Done),
                (END, Call::GetUsage(0), Answer::Usage { tokens: 0, recent: 0, places: 0, total }),
            ]);
            let mut fates = Fates::default();
            violations(&history, &mut fates).is_empty().then(|| fates.of(&history.operations[0]))
        };
        assert_eq!(
            [0, 1, 2, 3].map(fate),
            [None, Some(Fate::NotApplied), Some(Fate::Applied), None]
        );
    }
}
