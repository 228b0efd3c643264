//! Leading path segments that mean the same.

use std::borrow::Cow;
use std::cmp::Reverse;

use super::error::Mistake;
use super::setting::Setting;

/// Longest first, so the first that matches wins. One is applied to a path, once.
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

    pub fn read(setting: Setting) -> Result<Self, Mistake> {
        let entries = setting.entries()?;
        let mut aliases = entries.iter().map(Alias::read).collect::<Result<Vec<_>, _>>()?;
        for (entry, alias) in entries.iter().zip(&aliases) {
            alias.check_among(&aliases).map_err(|why| entry.mistake(why))?;
        }
        aliases.sort_by_key(|alias| (Reverse(alias.from.len()), alias.from.clone()));
        Ok(Self(aliases))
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
            // Aliases with one target agree, as "/api/v1" and "/api/v2" for "/api" do.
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
