//! A rate limit, as the policy declares it. `ledger/limits` does the counting.

use std::collections::BTreeMap;
use std::mem::discriminant;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::parts::{MAX_COUNT, SCOPE, read_per, read_some_routes, read_when};
use crate::policy::error::Mistake;
use crate::policy::paths::{Paths, Target};
use crate::policy::routes::Routes;
use crate::policy::setting::{Setting, Table};
use crate::policy::wording::Wording;

const WINDOW_RANGE: RangeInclusive<Duration> =
    Duration::from_secs(1)..=Duration::from_hours(400 * 24);

/// A rate limit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limit {
    pub name: String,
    pub max: u64,
    /// A whole number of seconds.
    pub window: Duration,
    pub algorithm: Algorithm,
    /// What has a count of its own: "scope" and attribute names, sorted. With none, all requests
    /// share one count.
    pub per: Vec<String>,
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
    pub fn applies(&self, target: &Target, attributes: &BTreeMap<String, String>) -> bool {
        self.routes.as_ref().is_none_or(|routes| routes.may_match(target))
            && !self.except.surely_match(target)
            && self.when.iter().all(|(name, value)| attributes.get(name) == Some(value))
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
            "window",
            "algorithm",
            "burst",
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
        let mut this = Self {
            name,
            max: table.required("max")?.integer(0..=MAX_COUNT)?,
            window: table.required("window")?.whole_seconds(WINDOW_RANGE)?,
            algorithm: Algorithm::read(&table)?,
            per: vec![SCOPE.to_owned()],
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
            value.choice(&[("accepted", Counts::Accepted), ("all", Counts::All)])
        })?;
        table.set("shadow", &mut this.shadow, Setting::boolean)?;
        table.set("except", &mut this.except, |value| Routes::read(value, paths))?;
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
        ];
        let chosen = limit.optional("algorithm", |value| value.choice(&choices))?;
        match (chosen.unwrap_or(Self::Sliding), limit.get("burst")) {
            (Self::Sliding | Self::Fixed, Some(burst)) => {
                Err(burst.key_mistake(r#"`burst` needs algorithm = "bucket""#))
            }
            (algorithm, _) => Ok(algorithm),
        }
    }
}
