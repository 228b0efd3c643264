//! Plans, periods and settling. The first ending of a work replaces its estimate. A refund goes to
//! the period that was charged, and an excess goes to the period in which the work ends.

use std::ops::RangeInclusive;

use super::{PRO_TOKENS_MAX, Price, Span, Subject, TOKENS_MAX, Time, Verdict, Work, require};

/// Divides time into the periods of a limit.
#[derive(Clone, Copy)]
pub struct Periods {
    pub first_end: Time,
    pub length: Time,
    /// The most that a replica's clock is wrong by.
    pub skew: Time,
}

impl Periods {
    /// The numbers of the periods that a replica may think it is in between these times.
    fn between(self, from: Time, to: Time) -> RangeInclusive<u64> {
        let number =
            |time: Time| time.checked_sub(self.first_end).map_or(0, |t| 1 + t / self.length);
        number(from.saturating_sub(self.skew))..=number(to + self.skew)
    }
}

impl Price {
    /// The most that may be used already if this work is to be let in.
    fn most_used(self) -> u64 {
        let max = if self.plan == "pro" { PRO_TOKENS_MAX } else { TOKENS_MAX };
        max - self.estimate.unwrap_or(0).max(1)
    }
}

impl Subject {
    pub fn check_tokens_used(&self, periods: Periods, call: Span, used: u64) -> Verdict {
        let possible = self.tokens(periods, call);
        require(used >= *possible.start(), "a cost was lost, or too much was refunded")?;
        require(used <= *possible.end(), "more is counted than the work of this period cost")
    }

    pub fn check_out_of_tokens(&self, periods: Periods, call: Span, price: Price) -> Verdict {
        let most = *self.tokens(periods, call).end();
        require(most > price.most_used(), "it was refused although its plan had room")
    }

    pub fn check_tokens_granted(&self, periods: Periods, work: &Work) -> Verdict {
        let least = *self.tokens(periods, work.grant).start();
        require(least <= work.price.most_used(), "it was let in although its plan had no room")
    }

    /// What the count may have been when the call was decided.
    fn tokens(&self, periods: Periods, call: Span) -> RangeInclusive<u64> {
        let (first, last) = periods.between(call.sent, call.ended).into_inner();
        if first != last {
            return 0..=u64::MAX;
        }
        let begun = self.works.iter().filter(|work| work.grant.sent <= call.ended);
        let shares = begun.map(|work| work.share(periods, first, call));
        let (least, most) = shares.fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
        if self.dropped_a_lease(0, call.ended) { 0..=most } else { least..=most }
    }
}

impl Work {
    /// The least and the most that this work adds to the count of the call's period.
    fn share(&self, periods: Periods, period: u64, call: Span) -> (u64, u64) {
        let counted = |amount: u64, charge: Span| {
            let possible = periods.between(charge.sent, charge.ended.min(call.ended));
            let is_sure = possible == (period..=period);
            (amount * u64::from(is_sure), amount * u64::from(possible.contains(&period)))
        };
        let estimate = self.price.estimate.unwrap_or(0);
        let settled = |&(ending, cost): &(Span, Option<u64>)| {
            let cost = cost.unwrap_or(estimate);
            let kept = counted(cost.min(estimate), self.grant);
            let excess = counted(cost.saturating_sub(estimate), ending);
            (kept.0 + excess.0, kept.1 + excess.1)
        };

        let may_be_first =
            |(ending, _): &&(Span, _)| ending.sent <= call.ended && !self.has_ended_before(*ending);
        let unsettled = (!self.has_ended_before(call)).then(|| counted(estimate, self.grant));
        let outcomes = self.endings.iter().filter(may_be_first).map(settled).chain(unsettled);
        let (least, most) = outcomes.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap();
        (if self.grant.precedes(call) { least } else { 0 }, most)
    }
}
