//! Lists of "METHOD PATH" patterns.

use std::collections::BTreeMap;

use super::error::Mistake;
use super::paths::{Paths, Target};
use super::setting::Setting;

/// Routes that may overlap: a request matches when any of them does.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Routes(pub(super) Vec<Route>);

/// In `method` and `path`, `None` stands for `*`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Route {
    pub method: Option<String>,
    pub path: Option<Pattern>,
    /// For messages.
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Pattern {
    pub exact: Vec<Segment>,
    /// The pattern in canonical spelling, for matching the readings of a path.
    canonical: Vec<Segment>,
    /// The names of the placeholders, in order.
    names: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Segment {
    Literal(String),
    /// `{name}`, with any text around it, as in `{id}:cancel`.
    Placeholder {
        before: String,
        after: String,
    },
    /// `{*rest}`
    Rest,
}

impl Routes {
    /// Whether the request is on one of these routes beyond doubt. Lists that lift a protection,
    /// `exempt` and `except`, are matched so.
    pub fn surely_match(&self, target: &Target) -> bool {
        let is_literal = |segment: &Segment| matches!(segment, Segment::Literal(_));
        // `/public/../payouts` fits `/public/{*rest}`, but a server may route it to `/payouts`.
        let fits = |Pattern { exact, .. }: &Pattern| {
            path_matches(exact, &target.path)
                && (!target.is_ambiguous() || exact.iter().all(is_literal))
        };
        self.0.iter().any(|route| {
            route.method.as_ref().is_none_or(|method| method == target.method)
                && route.path.as_ref().is_none_or(fits)
        })
    }

    /// Whether some framework would hand the request to the handler of one of these routes. The
    /// `routes` of limits and ceilings are matched so.
    pub fn may_match(&self, target: &Target) -> bool {
        let fits = |pattern: &Pattern| {
            let mut readings = target.readings.iter().flatten();
            path_matches(&pattern.exact, &target.path)
                || readings.any(|reading| path_matches(&pattern.canonical, reading))
        };
        self.0.iter().any(|route| route.may_take(target) && route.path.as_ref().is_none_or(fits))
    }

    /// For each route, whether it has a parameter of this name.
    pub(super) fn have_parameter(&self, name: &str) -> impl Iterator<Item = bool> {
        let has_it = move |pattern: &Pattern| pattern.names.iter().any(|known| known == name);
        self.0.iter().map(move |route| route.path.as_ref().is_some_and(has_it))
    }

    /// The `wanted` parameters, for each reading of the path that has any. Each value comes from
    /// the first matching route that has that parameter.
    pub(super) fn parameters(
        &self,
        target: &Target,
        wanted: &[String],
    ) -> Vec<BTreeMap<String, String>> {
        let in_path = |path: &str, segments: fn(&Pattern) -> &[Segment]| {
            let mut found = BTreeMap::new();
            let routes = self.0.iter().rev().filter(|route| route.may_take(target));
            for pattern in routes.filter_map(|route| route.path.as_ref()) {
                let mut values = Vec::new();
                let matches = match_path(segments(pattern), path, |it| values.push(it.to_owned()));
                if matches && values.len() == pattern.names.len() {
                    found.extend(pattern.names.iter().cloned().zip(values));
                }
            }
            found.retain(|name, _| wanted.contains(name));
            Some(found).filter(|found| !found.is_empty())
        };
        let in_readings = |readings: &[String]| -> Vec<_> {
            readings.iter().filter_map(|path| in_path(path, |it| &it.canonical)).collect()
        };
        // A suffix may be part of a name, as in `example.com`, so it stays if the route allows.
        let readings = target.readings.as_deref().unwrap_or_default();
        let (whole, without_suffix) = readings.split_at(target.whole_readings);
        let found = [whole, without_suffix].into_iter().map(in_readings).find(|it| !it.is_empty());
        found.unwrap_or_else(|| Vec::from_iter(in_path(&target.path, |it| &it.exact)))
    }

    /// A list of one route.
    pub fn parse(text: &str, paths: &Paths) -> Result<Self, &'static str> {
        Ok(Self(vec![Route::parse(text, paths)?]))
    }

    /// Every path, for each of `methods`.
    pub(super) fn of_methods(methods: &[&str]) -> Self {
        let route = |&method: &&str| Route {
            method: Some(method.to_owned()),
            path: None,
            text: format!("{method} *"),
        };
        Self(methods.iter().map(route).collect())
    }

    pub(super) fn read(setting: Setting, paths: &Paths) -> Result<Self, Mistake> {
        let read = |item: Setting| {
            let text = item.string()?;
            Route::parse(text, paths)
                .map_err(|why| item.mistake(format!("has the bad route {text:?}: {why}")))
        };
        setting.list()?.into_iter().map(read).collect::<Result<_, _>>().map(Self)
    }
}

impl Route {
    fn may_take(&self, target: &Target) -> bool {
        // Most frameworks run a GET handler for a HEAD request.
        let is_get = target.method == "HEAD" && target.readings.is_some();
        self.method.as_ref().is_none_or(|own| own == target.method || (is_get && own == "GET"))
    }

    fn parse(text: &str, paths: &Paths) -> Result<Self, &'static str> {
        let [method, path] = text.split_whitespace().collect::<Vec<_>>()[..] else {
            return Err(r#"write a method and a path, as in "POST /orders" or "GET *""#);
        };
        let is_method = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        let method = match method {
            "*" => None,
            _ if method.bytes().all(is_method) => Some(method.to_ascii_uppercase()),
            _ => return Err("the method must be one HTTP method, or `*`"),
        };
        let text = format!("{} {path}", method.as_deref().unwrap_or("*"));
        let path = (path != "*").then(|| Pattern::parse(path, paths)).transpose()?;
        Ok(Self { method, path, text })
    }
}

impl Pattern {
    fn parse(path: &str, paths: &Paths) -> Result<Self, &'static str> {
        // Requests are matched after aliases, so a route under an old name needs the new one.
        let exact = parse_path(&paths.alias(path))?;
        // Decoding can turn an escape into text that no pattern may have, such as `%2A` into `*`.
        let canonical = parse_path(&paths.canonical(path)).unwrap_or_else(|_| exact.clone());
        let braced = path.split('{').skip(1).filter_map(|rest| rest.split('}').next());
        let names = braced.map(|name| name.trim_start_matches('*').to_owned()).collect();
        Ok(Self { exact, canonical, names })
    }
}

fn parse_path(path: &str) -> Result<Vec<Segment>, &'static str> {
    let path = path.strip_prefix('/').ok_or("the path must start with `/`, or be `*`")?;
    if path.contains(['?', '#']) {
        return Err("routes are matched without the query or fragment");
    }
    let segments: Vec<_> = path.split('/').map(parse_segment).collect::<Result<_, _>>()?;
    if segments.iter().rev().skip(1).any(|segment| *segment == Segment::Rest) {
        return Err("`{*rest}` must come last");
    }
    Ok(segments)
}

fn parse_segment(text: &str) -> Result<Segment, &'static str> {
    const BRACES: &str = "a segment takes at most one placeholder, written `{name}` or `{*rest}`";
    let literal = |text: &str| match text {
        _ if text.contains(['{', '}']) => Err(BRACES),
        _ if text.contains('*') => {
            Err("write `{name}` for one segment, or `{*rest}` for the rest of the path")
        }
        _ => Ok(text.to_owned()),
    };
    // Other routers write a placeholder like this. Taken as literal text, it would never match.
    if text.starts_with(':') {
        return Err("write a placeholder as `{name}`, not `:name`");
    }
    let Some((before, rest)) = text.split_once('{') else {
        return literal(text).map(Segment::Literal);
    };
    let (name, after) = rest.split_once('}').ok_or(BRACES)?;
    match name.strip_prefix('*') {
        _ if name.contains('{') || name.trim_start_matches('*').is_empty() => Err(BRACES),
        Some(_) if before.is_empty() && after.is_empty() => Ok(Segment::Rest),
        Some(_) => Err("`{*rest}` must be a whole segment"),
        None => Ok(Segment::Placeholder { before: literal(before)?, after: literal(after)? }),
    }
}

pub(super) fn path_matches(segments: &[Segment], path: &str) -> bool {
    match_path(segments, path, |_| {})
}

/// Calls `found` with the text that each placeholder stands for.
fn match_path(segments: &[Segment], mut path: &str, mut found: impl FnMut(&str)) -> bool {
    for segment in segments {
        let Some(rest) = path.strip_prefix('/') else { return false };
        let (text, following) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let matches = match segment {
            Segment::Literal(literal) => text == literal,
            Segment::Placeholder { before, after } => (text.strip_prefix(before.as_str()))
                .and_then(|text| text.strip_suffix(after.as_str()))
                .inspect(|value| found(value))
                .is_some_and(|value| !value.is_empty()),
            Segment::Rest => {
                found(rest);
                return !rest.is_empty();
            }
        };
        if !matches {
            return false;
        }
        path = following;
    }
    path.is_empty()
}
