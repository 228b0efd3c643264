//! Limits, quotas and ceilings, as the policy declares them.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::discriminant;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::decimal::Decimal;
use super::error::Mistake;
use super::paths::{Paths, Target};
use super::routes::Routes;
use super::setting::{Setting, Table};
use super::wording::Wording;

const WINDOW_RANGE: RangeInclusive<Duration> =
    Duration::from_secs(1)..=Duration::from_hours(400 * 24);
/// The largest integer that a RateLimit header can carry (RFC 9651).
pub const MAX_COUNT: u64 = 999_999_999_999_999;
/// No call can carry a longer attribute name or value, or more attributes.
pub const MAX_ATTRIBUTE_BYTES: usize = 512;
pub const MAX_ATTRIBUTES: usize = 32;
/// In a limit's `per`, the request's scope; never an attribute.
pub const SCOPE: &str = "scope";

/// A rate limit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limit {
    pub name: String,
    pub max: u64,
    /// A whole number of seconds.
    pub window: Duration,
    pub algorithm: Algorithm,
    /// "scope" and attribute names, sorted. Empty is one shared count.
    pub per: Vec<String>,
    pub counts: Counts,
    /// Count and report, but never refuse.
    pub shadow: bool,
    /// The least wait that a refusal announces, a whole number of seconds.
    pub retry_after: Option<Duration>,
    pub wording: Wording,
    /// Unset: every route.
    routes: Option<Routes>,
    except: Routes,
    when: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    /// Never more than `max` in any span of `window`.
    Sliding,
    /// Windows aligned to UTC.
    Fixed,
    /// Refills `max` per `window`, and holds `burst`, or `max` when that is unset.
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

/// The most resources that may be claimed at once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Quota {
    pub name: String,
    pub max: u64,
    /// Attribute names, sorted. Empty is one shared count.
    pub per: Vec<String>,
    pub wording: Wording,
}

/// The highest value that one attribute of a request may have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ceiling {
    pub name: String,
    pub routes: Routes,
    pub attribute: String,
    pub max: Decimal,
    pub when: BTreeMap<String, String>,
    pub wording: Wording,
}

impl Limit {
    /// Whether the limit covers a request.
    pub fn applies(&self, target: &Target, attributes: &BTreeMap<String, String>) -> bool {
        self.routes.as_ref().is_none_or(|routes| routes.may_match(target))
            && !self.except.surely_match(target)
            && self.when.iter().all(|(name, value)| attributes.get(name) == Some(value))
    }

    /// A bucket's `burst`, like `max`, can change without losing the counts.
    pub(super) fn keeps_counts_of(&self, old: &Self) -> bool {
        (&self.name, &self.per, self.window) == (&old.name, &old.per, old.window)
            && discriminant(&self.algorithm) == discriminant(&old.algorithm)
    }

    pub(super) fn read(setting: Setting, paths: &Paths) -> Result<Self, Mistake> {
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

impl Quota {
    pub(super) fn keeps_counts_of(&self, old: &Self) -> bool {
        (&self.name, &self.per) == (&old.name, &old.per)
    }

    pub(super) fn read(setting: Setting) -> Result<Self, Mistake> {
        let name = setting.name()?;
        let table = setting.table(&["max", "per", "status", "code", "message", "type"])?;
        // It states no number, because an override can change that.
        let message = format!("The {name} quota is used up; free some of it, or ask for more.");
        Ok(Self {
            name,
            max: table.required("max")?.integer(0..=MAX_COUNT)?,
            per: table.optional("per", |value| read_per(value, None))?.unwrap_or_default(),
            wording: Wording::new(400, "quota_exceeded", &message).amended(&table)?,
        })
    }
}

impl Ceiling {
    pub(super) fn read(setting: Setting, paths: &Paths) -> Result<Self, Mistake> {
        let name = setting.name()?;
        let table = setting.table(&[
            "routes",
            "attribute",
            "max",
            "when",
            "status",
            "code",
            "message",
            "type",
        ])?;
        let routes = read_some_routes(table.required("routes")?, paths)?;
        let attribute = read_attribute_name(table.required("attribute")?)?;
        let max = read_decimal(table.required("max")?)?;
        let message = format!("Send {attribute} as a decimal number of at most {max}.");
        let wording = Wording::new(400, "ceiling_exceeded", &message).amended(&table)?;
        Ok(Self { name, routes, attribute, max, when: read_when(&table)?, wording })
    }
}

/// Refusals, usage and overrides name a rule without saying its kind.
pub(super) fn check_names_differ(namespace: &Table) -> Result<(), Mistake> {
    let mut rules = Vec::new();
    for kind in ["limit", "quota", "ceiling"] {
        rules.extend(namespace.entries(kind)?.into_iter().map(|rule| (kind, rule)));
    }
    rules.sort_by_key(|(_, rule)| rule.key_offset);
    let mut kinds = BTreeMap::new();
    for (kind, rule) in rules {
        if let Some(earlier) = kinds.insert(rule.key, kind) {
            return Err(rule.key_mistake(format!(
                "{:?} already names a {earlier}; limits, quotas and ceilings need different names",
                rule.key
            )));
        }
    }
    Ok(())
}

fn read_some_routes(setting: Setting, paths: &Paths) -> Result<Routes, Mistake> {
    if setting.list()?.is_empty() {
        return Err(setting.mistake(r#"is empty, so the rule would never apply; "* *" is all"#));
    }
    Routes::read(setting, paths)
}

/// Reads attribute names, and `also_allowed` as if it were one.
fn read_per(setting: Setting, also_allowed: Option<&str>) -> Result<Vec<String>, Mistake> {
    let mut names = BTreeSet::new();
    let mut attributes = 0;
    for item in setting.list()? {
        let name = item.string()?;
        if Some(name) != also_allowed {
            read_attribute_name(item)?;
            attributes += 1;
        }
        if !names.insert(name.to_owned()) {
            return Err(item.mistake(format!("names {name:?} twice")));
        }
        if attributes > MAX_ATTRIBUTES {
            return Err(item.mistake(format!("names more than {MAX_ATTRIBUTES} attributes")));
        }
    }
    Ok(names.into_iter().collect())
}

fn read_when(rule: &Table) -> Result<BTreeMap<String, String>, Mistake> {
    let mut when = BTreeMap::new();
    for entry in rule.entries("when")? {
        check_attribute_name(entry.key)
            .map_err(|why| entry.key_mistake(format!("`when` {why}")))?;
        let value = entry.string()?;
        if value.len() > MAX_ATTRIBUTE_BYTES {
            return Err(entry.mistake(format!("must be at most {MAX_ATTRIBUTE_BYTES} bytes")));
        }
        when.insert(entry.key.to_owned(), value.to_owned());
    }
    Ok(when)
}

fn read_attribute_name(setting: Setting) -> Result<String, Mistake> {
    let name = setting.string()?;
    check_attribute_name(name).map_err(|why| setting.mistake(why))?;
    Ok(name.to_owned())
}

fn check_attribute_name(name: &str) -> Result<(), String> {
    if name == SCOPE {
        Err(r#"takes attribute names here; only a limit's `per` can name "scope""#.to_owned())
    } else if !(1..=MAX_ATTRIBUTE_BYTES).contains(&name.len()) || name.contains(char::is_control) {
        Err(format!("needs names of 1 to {MAX_ATTRIBUTE_BYTES} bytes, without control characters"))
    } else {
        Ok(())
    }
}

fn read_decimal(setting: Setting) -> Result<Decimal, Mistake> {
    const EXPECTED: &str = r#"a decimal in quotes, such as "2500.00""#;
    let text = setting.string_as(EXPECTED)?;
    text.parse().map_err(|_| setting.mistake(format!("must be {EXPECTED}, not {text:?}")))
}
