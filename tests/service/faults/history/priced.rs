//! Checks plans, periods, named costs and concurrency. This file only translates the history, and
//! [`super::metering`] has the rules.

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, SystemTime},
};

use super::{
    metering::{NEVER, Periods, Price, Span, Subject, Time, Verdict, Work},
    operation::{Answer, Call, Finish, HOLD, Operation, RECENT_WINDOW, Tenant, Token, tenant_of},
    recorder::History,
};

/// No month ends during a run.
const MONTHS: Periods = Periods { first_end: NEVER, length: NEVER, skew: 0 };
/// The time of day can be adjusted while the clients' clock runs on.
const DRIFT: Time = 50;

pub fn violations(history: &History) -> Vec<String> {
    let mut tenants = BTreeMap::<Tenant, Vec<_>>::new();
    for operation in &history.operations {
        let tenant = match operation.call {
            Call::Reserve(key, _) | Call::Finish(key, ..) => tenant_of(key),
            Call::Begin(tenant, _) | Call::GetUsage(tenant) => tenant,
            Call::Keep(tenant, _) | Call::Settle(tenant, ..) => tenant,
            _ => continue,
        };
        tenants.entry(tenant).or_default().push(operation);
    }
    let (length, began) =
        (millis(RECENT_WINDOW), history.began.duration_since(SystemTime::UNIX_EPOCH));
    let windows =
        Periods { first_end: length - millis(began.unwrap()) % length, length, skew: DRIFT };

    let violation = |(tenant, operations): (Tenant, Vec<_>)| {
        let subject = subject(&operations, millis(history.lapsed_by));
        let granted = subject.works.iter().filter(|work| work.grant.ended != NEVER);
        let grants = granted.filter_map(|work| {
            let verdict = subject.check_place_granted(work);
            let problem = verdict.and(subject.check_tokens_granted(MONTHS, work)).err()?;
            Some(format!("tenant {tenant}: {problem}: {work:?}"))
        });
        let answers = operations.iter().filter_map(|operation| {
            let problem = check(&subject, windows, operation).err()?;
            Some(format!("tenant {tenant}: {problem}: {operation:?}"))
        });
        grants.chain(answers).collect::<Vec<_>>()
    };
    tenants.into_iter().flat_map(violation).collect()
}

fn check(subject: &Subject, windows: Periods, operation: &Operation) -> Verdict {
    let call = span(operation);
    match (&operation.answer, price(operation)) {
        (&Answer::Usage { tokens, recent, places }, _) => {
            subject.check_tokens_used(MONTHS, call, tokens)?;
            subject.check_tokens_used(windows, call, recent)?;
            subject.check_places_used(call, places)
        }
        (Answer::OutOfTokens, Some(price)) => subject.check_out_of_tokens(MONTHS, call, price),
        (Answer::Busy, _) => subject.check_busy(call),
        _ => Ok(()),
    }
}

/// The operations are in the order of their answers, so a grant precedes every use of its token.
fn subject(operations: &[&Operation], lapsed_by: Time) -> Subject {
    let (mut granted, mut unseen) = (HashMap::<&Token, Work>::new(), Vec::new());
    let mut first_sent = HashMap::new();
    for &operation in operations {
        let (call, in_doubt) = (span(operation), operation.in_doubt().is_some());
        let hold = (call, millis(HOLD));
        if let Some(price) = price(operation) {
            // Any earlier copy of a Reserve may be the one that took effect.
            let sent = match operation.call {
                Call::Reserve(_, it) => *first_sent.entry(it.attempt_id).or_insert(call.sent),
                _ => call.sent,
            };
            unseen.extend(in_doubt.then(|| Work::unseen(price, call.sent, lapsed_by)));
            if let Answer::Acquired { token, .. } | Answer::Begun(token) = &operation.answer {
                let work =
                    Work { grant: Span { sent, ..call }, ..Work::unseen(price, sent, lapsed_by) };
                granted.entry(token).or_insert(work).holds.push(hold);
            }
        }

        let (token, ending) = match &operation.call {
            Call::Finish(_, token, Finish::Extend) | Call::Keep(_, token) => (token, None),
            Call::Finish(_, token, Finish::Commit { cost, .. } | Finish::Release { cost, .. })
            | Call::Settle(_, token, cost) => (token, Some(*cost)),
            _ => continue,
        };
        let Some(work) = granted.get_mut(token) else { continue };
        match (ending, &operation.answer) {
            (None, Answer::Done) => work.holds.push(hold),
            (Some(cost), Answer::Done) => work.endings.push((call, cost)),
            (Some(cost), _) if in_doubt => work.endings.push((Span { ended: NEVER, ..call }, cost)),
            _ => {}
        }
    }
    Subject { works: granted.into_values().chain(unseen).collect(), dropped_leases: Vec::new() }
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
    use super::*;

    type Line = (u64, Call, Answer);

    fn begin(at: u64, ticket: &str) -> Line {
        let price = Price { plan: "", estimate: Some(10) };
        (at, Call::Begin(0, price), Answer::Begun(ticket.into()))
    }

    fn settle(at: u64, ticket: &str, cost: u64) -> Line {
        (at, Call::Settle(0, ticket.into(), Some(cost)), Answer::Done)
    }

    fn usage(at: u64, tokens: u64, recent: u64, places: u64) -> Line {
        (at, Call::GetUsage(0), Answer::Usage { tokens, recent, places })
    }

    /// Each call takes 10 ms from the time given. A window of `recent` starts at time 0.
    fn passes<const N: usize>(lines: [Line; N]) -> bool {
        let operations = lines.map(|(millis, call, answer)| {
            let [start, end] = [millis, millis + 10].map(Duration::from_millis);
            Operation { call, answer, start, end }
        });
        let (began, lapsed_by) = (SystemTime::UNIX_EPOCH, Duration::from_secs(5));
        let history =
            History { operations: operations.into(), claims: BTreeMap::new(), began, lapsed_by };
        violations(&history).is_empty()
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
