//! Checks plans, periods, named costs and concurrency. This file only translates the history, and
//! [`super::metering`] has the rules.

use std::{
    collections::HashMap,
    time::{Duration, SystemTime},
};

use super::{
    fates::{Fate, Fates},
    metering::{NEVER, Periods, Price, Span, Subject, Time, Verdict, Work},
    operation::{
        Answer, Call, Finish, HOLD, History, Operation, RECENT_WINDOW, Serial, Token, tenant_of,
    },
    sums::{self, Share},
};

/// No month ends during a run.
const MONTHS: Periods = Periods { first_end: NEVER, length: NEVER, skew: 0 };
/// The time of day can be adjusted while the clients' clock runs on.
const DRIFT: Time = 50;

pub fn violations(history: &History, fates: &mut Fates) -> Vec<String> {
    let tenants = history.grouped(|operation| match operation.call {
        Call::Reserve(key, reserve) if reserve.price.is_some() => Some(tenant_of(key)),
        Call::Finish(key, ..) => Some(tenant_of(key)),
        Call::Begin(tenant, _) | Call::GetUsage(tenant) => Some(tenant),
        Call::Keep(tenant, _) | Call::Settle(tenant, ..) => Some(tenant),
        _ => None,
    });
    let (length, began) =
        (millis(RECENT_WINDOW), history.began.duration_since(SystemTime::UNIX_EPOCH));
    let windows =
        Periods { first_end: length - millis(began.unwrap()) % length, length, skew: DRIFT };

    let violation = |(tenant, operations): (_, Vec<_>)| {
        let (subject, shares) = subject(&operations, history, fates);
        let granted = subject.works.iter().filter(|work| work.grant.ended != NEVER);
        let grants = granted.filter_map(|work| {
            let verdict = subject.check_place_granted(work);
            let problem = verdict.and(subject.check_tokens_granted(MONTHS, work)).err()?;
            Some(format!("{problem}: {work:?}"))
        });
        let answers = operations.iter().filter_map(|operation| {
            let problem = check(&subject, windows, operation).err()?;
            Some(format!("{problem}: operation {}", operation.serial))
        });
        let problem = grants.chain(answers).next().or_else(|| {
            let &Answer::Usage { tokens, .. } = history.final_reading(&operations)? else {
                return None;
            };
            let is_explained = sums::explain(tokens, &shares, fates);
            (!is_explained).then(|| format!("no choice of calls adds up to {tokens} tokens"))
        })?;
        Some(fates.report(format!("tenant {tenant}: {problem}"), &operations))
    };
    tenants.into_iter().filter_map(violation).collect()
}

fn check(subject: &Subject, windows: Periods, operation: &Operation) -> Verdict {
    let call = span(operation);
    match (&operation.answer, price(operation)) {
        (&Answer::Usage { tokens, recent, places, .. }, _) => {
            subject.check_tokens_used(MONTHS, call, tokens)?;
            subject.check_tokens_used(windows, call, recent)?;
            subject.check_places_used(call, places)
        }
        (Answer::OutOfTokens, Some(price)) => subject.check_out_of_tokens(MONTHS, call, price),
        (Answer::Busy, _) => subject.check_busy(call),
        _ => Ok(()),
    }
}

/// Also returns what each work may have cost in the end.
///
/// The operations are in the order of their answers, so a grant precedes every use of its token.
fn subject(
    operations: &[&Operation],
    history: &History,
    fates: &Fates,
) -> (Subject, Vec<Vec<Share>>) {
    let lapsed_by = millis(history.lapsed_by);
    let span_in_doubt = |operation, fate| match fate {
        Fate::Applied => Some(Span { ended: millis(history.drained_by) - 1, ..span(operation) }),
        Fate::Undecidable => Some(Span { ended: NEVER, ..span(operation) }),
        Fate::NotApplied => None,
    };
    // Each work that was granted comes with the operations of its endings.
    let mut granted = HashMap::<&Token, (Work, Vec<Serial>)>::new();
    let (mut works, mut shares, mut first_sent) = (Vec::new(), Vec::new(), HashMap::new());
    for &operation in operations {
        let call = span(operation);
        let hold = (call, millis(HOLD));
        if let Some(price) = price(operation) {
            // Any earlier copy of a Reserve may be the one that took effect.
            let sent = match operation.call {
                Call::Reserve(_, it) => *first_sent.entry(it.attempt_id).or_insert(call.sent),
                _ => call.sent,
            };
            if let Some(grant) = span_in_doubt(operation, fates.of_unseen_work(operation)) {
                works.push(Work { grant, ..Work::unseen(price, call.sent, lapsed_by) });
                shares.push(Share::of_unseen_work(operation, price.estimate.unwrap_or(0), fates));
            }
            if let Answer::Acquired { token, .. } | Answer::Begun(token) = &operation.answer {
                let work =
                    Work { grant: Span { sent, ..call }, ..Work::unseen(price, sent, lapsed_by) };
                granted.entry(token).or_insert((work, Vec::new())).0.holds.push(hold);
            }
        }

        let (token, ending) = match &operation.call {
            Call::Finish(_, token, Finish::Extend) | Call::Keep(_, token) => (token, None),
            Call::Finish(_, token, Finish::Commit { cost, .. } | Finish::Release { cost, .. })
            | Call::Settle(_, token, cost) => (token, Some(*cost)),
            _ => continue,
        };
        let Some((work, enders)) = granted.get_mut(token) else { continue };
        let Some(cost) = ending else {
            work.holds.extend((operation.answer == Answer::Done).then_some(hold));
            continue;
        };
        let ended = match operation.answer {
            Answer::Done => Some(call),
            _ if operation.is_in_doubt() => span_in_doubt(operation, fates.of(operation)),
            _ => None,
        };
        if let Some(ended) = ended {
            work.endings.push((ended, cost));
            enders.push(operation.serial);
        }
    }
    for (work, enders) in granted.into_values() {
        shares.push(final_costs(&work, &enders));
        works.push(work);
    }
    (Subject { works, dropped_leases: Vec::new() }, shares)
}

/// The cost that any ending gave which may have been the first, or else the estimate.
fn final_costs(work: &Work, enders: &[Serial]) -> Vec<Share> {
    let estimate = work.price.estimate.unwrap_or(0);
    let ended_by = work.endings.iter().map(|(ending, _)| ending.ended).min().unwrap_or(NEVER);
    let endings = work.endings.iter().zip(enders);
    let firsts = endings.filter(|((ending, _), _)| ending.sent <= ended_by);
    let settled = firsts
        .map(|((_, cost), serial)| Share { amount: cost.unwrap_or(estimate), by: Some(*serial) });
    settled.chain((ended_by == NEVER).then_some(Share::of(estimate))).collect()
}

fn price(operation: &Operation) -> Option<Price> {
    match operation.call {
        Call::Reserve(_, reserve) => reserve.price,
        Call::Begin(_, price) => Some(price),
        _ => None,
    }
}

fn span(operation: &Operation) -> Span {
    Span { sent: millis(operation.start), ended: millis(operation.end) }
}

fn millis(time: Duration) -> Time {
    time.as_millis() as Time
}

mod tests {
    use super::{
        super::short::{END, Line, history},
        *,
    };

    fn begin(at: u64, ticket: &str) -> Line {
        let price = Price { plan: "", estimate: Some(10) };
        (at, Call::Begin(0, price), Answer::Begun(ticket.into()))
    }

    fn settle(at: u64, ticket: &str, cost: u64) -> Line {
        (at, Call::Settle(0, ticket.into(), Some(cost)), Answer::Done)
    }

    fn usage(at: u64, tokens: u64, recent: u64, places: u64) -> Line {
        (at, Call::GetUsage(0), Answer::Usage { tokens, recent, places, total: 0 })
    }

    /// A window of `recent` starts at time 0.
    fn passes<const N: usize>(lines: [Line; N]) -> bool {
        violations(&history(lines), &mut Fates::default()).is_empty()
    }

    #[test]
    fn the_final_count_is_the_sum_of_whole_calls() {
        let unknown = |(at, call, _): Line| (at, call, Answer::Unknown);
        let fates = |tokens| {
            let history = history([
                begin(100, "a"),
                unknown(begin(200, "b")),
                unknown(settle(300, "a", 3)),
                usage(END, tokens, 0, 0),
            ]);
            let mut fates = Fates::default();
            let passes = violations(&history, &mut fates).is_empty();
            passes.then(|| [1, 2].map(|serial| fates.of(&history.operations[serial])))
        };
        assert_eq!(fates(3), Some([Fate::NotApplied, Fate::Applied]));
        assert_eq!(fates(20), Some([Fate::Applied, Fate::NotApplied]));
        // It lies between the least and the most that the calls could have cost.
        assert_eq!(fates(6), None);
    }

    #[test]
    fn work_settles_once_and_never_credits_a_later_window() {
        let twice =
            |usage| passes([begin(100, "a"), settle(200, "a", 15), settle(300, "a", 15), usage]);
        assert!(twice(usage(400, 15, 15, 0)) && !twice(usage(400, 20, 20, 0)));

        let late = |usage| passes([begin(100, "a"), begin(2100, "b"), settle(2200, "a", 4), usage]);
        assert!(late(usage(2300, 14, 10, 1)) && !late(usage(2300, 14, 4, 1)));
    }

    #[test]
    fn a_place_lasts_as_long_as_its_hold_and_no_longer() {
        let fourth =
            |at| passes([begin(100, "a"), begin(200, "b"), begin(300, "c"), begin(at, "d")]);
        assert!(fourth(1200) && !fourth(1000));

        let crashed = |usage| passes([begin(100, "a"), usage]);
        assert!(crashed(usage(6100, 10, 0, 0)) && !crashed(usage(6100, 10, 0, 1)));
    }
}
