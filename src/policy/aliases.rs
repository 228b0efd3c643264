//! Leading path segments that mean the same.

use std::borrow::Cow;
use std::cmp::Reverse;

use super::error::Mistake;
use super::setting::Setting;

/// A path is rewritten once, by the longest alias that matches it. They are kept longest first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Aliases(Vec<Alias>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Alias {
    from: String,
    to: String,
}

impl Aliases {
    pub fn apply<'a>(&self, path: &'a str) -> Cow<'a, str> {
        let rewrite = |alias: &Alias| Some([&alias.to, below(path, &alias.from)?].concat());
        self.0.iter().find_map(rewrite).map_or(Cow::Borrowed(path), Cow::Owned)
    }

    /// `path` itself, the path that it stands for, and every other path that stands for that.
    pub fn names(&self, path: &str) -> Vec<String> {
        let route = self.apply(path);
        let undo = |alias: &Alias| Some([&alias.from, below(&route, &alias.to)?].concat());
        let others = self.0.iter().filter_map(undo).filter(|name| self.apply(name) == route);
        let aliased = (route != path).then(|| route.to_string());
        let mut names: Vec<_> = others.chain([path.to_owned()]).chain(aliased).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// The leading segments that are rewritten.
    pub fn sources(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|alias| alias.from.as_str())
    }

    /// The same aliases, with both sides of each in another spelling.
    pub fn respelled(&self, respell: fn(&str) -> String) -> Self {
        let respell = |alias: &Alias| Alias { from: respell(&alias.from), to: respell(&alias.to) };
        Self::sorted(self.0.iter().map(respell).collect())
    }

    pub fn read(setting: Setting) -> Result<Self, Mistake> {
        let entries = setting.entries()?;
        let aliases = entries.iter().map(Alias::read).collect::<Result<Vec<_>, _>>()?;
        for (entry, alias) in entries.iter().zip(&aliases) {
            alias.check_among(&aliases).map_err(|why| entry.mistake(why))?;
        }
        Ok(Self::sorted(aliases))
    }

    fn sorted(mut aliases: Vec<Alias>) -> Self {
        aliases.sort_by_key(|alias| (Reverse(alias.from.len()), alias.from.clone()));
        Self(aliases)
    }
}

impl Alias {
    fn read(entry: &Setting) -> Result<Self, Mistake> {
        const EXPECTED: &str = r#"whole, literal path segments, such as "/v1/shops""#;
        let (from, to) = (entry.key, entry.string()?);
        if !is_whole_segments(from) {
            return Err(entry.key_mistake(format!("the alias {from:?} must be {EXPECTED}")));
        }
        if !is_whole_segments(to) {
            return Err(entry.mistake(format!("must lead to {EXPECTED}, not {to:?}")));
        }
        Ok(Self { from: from.to_owned(), to: to.to_owned() })
    }

    /// Rejects an alias that leads to paths which are themselves aliased: two spellings of one
    /// endpoint would then keep separate records, and a retry could run twice.
    fn check_among(&self, all: &[Alias]) -> Result<(), String> {
        let to = &self.to;
        for other in all {
            if below(to, &other.from).is_some() {
                return Err(format!(
                    "leads to {to:?}, which the alias {:?} would rewrite again; \
                     aliases cannot form a chain or a cycle",
                    other.from
                ));
            }
            // Aliases with one target cannot disagree: "/api/v1" and "/api/v2" may both be "/api".
            let Some(rest) = below(&other.from, to).filter(|_| other.to != *to) else { continue };
            let ambiguous = format!("{}{rest}", self.from);
            if !all.iter().any(|alias| alias.from == ambiguous) {
                return Err(format!(
                    "leaves {ambiguous:?} ambiguous between {:?} and {:?}; give it its own alias",
                    other.from, other.to
                ));
            }
        }
        Ok(())
    }
}

/// What follows `prefix`, if `path` begins with all of its segments.
fn below<'a>(path: &'a str, prefix: &str) -> Option<&'a str> {
    path.strip_prefix(prefix).filter(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn is_whole_segments(path: &str) -> bool {
    let is_special = |c: char| c.is_whitespace() || c.is_control() || "{}*?#".contains(c);
    path.starts_with('/')
        && !path.ends_with('/')
        && !path.contains("//")
        && !path.contains(is_special)
}
