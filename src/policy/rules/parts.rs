//! The settings that several kinds of rule share.

use std::collections::{BTreeMap, BTreeSet};

use crate::policy::error::Mistake;
use crate::policy::paths::Paths;
use crate::policy::routes::Routes;
use crate::policy::setting::{Setting, Table};

/// The largest integer that a RateLimit header can carry (RFC 9651).
pub const MAX_COUNT: u64 = 999_999_999_999_999;
/// No call can carry a longer attribute name or value, or more attributes.
pub const MAX_ATTRIBUTE_BYTES: usize = 512;
pub const MAX_ATTRIBUTES: usize = 32;
/// In a limit's `per`, this name means the request's scope, so no attribute may have it.
pub const SCOPE: &str = "scope";

pub(super) fn read_some_routes(setting: Setting, paths: &Paths) -> Result<Routes, Mistake> {
    if setting.list()?.is_empty() {
        return Err(setting.mistake(r#"is empty, so the rule would never apply; "* *" is all"#));
    }
    Routes::read(setting, paths)
}

/// Reads a list of attribute names, which may also have the name `also_allowed`.
pub(super) fn read_per(
    setting: Setting,
    also_allowed: Option<&str>,
) -> Result<Vec<String>, Mistake> {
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

pub(super) fn read_when(rule: &Table) -> Result<BTreeMap<String, String>, Mistake> {
    let mut when = BTreeMap::new();
    for entry in rule.entries("when")? {
        let name = read_attribute_key(entry, "when")?;
        let value = entry.string()?;
        if value.len() > MAX_ATTRIBUTE_BYTES {
            return Err(entry.mistake(format!("must be at most {MAX_ATTRIBUTE_BYTES} bytes")));
        }
        when.insert(name, value.to_owned());
    }
    Ok(when)
}

/// Reads the key of an entry in the table `parent` as an attribute's name.
pub(super) fn read_attribute_key(entry: Setting, parent: &str) -> Result<String, Mistake> {
    check_attribute_name(entry.key)
        .map_err(|why| entry.key_mistake(format!("`{parent}` {why}")))?;
    Ok(entry.key.to_owned())
}

pub(super) fn read_attribute_name(setting: Setting) -> Result<String, Mistake> {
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
