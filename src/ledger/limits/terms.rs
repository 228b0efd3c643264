//! A limit's terms for one caller: its algorithm, its plan's maximum, and its calendar.
//!
//! Work stores the terms that it was charged under, so settling it needs neither the call's
//! attributes nor today's policy.

use std::ops::Range;

use jiff::{Timestamp, ToSpan, civil::Date, tz::TimeZone};

use crate::{
    ledger::{
        Error, Millis,
        format::stored::{Algorithm, Calendar, Period, Terms},
        millis,
        request::check::{self, Attributes},
    },
    policy::{self, Limit},
};

/// The start of the year 9000. A later clock is taken for this, so that a next period exists.
const LATEST: Millis = 221_845_392_000_000;

impl Terms {
    pub fn of(limit: &Limit, attributes: &Attributes) -> Result<Self, Error> {
        let (algorithm, burst) = match limit.algorithm {
            policy::Algorithm::Sliding => (Algorithm::Sliding, None),
            policy::Algorithm::Fixed => (Algorithm::Fixed, None),
            policy::Algorithm::Bucket { burst } => (Algorithm::Bucket, burst),
            policy::Algorithm::Calendar => (Algorithm::Calendar, None),
            policy::Algorithm::Concurrent => (Algorithm::Concurrent, None),
        };
        let calendar = limit.calendar.as_ref().map(|it| Calendar::of(it, attributes, &limit.name));
        Ok(Self {
            algorithm: algorithm.into(),
            window_millis: millis(limit.window),
            max: limit.max_for(attributes),
            burst,
            calendar: calendar.transpose()?,
        })
    }

    pub fn is_concurrent(&self) -> bool {
        self.algorithm() == Algorithm::Concurrent
    }
}

impl Calendar {
    fn of(calendar: &policy::Calendar, attributes: &Attributes, rule: &str) -> Result<Self, Error> {
        let period = match calendar.period {
            policy::Period::Day => Period::Day,
            policy::Period::Week => Period::Week,
            policy::Period::Month => Period::Month,
            policy::Period::Year => Period::Year,
        };
        let given = calendar.billing_day.as_ref().and_then(|name| attributes.get_key_value(name));
        let billing_day = match given.filter(|(_, day)| !day.is_empty()) {
            None => 1,
            Some((name, day)) => {
                day.parse().ok().filter(|day| (1..=31).contains(day)).ok_or_else(|| {
                    let day = check::excerpt(day);
                    let problem =
                        format!("has {day:?} for {name:?}; {rule:?} needs a day, 1 to 31");
                    Error::bad("attributes", problem)
                })?
            }
        };
        Ok(Self { period: period.into(), time_zone: calendar.time_zone.clone(), billing_day })
    }

    /// The period that holds this time.
    pub fn period_at(&self, time: Millis) -> Range<Millis> {
        const IN_RANGE: &str = "the time is between 1970 and 9000";
        let time = time.min(LATEST) as i64;
        let zone = TimeZone::get(&self.time_zone).unwrap_or(TimeZone::UTC);
        let today = zone.to_datetime(Timestamp::from_millisecond(time).expect(IN_RANGE)).date();
        // Where the clocks skip midnight, a day starts when they land.
        let start = |offset| {
            let midnight = self.first_day(today, offset).into();
            zone.to_timestamp(midnight).expect(IN_RANGE).as_millisecond()
        };
        // The billing day may be still to come. Clocks that go back can also return to yesterday.
        let (from, to) = match (start(0), start(1)) {
            (this, _) if time < this => (start(-1), this),
            (_, next) if time >= next => (next, start(2)),
            both => both,
        };
        from.max(0) as Millis..to as Millis
    }

    /// The first day of the period that starts in the day, week, month or year that is `offset`
    /// after today's.
    fn first_day(&self, today: Date, offset: i32) -> Date {
        match self.period() {
            Period::Day => today + offset.days(),
            Period::Week => {
                today + (7 * offset - i32::from(today.weekday().to_monday_zero_offset())).days()
            }
            Period::Month => {
                let first = today.first_of_month() + offset.months();
                let day = self.billing_day.clamp(1, first.days_in_month() as u32);
                first + i64::from(day - 1).days()
            }
            Period::Year => today.first_of_year() + offset.years(),
        }
    }
}
