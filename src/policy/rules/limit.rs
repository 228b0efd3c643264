//! A limit, as the policy declares it. `ledger/limits` does the counting.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::convert::identity;
use std::mem::discriminant;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::calendar::Calendar;
use super::parts::{MAX_COUNT, SCOPE, read_per, read_some_routes, read_when};
use super::plans::Plans;
use crate::policy::error::Mistake;
use crate::policy::paths::{Paths, Target};
use crate::policy::routes::Routes;
use crate::policy::setting::{Setting, Table};
use crate::policy::wording::Wording;

const WINDOW_RANGE: RangeInclusive<Duration> =
    Duration::from_secs(1)..=Duration::from_hours(400 * 24);

type Attributes = BTreeMap<String, String>;

/// How much a subject may do in a window or period, or at once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limit {
    pub name: String,
    pub max: u64,
    pub plans: Option<Plans>,
    /// A whole number of seconds. It is a period's usual longest length, and zero for concurrency.
    pub window: Duration,
    pub algorithm: Algorithm,
    /// Set exactly if the algorithm is [`Algorithm::Calendar`].
    pub calendar: Option<Calendar>,
    /// The entry of a call's `costs` that the limit is charged, in place of the call's `cost`.
    pub cost: Option<String>,
    /// What has a count of its own: "scope" and attribute names, sorted. With none, all requests
    /// share one count.
    pub per: Vec<String>,
    /// The names in `per` that are also parameters of the limit's routes.
    pub parameters: Vec<String>,
    pub counts: Counts,
    /// A shadow limit counts and reports, but never refuses.
    pub shadow: bool,
    /// The shortest wait that a refusal announces, in whole seconds.
    pub retry_after: Option<Duration>,
    pub wording: Wording,
    /// `None` means every route.
    routes: Option<Routes>,
    except: Routes,
    when: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    /// Admits at most `max` in any span of `window`.
    Sliding,
    /// Admits `max` in each window, and aligns the windows to UTC.
    Fixed,
    /// Refills by `max` in each `window`. The bucket holds `burst`, which defaults to `max`.
    Bucket { burst: Option<u64> },
    /// Admits `max` in each period of a calendar.
    Calendar,
    /// Admits `max` pieces of work at once.
    Concurrent,
}

/// Which requests a limit is charged for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counts {
    /// Only work let through, so replays and refusals are free.
    Accepted,
    /// Every request that no rate limit refuses.
    All,
}

impl Limit {
    /// Whether the limit covers a request.
    pub fn applies(&self, target: &Target, attributes: &Attributes) -> bool {
        self.routes.as_ref().is_none_or(|routes| routes.may_match(target))
            && !self.except.surely_match(target)
            && self.is_for(attributes)
    }

    /// Whether the attributes are those that `when` asks for.
    pub fn is_for(&self, attributes: &Attributes) -> bool {
        self.when.iter().all(|(name, value)| attributes.get(name) == Some(value))
    }

    /// The maximum of the caller's plan. A missing or unknown plan gets `max`.
    pub fn max_for(&self, attributes: &Attributes) -> u64 {
        self.plans.as_ref().and_then(|plans| plans.max_for(attributes)).unwrap_or(self.max)
    }

    /// The request's attributes, with its path's parameters for those that it lacks. There is one
    /// map for each way in which a server may read the path.
    pub fn with_parameters<'a>(
        &self,
        paths: &Paths,
        target: &Target,
        attributes: &'a Attributes,
    ) -> impl Iterator<Item = Cow<'a, Attributes>> {
        let routes = self.routes.as_ref().filter(|_| !self.parameters.is_empty());
        let readings = routes.map(|routes| routes.parameters(target, &self.parameters));
        let readings = readings.unwrap_or_default();
        let unchanged = readings.is_empty().then_some(Cow::Borrowed(attributes));
        let merged = readings.into_iter().map(|found| {
            let mut merged = attributes.clone();
            for (name, value) in found {
                let attribute = merged.entry(name).or_default();
                if attribute.is_empty() {
                    *attribute = paths.parameter(&value);
                }
            }
            Cow::Owned(merged)
        });
        merged.chain(unchanged)
    }

    /// Whether all the limit's routes have this parameter, so that no call needs the attribute.
    pub fn is_in_every_route(&self, parameter: &str) -> bool {
        self.routes.as_ref().is_some_and(|routes| routes.have_parameter(parameter).all(identity))
    }

    /// A bucket's `burst`, like `max`, can change without losing the counts.
    pub(in crate::policy) fn keeps_counts_of(&self, old: &Self) -> bool {
        (&self.name, &self.per, self.window) == (&old.name, &old.per, old.window)
            && discriminant(&self.algorithm) == discriminant(&old.algorithm)
    }

    pub(in crate::policy) fn read(setting: Setting, paths: &Paths) -> Result<Self, Mistake> {
        let name = setting.name()?;
        let table = setting.table(&[
            "max",
            "max_for",
            "window",
            "period",
            "time_zone",
            "billing_day",
            "algorithm",
            "burst",
            "cost",
            "per",
            "routes",
            "except",
            "when",
            "counts",
            "shadow",
            "retry_after",
            "status",
            "code",
            "message",
            "type",
        ])?;
        let message = "Too many requests; wait for the time in Retry-After, then try again.";
        let max = table.required("max")?.integer(0..=MAX_COUNT)?;
        let algorithm = Algorithm::read(&table)?;
        let calendar = Calendar::read(&table)?;
        let window = match &calendar {
            Some(calendar) => calendar.period.longest(),
            None if algorithm == Algorithm::Concurrent => Duration::ZERO,
            None => table.required("window")?.whole_seconds(WINDOW_RANGE)?,
        };
        let mut this = Self {
            name,
            max,
            plans: table.optional("max_for", Plans::read)?,
            window,
            algorithm,
            calendar,
            cost: table.optional("cost", Setting::value_as_name)?,
            per: vec![SCOPE.to_owned()],
            parameters: Vec::new(),
            counts: Counts::Accepted,
            shadow: false,
            retry_after: table
                .optional("retry_after", |value| value.whole_seconds(WINDOW_RANGE))?,
            wording: Wording::new(429, "rate_limited", message).amended(&table)?,
            routes: table.optional("routes", |value| read_some_routes(value, paths))?,
            except: Routes::default(),
            when: read_when(&table)?,
        };
        table.set("per", &mut this.per, |value| read_per(value, Some(SCOPE)))?;
        table.set("counts", &mut this.counts, |value| {
            match value.choice(&[("accepted", Counts::Accepted), ("all", Counts::All)])? {
                Counts::All if algorithm == Algorithm::Concurrent => {
                    Err(value.mistake(r#"cannot be "all", as only work can be in progress"#))
                }
                counts => Ok(counts),
            }
        })?;
        table.set("shadow", &mut this.shadow, Setting::boolean)?;
        table.set("except", &mut this.except, |value| Routes::read(value, paths))?;
        let is_parameter = |name: &&String| {
            *name != SCOPE
                && this
                    .routes
                    .as_ref()
                    .is_some_and(|routes| routes.have_parameter(name).any(identity))
        };
        this.parameters = this.per.iter().filter(is_parameter).cloned().collect();
        Ok(this)
    }
}

impl Algorithm {
    fn read(limit: &Table) -> Result<Self, Mistake> {
        let burst = limit.optional("burst", |value| value.integer(1..=MAX_COUNT))?;
        let choices = [
            ("sliding", Self::Sliding),
            ("fixed", Self::Fixed),
            ("bucket", Self::Bucket { burst }),
            ("concurrent", Self::Concurrent),
        ];
        let chosen = limit.optional("algorithm", |value| value.choice(&choices))?;
        if !matches!(chosen, Some(Self::Bucket { .. })) {
            limit.forbid("burst", r#"needs algorithm = "bucket""#)?;
        }
        match (chosen, limit.get("period")) {
            (Some(Self::Concurrent), _) => {
                let why =
                    r#"does not go with algorithm = "concurrent", which counts work in progress"#;
                for key in ["window", "period", "cost"] {
                    limit.forbid(key, why)?;
                }
                Ok(Self::Concurrent)
            }
            (None | Some(Self::Fixed), Some(_)) => {
                limit.forbid("window", "does not go with `period`; choose one of the two")?;
                Ok(Self::Calendar)
            }
            (Some(_), Some(period)) => {
                Err(period.key_mistake("`period` follows the calendar, so it takes no `algorithm`"))
            }
            (chosen, None) => Ok(chosen.unwrap_or(Self::Sliding)),
        }
    }
}
