use std::time::Duration;

use jiff::Timestamp;
use proptest::prelude::*;

use super::{DAY, Ledger, call, seeded};
use crate::ledger::{Error, Millis, proto_duration};

const HOUR: Millis = 3600 * 1000;

fn calendar(period: &str, zone: &str) -> Ledger {
    let day = if period == "month" { "billing_day = 'day'" } else { "" };
    Ledger::with_limit(&format!("max = 1\nperiod = '{period}'\ntime_zone = '{zone}'\n{day}"))
}

fn at(time: &str) -> Millis {
    time.parse::<Timestamp>().unwrap().as_millisecond() as Millis
}

impl Ledger {
    fn admits_on_day(&mut self, day: &str) -> bool {
        self.try_admit(call(&[("day", day)], &[])).unwrap().admitted
    }

    /// Checks that one allowance covers exactly this span, and that its usage says so.
    #[track_caller]
    fn assert_period(&mut self, day: &str, start: Millis, end: Millis) {
        self.now = start - 1;
        assert!(self.admits_on_day(day));
        self.now = start;
        let first = self.try_admit(call(&[("day", day)], &[])).unwrap();
        let length = proto_duration(Duration::from_millis(end - start));
        assert!(first.admitted, "the period starts late");
        assert_eq!([first.usage[0].window, first.usage[0].reset_after], [Some(length); 2]);
        self.now = end - 1;
        assert!(!self.admits_on_day(day), "the period ends early");
        self.now = end;
        assert!(self.admits_on_day(day), "the period ends late");
    }
}

#[test]
fn periods_follow_the_calendar_of_their_zone() {
    for (period, zone, start, end) in [
        ("day", "UTC", "2027-03-14T00:00Z", "2027-03-15T00:00Z"),
        ("day", "Asia/Kathmandu", "2027-03-14T00:00+05:45", "2027-03-15T00:00+05:45"),
        // Daylight saving makes days of 23, 25 and 24.5 hours.
        ("day", "America/New_York", "2027-03-14T00:00-05", "2027-03-15T00:00-04"),
        ("day", "America/New_York", "2027-11-07T00:00-04", "2027-11-08T00:00-05"),
        ("day", "Australia/Lord_Howe", "2027-04-04T00:00+11", "2027-04-05T00:00+10:30"),
        // Havana skips midnight in spring, and has it twice in autumn.
        ("day", "America/Havana", "2024-03-10T01:00-04", "2024-03-11T00:00-04"),
        ("day", "America/Havana", "2024-11-03T00:00-04", "2024-11-04T00:00-05"),
        // Samoa had no 30 December.
        ("day", "Pacific/Apia", "2011-12-29T00:00-10", "2011-12-31T00:00+14"),
        ("day", "Pacific/Apia", "2011-12-31T00:00+14", "2012-01-01T00:00+14"),
        ("week", "UTC", "2026-12-28T00:00Z", "2027-01-04T00:00Z"),
        ("week", "Europe/Berlin", "2027-03-22T00:00+01", "2027-03-29T00:00+02"),
        ("month", "Asia/Tokyo", "2026-12-01T00:00+09", "2027-01-01T00:00+09"),
        ("month", "Europe/London", "2027-10-01T00:00+01", "2027-11-01T00:00Z"),
        ("month", "UTC", "2027-02-01T00:00Z", "2027-03-01T00:00Z"),
        ("month", "UTC", "2028-02-01T00:00Z", "2028-03-01T00:00Z"),
        ("year", "UTC", "2028-01-01T00:00Z", "2029-01-01T00:00Z"),
        ("year", "Pacific/Auckland", "2100-01-01T00:00+13", "2101-01-01T00:00+13"),
    ] {
        println!("{period} from {start} in {zone}");
        calendar(period, zone).assert_period("", at(start), at(end));
    }
}

#[test]
fn a_billing_day_that_a_month_lacks_is_its_last_day() {
    for (day, start, end) in [
        ("15", "2026-12-15", "2027-01-15"),
        ("31", "2027-01-31", "2027-02-28"),
        ("31", "2027-02-28", "2027-03-31"),
        ("31", "2027-03-31", "2027-04-30"),
        ("31", "2028-01-31", "2028-02-29"),
        ("30", "2028-02-29", "2028-03-30"),
        ("29", "2100-01-29", "2100-02-28"),
        ("07", "2027-06-07", "2027-07-07"),
    ] {
        let [start, end] = [start, end].map(|date| at(&format!("{date}T00:00+09")));
        calendar("month", "Asia/Tokyo").assert_period(day, start, end);
    }
}

#[test]
fn an_hour_that_returns_to_yesterday_belongs_to_today() {
    // At 00:01 the clocks went back to 23:01.
    let mut ledger = calendar("day", "America/St_Johns");
    ledger.now = at("2010-11-06T23:30-03:30");
    assert!(ledger.admits_on_day(""));
    ledger.now += 24 * HOUR;
    assert!(!ledger.admits_on_day(""));
}

#[test]
fn a_new_billing_day_gives_no_fresh_allowance() {
    let mut ledger = calendar("month", "UTC");
    ledger.now = at("2027-05-10T00:00Z");
    assert!(ledger.admits_on_day("1"));
    ledger.now = at("2027-05-20T00:00Z");
    assert!(!ledger.admits_on_day("15"));
    ledger.now = at("2027-06-01T00:00Z");
    assert!(ledger.admits_on_day("15"));
    ledger.now = at("2027-06-15T00:00Z");
    assert!(ledger.admits_on_day("15"));
}

#[test]
fn a_billing_day_must_be_a_day() {
    for day in ["0", "32", "-1", "first", "2027-01-15"] {
        let error = calendar("month", "UTC").try_admit(call(&[("day", day)], &[])).unwrap_err();
        assert!(matches!(&error, Error::BadRequest { problem, .. } if problem.contains(day)));
    }
}

#[test]
fn a_clock_that_goes_back_reopens_no_period() {
    let mut ledger = calendar("month", "UTC");
    ledger.now = at("2027-06-01T00:00Z");
    assert!(ledger.admits_on_day(""));
    ledger.now -= HOUR;
    assert!(!ledger.admits_on_day(""));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_refusal_tells_the_very_second_at_which_the_next_period_starts(
        period in prop::sample::select(&["day", "week", "month", "year"][..]),
        zone in prop::sample::select(&["UTC", "America/Santiago", "Africa/Cairo"][..]),
        day in 1..=31u8,
        time in 10_000 * DAY..30_000 * DAY,
    ) {
        let (mut ledger, day) = (calendar(period, zone), day.to_string());
        ledger.now = time;
        prop_assert!(ledger.admits_on_day(&day));
        let refusal = ledger.try_admit(call(&[("day", &day)], &[])).unwrap().refusal.unwrap();
        ledger.now += (refusal.retry_after.unwrap().seconds as Millis - 1) * 1000;
        prop_assert!(!ledger.admits_on_day(&day));
        ledger.now += 1000;
        prop_assert!(ledger.admits_on_day(&day));
    }
}
