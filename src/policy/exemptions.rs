//! Finds the requests that a change of policy makes exempt.
//!
//! Routes, aliases and `paths` decide that together, so comparing the lists of routes would not do.
//! Instead this makes up the most general requests on each exempt route, and asks both policies
//! about them. Whatever it reports is therefore a real request.

use std::collections::BTreeSet;

use super::{
    Namespace,
    routes::{Route, Segment, path_matches},
};

/// No route or alias has a `*` in its literal text, so only a placeholder can match this. As a
/// method or a whole path, it is matched only by a route that has `*` there.
const ANY: &str = "*";
/// The same, but it makes a path one that servers split in different ways.
const ANY_AMBIGUOUS: &str = "*;*";

impl Namespace {
    /// The exempt routes that cover a request which was not exempt in `old`. Each comes with such a
    /// request, unless that would only repeat the route.
    pub fn routes_exempted_since(&self, old: &Self) -> Vec<String> {
        if (&self.exempt, &self.paths) == (&old.exempt, &old.paths) {
            return Vec::new();
        }
        // Either policy may rewrite the paths under an alias, so they are tried by themselves.
        let aliases = self.paths.aliases.sources().chain(old.paths.aliases.sources());
        let prefixes: BTreeSet<_> = aliases.chain([""]).collect();
        let old_patterns = old.exempt.0.iter().filter_map(|route| route.path.as_ref());
        let depth = old_patterns.map(|pattern| pattern.exact.len()).max().unwrap_or(0) + 1;

        let describe = |route: &Route| {
            let method = route.method.as_deref().unwrap_or(ANY);
            let path = (prefixes.iter())
                .flat_map(|prefix| self.sample_paths(route, prefix, depth))
                .find(|path| !old.exempts(method, path) && self.exempts(method, path))?;
            Some(match format!("{method} {path}") {
                request if request == route.text => request,
                request => format!("{} (such as {request})", route.text),
            })
        };
        self.exempt.0.iter().filter_map(describe).collect()
    }

    /// Whether some requests that needed a key in `old` are now exempt if they have none.
    pub fn makes_keys_optional_since(&self, old: &Self) -> bool {
        old.key.required && !self.key.required && !old.exempts(ANY, ANY)
    }

    fn exempts(&self, method: &str, path: &str) -> bool {
        self.exempt.surely_match(&self.paths.target(method, path))
    }

    /// Paths that begin with `prefix`, and that are on the route once `prefix` is aliased.
    fn sample_paths(&self, route: &Route, prefix: &str, depth: usize) -> Vec<String> {
        let Some(pattern) = &route.path else { return vec![ANY.to_owned()] };
        let aliased = self.paths.alias(prefix);
        let length = aliased.matches('/').count();
        let (head, tail) = pattern.exact.split_at(length.min(pattern.exact.len()));
        if !path_matches(head, &aliased) {
            return Vec::new();
        }
        let mut paths = Vec::new();
        for any in [ANY, ANY_AMBIGUOUS] {
            let mut path = prefix.to_owned();
            for segment in tail {
                path += &match segment {
                    Segment::Literal(text) => format!("/{text}"),
                    Segment::Placeholder { before, after } => format!("/{before}{any}{after}"),
                    Segment::Rest => break,
                };
            }
            paths.push(path.clone());
            // Unlike other placeholders, `{*rest}` takes any number of segments, and empty ones.
            if pattern.exact.last() == Some(&Segment::Rest) {
                for _ in 0..depth {
                    let longer = format!("{path}/{any}");
                    paths.extend([longer.clone(), format!("{path}/"), format!("{path}//{any}")]);
                    path = longer;
                }
            }
        }
        paths
    }
}
