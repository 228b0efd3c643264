//! Where a request's key, scope, attributes and estimates come from.

use std::{borrow::Cow, net::IpAddr, str::FromStr};

use http::{
    HeaderMap, HeaderName,
    header::{CONTENT_TYPE, COOKIE},
};
use sha2::{Digest, Sha256};

use super::{
    address,
    error::GatewayError,
    headers,
    json::{self, Pointer},
    query,
};

/// The longest scope or attribute that the ledger takes.
const MAX_VALUE_BYTES: usize = 512;

/// A list, of which the first that is present and not empty wins.
#[derive(Clone, Debug)]
pub struct Sources(pub(super) Vec<Source>);

#[derive(Clone, Debug)]
pub(super) enum Source {
    Header(HeaderName),
    Cookie(String),
    Query(String),
    Json(Pointer),
    Length(Pointer),
    Auth(HeaderName),
    Address,
    Const(String),
}

/// What sources read.
pub struct Facts<'a> {
    pub headers: &'a HeaderMap,
    pub query: &'a str,
    pub auth_reply: &'a HeaderMap,
    pub address: IpAddr,
    pub body: &'a [u8],
}

impl Sources {
    pub(super) fn iter(&self) -> impl Iterator<Item = &Source> {
        self.0.iter()
    }

    pub(super) fn find(&self, facts: &Facts<'_>) -> Result<Option<String>, GatewayError> {
        for source in &self.0 {
            if let Some(value) = source.find(facts)?.filter(|value| !value.is_empty()) {
                return Ok(Some(as_text(&value)));
            }
        }
        Ok(None)
    }

    pub fn reads_auth_reply(&self) -> bool {
        self.0.iter().any(|source| matches!(source, Source::Auth(_)))
    }

    pub(super) fn reads_body(&self) -> bool {
        self.0.iter().any(|source| matches!(source, Source::Json(_) | Source::Length(_)))
    }

    pub(super) fn request_headers(&self) -> impl Iterator<Item = &HeaderName> {
        self.0.iter().filter_map(|source| match source {
            Source::Header(name) => Some(name),
            _ => None,
        })
    }
}

impl Source {
    pub(super) fn find<'a>(
        &'a self,
        facts: &Facts<'a>,
    ) -> Result<Option<Cow<'a, [u8]>>, GatewayError> {
        let owned = |text: String| Cow::from(text.into_bytes());
        Ok(match self {
            Self::Header(name) => headers::single(facts.headers, name)?.map(Cow::from),
            Self::Cookie(name) => cookie(facts.headers, name)?.map(Cow::from),
            Self::Query(name) => parameter(facts.query, name)?.map(Cow::from),
            Self::Json(pointer) => pointer.text(only_json(facts)?)?.map(owned),
            Self::Length(pointer) => pointer.length(only_json(facts)?)?.map(owned),
            Self::Auth(name) => headers::single(facts.auth_reply, name)?.map(Cow::from),
            Self::Address => Some(owned(address::subject(facts.address))),
            Self::Const(text) => Some(text.as_bytes().into()),
        })
    }
}

/// Refuses JSON in which a parser that obeys the Content-Type could find other values. As a form,
/// `{"amount":1,"note":"&amount=999&"}` has an amount of 999. In UTF-7, `+AGE-mount` is `amount`,
/// and parsers ignore any punctuation in that charset's name.
fn only_json<'a>(facts: &Facts<'a>) -> Result<&'a [u8], GatewayError> {
    let letters: String = (facts.headers.get_all(CONTENT_TYPE).into_iter())
        .flat_map(|line| line.as_bytes())
        .filter(|byte| byte.is_ascii_alphanumeric())
        .map(|byte| char::from(byte.to_ascii_lowercase()))
        .collect();
    let is_form = letters.contains("xwwwformurlencoded") && facts.body.contains(&b'&');
    if (is_form || letters.contains("utf7")) && json::may_have_members(facts.body) == Some(true) {
        let message = "Send a JSON body as application/json, in UTF-8.";
        return Err(GatewayError::ambiguous(message.into()));
    }
    Ok(facts.body)
}

fn cookie<'a>(headers: &'a HeaderMap, name: &str) -> Result<Option<&'a [u8]>, GatewayError> {
    let lines = headers.get_all(COOKIE).into_iter();
    let pairs = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
    let values = pairs.filter_map(|pair| {
        let after_name = pair.trim_ascii().strip_prefix(name.as_bytes())?;
        let value = after_name.trim_ascii_start().strip_prefix(b"=")?.trim_ascii_start();
        Some(value.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\"")).unwrap_or(value))
    });
    headers::only(values, || format!("The request has different values for the cookie {name}."))
}

fn parameter(query: &str, name: &str) -> Result<Option<Vec<u8>>, GatewayError> {
    let complaint = || format!("The request has different values for the parameter {name}.");
    headers::only(query::values(query, name), complaint)
}

/// Cutting a value short or mending its UTF-8 would make two scopes one, so it is hashed instead.
fn as_text(value: &[u8]) -> String {
    match str::from_utf8(value) {
        Ok(text) if text.len() <= MAX_VALUE_BYTES => text.to_owned(),
        _ => format!("sha256:{}", hex::encode(Sha256::digest(value))),
    }
}

impl FromStr for Sources {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        list.split(',').map(|source| source.trim().parse()).collect::<Result<_, _>>().map(Self)
    }
}

impl FromStr for Source {
    type Err = String;

    fn from_str(source: &str) -> Result<Self, String> {
        let header = |name: &str| name.parse().map_err(|_| format!("{name:?} is no header name"));
        match source.split_once(':').filter(|(_, argument)| !argument.is_empty()) {
            Some(("header", name)) => header(name).map(Self::Header),
            Some(("auth", name)) => header(name).map(Self::Auth),
            Some(("cookie", name)) => Ok(Self::Cookie(name.into())),
            Some(("query", name)) => Ok(Self::Query(name.into())),
            Some(("const", text)) => Ok(Self::Const(text.into())),
            Some((kind @ ("json" | "length"), pointer)) => Pointer::parse(pointer)
                .map(if kind == "json" { Self::Json } else { Self::Length })
                .ok_or_else(|| format!("a JSON pointer starts with a slash: {kind}:/{pointer}")),
            None if source == "address" => Ok(Self::Address),
            _ => Err(format!(
                "{source:?} is none of header:NAME, cookie:NAME, query:NAME, json:POINTER, \
                 length:POINTER, auth:HEADER, address and const:TEXT"
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{super::headers::tests::parse, *};

    fn find(sources: &str, lines: &[&str]) -> Result<Option<String>, GatewayError> {
        sources.parse::<Sources>().unwrap().find(&Facts {
            headers: &parse(lines),
            query: "",
            auth_reply: &parse(&["X-Merchant: from-auth"]),
            address: [192, 0, 2, 1].into(),
            body: br#"{"shop":"from-body"}"#,
        })
    }

    #[test]
    fn the_first_source_that_is_present_wins() {
        let list = "header:X-Api-Key, cookie:session, address";
        for (sources, lines, expected) in [
            (list, &["X-Api-Key: k", "Cookie: session=s"][..], Some("k")),
            (list, &["X-Api-Key: ", "Cookie: session2=x; session=\"s=\""], Some("s=")),
            (list, &["Cookie: my_session=x"], Some("192.0.2.1")),
            ("auth:X-Merchant", &["X-Merchant: forged"], Some("from-auth")),
            ("auth:X-Plan", &["X-Plan: forged"], None),
            ("json:/none,json:/shop", &[], Some("from-body")),
            ("const:a:b", &[], Some("a:b")),
        ] {
            assert_eq!(find(sources, lines).unwrap().as_deref(), expected, "{sources} {lines:?}");
        }
    }

    #[test]
    fn values_that_the_ledger_cannot_take_stay_distinct() {
        let long = "x".repeat(MAX_VALUE_BYTES);
        assert_eq!(as_text(long.as_bytes()), long);
        assert_ne!(as_text(format!("{long}1").as_bytes()), as_text(format!("{long}2").as_bytes()));
        assert_ne!(as_text(b"\xfe"), as_text(b"\xff"));
    }

    #[test]
    fn a_mistyped_source_is_named() {
        for (list, complaint) in [
            ("address,heder:A", "\"heder:A\" is none of"),
            ("const:", "\"const:\" is none of"),
            ("header:a b", "\"a b\" is no header name"),
            ("json:amount", "json:/amount"),
        ] {
            assert!(list.parse::<Sources>().unwrap_err().contains(complaint), "{list}");
        }
    }
}
