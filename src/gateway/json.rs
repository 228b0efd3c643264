//! Finds one value in a JSON body, as it was written: an amount never passes through a float.

use std::iter;

use serde::de::IgnoredAny;

use super::error::GatewayError;

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// A body that is still blank after this much is taken for JSON.
pub const MAX_LEADING_BYTES: usize = 1024;

/// An RFC 6901 pointer.
#[derive(Clone, Debug, PartialEq)]
pub struct Pointer(Vec<String>);

/// Whether a body that starts so can hold anything to point at. `None` until that shows.
///
/// Content-Type is not asked, as many APIs parse a body whatever it says.
pub fn may_have_members(start: &[u8]) -> Option<bool> {
    if BYTE_ORDER_MARK.starts_with(start) {
        return None;
    }
    trim(start).first().map(|first| matches!(first, b'{' | b'['))
}

impl Pointer {
    pub fn parse(pointer: &str) -> Option<Self> {
        let steps = pointer.strip_prefix('/')?.split('/');
        Some(Self(steps.map(|step| step.replace("~1", "/").replace("~0", "~")).collect()))
    }

    /// A string's content, or a number's or boolean's text.
    pub fn text(&self, body: &[u8]) -> Result<Option<String>, GatewayError> {
        Ok(self.find(body)?.and_then(|value| match value[0] {
            b'{' | b'[' | b'n' => None,
            b'"' => serde_json::from_slice(value).ok(),
            _ => String::from_utf8(value.to_vec()).ok(),
        }))
    }

    /// An array's length. It is no [`Self::text`], or `[999]` would pass a ceiling as 1.
    pub fn length(&self, body: &[u8]) -> Result<Option<String>, GatewayError> {
        let array = self.find(body)?.filter(|value| value[0] == b'[');
        Ok(array.map(|array| items(array).count().to_string()))
    }

    fn find<'a>(&self, body: &'a [u8]) -> Result<Option<&'a [u8]>, GatewayError> {
        let Some((mut value, rest)) = split_first_value(trim(body)) else { return Ok(None) };
        for step in &self.0 {
            let inner = match value[0] {
                b'{' => member(value, step)?,
                b'[' => step.parse().ok().and_then(|index| items(value).nth(index)),
                _ => None,
            };
            let Some(inner) = inner else { return Ok(None) };
            value = inner;
        }
        // Such a body is not valid JSON, but Go's decoder and Jackson would find the value in it.
        if !rest.trim_ascii().is_empty() {
            let message = "Send nothing after the body's JSON value.";
            return Err(GatewayError::ambiguous(message.into()));
        }
        Ok(Some(value))
    }
}

/// Parsers disagree on which of two members counts, and Go's also ignores letter case.
fn member<'a>(object: &'a [u8], wanted: &str) -> Result<Option<&'a [u8]>, GatewayError> {
    let folded = |name: &str| name.to_lowercase().to_uppercase();
    let wanted_folded = folded(wanted);
    let mut found = None;
    let mut items = items(object);
    while let Some((name, value)) = items.next().zip(items.next()) {
        let Ok(name) = serde_json::from_slice::<String>(name) else { continue };
        if folded(&name) == wanted_folded && (found.replace(value).is_some() || name != wanted) {
            let message = format!("Send the JSON member {wanted} once, in that letter case.");
            return Err(GatewayError::ambiguous(message));
        }
    }
    Ok(found)
}

/// The texts of a valid array's values, or of a valid object's names and values in turn.
fn items(container: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = container;
    iter::from_fn(move || {
        let after_separator = rest.trim_ascii_start().get(1..)?.trim_ascii_start();
        let (item, after_item) = split_first_value(after_separator)?;
        rest = after_item;
        Some(item)
    })
}

/// The valid JSON value with which a text starts, and what follows it.
fn split_first_value(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut values = serde_json::Deserializer::from_slice(text).into_iter();
    let IgnoredAny = values.next()?.ok()?;
    Some(text.split_at(values.byte_offset()))
}

fn trim(body: &[u8]) -> &[u8] {
    body.strip_prefix(BYTE_ORDER_MARK).unwrap_or(body).trim_ascii_start()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(pointer: &str, body: &str) -> Result<Option<String>, GatewayError> {
        Pointer::parse(pointer).unwrap().text(body.as_bytes())
    }

    #[test]
    fn values_are_found_as_written() {
        let body = "\u{feff} { \"a/b\" : [ true , {\"x\":\"\\u00e9,}\"} , [ ] ] ,\r\n\
                    \"\\u0061mount\":10000.00000000000000000001, \"none\": null }\n";
        for (pointer, expected) in [
            ("/amount", Some("10000.00000000000000000001")),
            ("/a~1b", None),
            ("/a~1b/0", Some("true")),
            ("/a~1b/1/x", Some("é,}")),
            ("/a~1b/1", None),
            ("/a~1b/3", None),
            ("/none", None),
            ("/amount/x", None),
            ("/other", None),
        ] {
            assert_eq!(find(pointer, body).unwrap().as_deref(), expected, "{pointer}");
        }
    }

    #[test]
    fn only_an_array_has_a_length() {
        for (body, expected) in [("[[1,[2,3],4]]", Some("3")), ("[[ ]]", Some("0")), ("[7]", None)]
        {
            let length = Pointer::parse("/0").unwrap().length(body.as_bytes());
            assert_eq!(length.unwrap().as_deref(), expected, "{body}");
        }
    }

    #[test]
    fn a_body_that_is_not_json_has_no_values() {
        for body in ["", "amount=1", r#"{"amount":1"#, r#"{"line":1} {"amount":2}"#] {
            assert_eq!(find("/amount", body).unwrap(), None, "{body}");
        }
    }

    #[test]
    fn a_member_that_parsers_would_read_differently_is_refused() {
        assert!(find("/amount", r#"{"amount":1,"amount":99999}"#).is_err());
        assert!(find("/amount", r#"{"amount":1,"AMOUNT":99999}"#).is_err());
        assert!(find("/amount", r#"{"Amount":99999}"#).is_err());
        assert!(find("/a/b", r#"{"a":{"b":1},"a":{"b":2}}"#).is_err());
        assert!(find("/amount", r#"{"amount":1,"note":1,"note":2}"#).is_ok());
    }

    #[test]
    fn the_first_bytes_tell_whether_to_read_on() {
        assert_eq!(may_have_members(b"\xEF\xBB"), None);
        assert_eq!(may_have_members(b"\xEF\xBB\xBF \n"), None);
        assert_eq!(may_have_members(b"\xEF\xBB\xBF {"), Some(true));
        assert_eq!(may_have_members(b"--boundary"), Some(false));
    }
}
