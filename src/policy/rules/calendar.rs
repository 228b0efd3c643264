//! The calendar of a limit that has a `period`.

use std::time::Duration;

use jiff::tz::TimeZone;

use super::parts::read_attribute_name;
use crate::policy::error::Mistake;
use crate::policy::setting::{Setting, Table};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Calendar {
    pub period: Period,
    /// A name from the IANA database.
    pub time_zone: String,
    /// The attribute that says on which day a subject's month starts.
    pub billing_day: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    Day,
    /// It starts on Monday.
    Week,
    Month,
    Year,
}

impl Period {
    pub fn name(self) -> &'static str {
        match self {
            Self::Day => "day",
            Self::Week => "week",
            Self::Month => "month",
            Self::Year => "year",
        }
    }

    /// The longest that it can be, apart from changes of daylight saving.
    pub(super) fn longest(self) -> Duration {
        let days = match self {
            Self::Day => 1,
            Self::Week => 7,
            Self::Month => 31,
            Self::Year => 366,
        };
        Duration::from_hours(24 * days)
    }
}

impl Calendar {
    /// Returns `None` for a limit without a `period`.
    pub(super) fn read(limit: &Table) -> Result<Option<Self>, Mistake> {
        let periods = [Period::Day, Period::Week, Period::Month, Period::Year];
        let choices = periods.map(|period| (period.name(), period));
        let period = limit.optional("period", |value| value.choice(&choices))?;
        if period != Some(Period::Month) {
            limit.forbid("billing_day", r#"needs period = "month""#)?;
        }
        let Some(period) = period else {
            limit.forbid("time_zone", "needs a `period`")?;
            return Ok(None);
        };
        Ok(Some(Self {
            period,
            time_zone: limit.optional("time_zone", read_time_zone)?.unwrap_or_else(|| "UTC".into()),
            billing_day: limit.optional("billing_day", |value| {
                value.string_as("the name of the attribute that gives each subject's day")?;
                read_attribute_name(value)
            })?,
        }))
    }
}

fn read_time_zone(setting: Setting) -> Result<String, Mistake> {
    const EXPECTED: &str = r#"the IANA name of a time zone, such as "Asia/Tokyo""#;
    let name = setting.string_as(EXPECTED)?;
    let known = TimeZone::get(name).ok().and_then(|zone| zone.iana_name().map(str::to_owned));
    known.ok_or_else(|| setting.mistake(format!("must be {EXPECTED}, not {name:?}")))
}
