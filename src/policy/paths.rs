//! Which paths a namespace treats alike, by its aliases and its `paths` setting.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

use super::aliases::Aliases;
use super::error::Mistake;
use super::setting::Table;
use super::spelling;

/// Every path given to these methods is without its query.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Paths {
    is_exact: bool,
    pub(super) aliases: Aliases,
    /// The same aliases, each in its canonical spelling.
    canonical_aliases: Aliases,
}

/// A request's method and path, ready to be matched against routes.
pub struct Target<'a> {
    /// In upper case. It is empty for an event, as is the path.
    pub(super) method: &'a str,
    /// After aliases.
    pub(super) path: Cow<'a, str>,
    /// What frameworks may route the path as, or `None` under `paths = "exact"`.
    pub(super) readings: Option<Vec<String>>,
    /// How many of the readings are of the whole path. The others lack its `.format` suffix.
    pub(super) whole_readings: usize,
}

impl Target<'_> {
    /// Whether servers disagree on where the path's segments begin and end.
    pub(super) fn is_ambiguous(&self) -> bool {
        self.whole_readings > 1
    }
}

impl Paths {
    pub(super) fn read(namespace: &Table) -> Result<Self, Mistake> {
        let choices = [("loose", false), ("exact", true)];
        let is_exact = namespace.optional("paths", |value| value.choice(&choices))?;
        let aliases = namespace.optional("aliases", Aliases::read)?.unwrap_or_default();
        let canonical_aliases = aliases.respelled(spelling::canonical);
        Ok(Self { is_exact: is_exact.unwrap_or_default(), aliases, canonical_aliases })
    }

    /// The path that `path` stands for. Two paths are surely one resource when these are equal.
    pub fn alias<'a>(&self, path: &'a str) -> Cow<'a, str> {
        self.aliases.apply(path)
    }

    /// Two paths may be one resource when their canonical forms are equal.
    pub fn canonical(&self, path: &str) -> String {
        let path = self.alias(path);
        if self.is_exact {
            return path.into_owned();
        }
        self.canonical_aliases.apply(&spelling::canonical(&path)).into_owned()
    }

    /// One spelling for all the ways to write a parameter's value in a path.
    pub fn parameter(&self, value: &str) -> String {
        if self.is_exact {
            return percent_decode_str(value).decode_utf8_lossy().into_owned();
        }
        let mut path = spelling::canonical(&format!("/{}", value.replace('#', "%23")));
        // An empty value would count as missing, so values such as `;a` share the value `/`.
        if path == "/" { path } else { path.split_off(1) }
    }

    /// `path` itself, and every other path that the aliases make the same.
    pub fn names(&self, path: &str) -> Vec<String> {
        self.aliases.names(path)
    }

    /// Like [`Self::names`], in canonical spelling whatever the `paths` setting is.
    pub fn canonical_names(&self, path: &str) -> Vec<String> {
        self.canonical_aliases.names(&spelling::canonical(path))
    }

    /// `method` must be in upper case.
    pub fn target<'a>(&self, method: &'a str, path: &'a str) -> Target<'a> {
        let mut target = self.exact_target(method, path);
        if !self.is_exact {
            let whole = spelling::readings(path);
            let stems = whole.iter().filter_map(|path| Some(spelling::split_suffix(path)?.0));
            let readings = whole.iter().map(String::as_str).chain(stems);
            let aliased = readings.map(|reading| self.canonical_aliases.apply(reading).into());
            target.readings = Some(aliased.collect());
            target.whole_readings = whole.len();
        }
        target
    }

    /// A target that routes match byte for byte, whatever the `paths` setting is.
    pub fn exact_target<'a>(&self, method: &'a str, path: &'a str) -> Target<'a> {
        Target { method, path: self.alias(path), readings: None, whole_readings: 0 }
    }
}
