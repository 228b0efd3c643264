//! The key of a request: bare, or a quoted string as the IETF's Idempotency-Key draft has it.

use http::{HeaderMap, HeaderName};

use super::error::GatewayError;

/// The ledger judges the key's length and characters.
pub fn read(headers: &HeaderMap, name: &HeaderName) -> Result<Option<String>, GatewayError> {
    let mut key = None;
    for value in headers.get_all(name) {
        let invalid = |problem| GatewayError::key_invalid(format!("The header {name} {problem}."));
        let text = str::from_utf8(value.as_bytes()).map_err(|_| invalid("is not UTF-8"))?;
        let this = match text.strip_prefix('"') {
            Some(quoted) => unquote(quoted).ok_or_else(|| invalid("is not one quoted string"))?,
            None => text.to_owned(),
        };
        if *key.get_or_insert_with(|| this.clone()) != this {
            return Err(invalid("has two different keys"));
        }
    }
    Ok(key)
}

fn unquote(after_opening_quote: &str) -> Option<String> {
    let mut key = String::new();
    let mut characters = after_opening_quote.chars();
    loop {
        match characters.next()? {
            '"' => return characters.next().is_none().then_some(key),
            '\\' => key.push(characters.next().filter(|escaped| matches!(escaped, '"' | '\\'))?),
            plain => key.push(plain),
        }
    }
}

#[cfg(test)]
mod tests {
    use http::HeaderValue;

    use super::*;

    fn key(values: &[&[u8]]) -> Result<Option<String>, GatewayError> {
        let name = HeaderName::from_static("idempotency-key");
        let values = values.iter().map(|value| HeaderValue::from_bytes(value).unwrap());
        read(&values.map(|value| (name.clone(), value)).collect(), &name)
    }

    #[test]
    fn bare_and_quoted_are_one_key() {
        assert_eq!(key(&[br#"a"b\c"#, br#""a\"b\\c""#]).unwrap().unwrap(), r#"a"b\c"#);
        assert_eq!(key(&["clé".as_bytes()]).unwrap().unwrap(), "clé");
        assert_eq!(key(&[]).unwrap(), None);
    }

    #[test]
    fn a_key_that_could_be_read_in_two_ways_is_refused() {
        assert!(key(&[b"a", b"b"]).is_err());
        for value in [&br#""a", "b""#[..], br#""a"#, br#""a\n""#, b"\xff"] {
            assert!(key(&[value]).is_err(), "{value:?}");
        }
    }
}
