//! The key of a request.
//!
//! In a header it is bare, or a quoted string as the IETF's Idempotency-Key draft has it.

use std::str::FromStr;

use http::{HeaderMap, HeaderName};

use super::{
    error::GatewayError,
    sources::{Facts, Source, Sources},
};

/// Where the key is. The first source that has one wins.
#[derive(Clone, Debug)]
pub struct KeySources(pub Sources);

impl KeySources {
    pub fn header(name: HeaderName) -> Self {
        Self(Sources(vec![Source::Header(name)]))
    }

    /// Whether a request with these headers can turn out to have a key.
    pub(super) fn may_find_one(&self, headers: &HeaderMap) -> bool {
        self.0.iter().any(|source| match source {
            Source::Header(name) => headers.contains_key(name),
            _ => true,
        })
    }

    /// The ledger judges the key's length and characters.
    pub(super) fn find(&self, facts: &Facts<'_>) -> Result<Option<String>, GatewayError> {
        let not_utf8 = |_| GatewayError::key_invalid("The key is not UTF-8.".into());
        for source in self.0.iter() {
            let key = match source {
                Source::Header(name) => from_header(facts.headers, name)?,
                _ => (source.find(facts)?)
                    .map(|key| String::from_utf8(key.into_owned()).map_err(not_utf8))
                    .transpose()?,
            };
            if key.as_ref().is_some_and(|key| !key.is_empty()) {
                return Ok(key);
            }
        }
        Ok(None)
    }
}

impl FromStr for KeySources {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let sources: Sources = list.parse()?;
        let repeats = |it: &_| matches!(it, Source::Address | Source::Const(_) | Source::Length(_));
        if sources.iter().any(repeats) {
            return Err("address, const: and length: would give different requests one key".into());
        }
        Ok(Self(sources))
    }
}

fn from_header(headers: &HeaderMap, name: &HeaderName) -> Result<Option<String>, GatewayError> {
    let mut key = None;
    for value in headers.get_all(name) {
        let invalid = |problem| GatewayError::key_invalid(format!("The header {name} {problem}."));
        let text = str::from_utf8(value.as_bytes()).map_err(|_| invalid("is not UTF-8"))?;
        let this = match text.strip_prefix('"') {
            Some(quoted) => unquote(quoted)
                .ok_or_else(|| invalid("is not one quoted string of printable ASCII"))?,
            None => text.to_owned(),
        };
        if *key.get_or_insert_with(|| this.clone()) != this {
            return Err(invalid("has two different keys"));
        }
    }
    Ok(key)
}

/// Reads a Structured Field string (RFC 9651), which must be all that is left.
fn unquote(after_opening_quote: &str) -> Option<String> {
    let mut key = String::new();
    let mut characters = after_opening_quote.chars();
    loop {
        match characters.next()? {
            '"' => return characters.next().is_none().then_some(key),
            '\\' => key.push(characters.next().filter(|escaped| matches!(escaped, '"' | '\\'))?),
            plain @ ' '..='~' => key.push(plain),
            _ => return None,
        }
    }
}
