//! The path as the ledger is told it.
//!
//! If the upstream could route a path elsewhere than the policy does, a payout could pass as an
//! exempt request, slip a limit, or run again under a second spelling. So equal spellings become
//! one, and those that servers disagree on are refused.

use http::{Method, Uri};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};

use super::{error::GatewayError, query};

/// What RFC 3986 does not allow in a segment.
const ENCODED: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'#')
    .add(b'%')
    .add(b'/')
    .add(b'<')
    .add(b'>')
    .add(b'?')
    .add(b'[')
    .add(b'\\')
    .add(b']')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');

/// The path in one spelling, with its query as it came.
pub fn canonical(uri: &Uri, allow_ambiguous: bool) -> Result<String, GatewayError> {
    let refuse = |what| Err(GatewayError::ambiguous(format!("The path must not have {what}.")));
    let path = uri.path();
    let Some(segments) = path.strip_prefix('/') else {
        return Err(GatewayError::ambiguous("The path must start with a slash.".into()));
    };
    if !allow_ambiguous && (path.contains("//") || path.contains(';')) {
        return refuse("a doubled slash or a semicolon");
    }

    let mut canonical = String::with_capacity(path.len());
    for segment in segments.split('/') {
        let segment: Vec<u8> = percent_decode_str(segment).collect();
        if segment.split(is_slash).any(is_dot_segment) || segment.contains(&0) {
            return refuse("a dot segment or a NUL");
        }
        if !allow_ambiguous && segment.iter().any(is_slash) {
            return refuse("a backslash or an encoded slash");
        }
        canonical.push('/');
        canonical.extend(percent_encode(&segment, ENCODED));
    }
    canonical.extend(uri.query().into_iter().flat_map(|query| ["?", query]));
    Ok(canonical)
}

/// Laravel, Symfony and Express's method-override take `?_method=` for the request's method.
pub fn refuse_method_override(uri: &Uri, method: &Method) -> Result<(), GatewayError> {
    let mut overrides = query::values(uri.query().unwrap_or_default(), "_method");
    if overrides.any(|other| !other.eq_ignore_ascii_case(method.as_str().as_bytes())) {
        return Err(GatewayError::ambiguous("Send the real method, in place of _method.".into()));
    }
    Ok(())
}

fn is_slash(byte: &u8) -> bool {
    matches!(byte, b'/' | b'\\')
}

/// Servlet containers drop `;parameters` before they resolve dots.
fn is_dot_segment(segment: &[u8]) -> bool {
    matches!(segment.split(|byte| *byte == b';').next(), Some(b"." | b".."))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn told(target: &str, allow_ambiguous: bool) -> Option<String> {
        canonical(&target.parse().unwrap(), allow_ambiguous).ok()
    }

    #[test]
    fn equal_spellings_become_one() {
        for (target, expected) in [
            ("/", "/"),
            ("/payouts/?to=%2f//..", "/payouts/?to=%2f//.."),
            ("/p%61youts%3Asearch", "/payouts:search"),
            ("/caf%c3%a9/a%3fb%25", "/caf%C3%A9/a%3Fb%25"),
            ("/café", "/caf%C3%A9"),
            ("/.well-known/a..b", "/.well-known/a..b"),
            ("http://api.example/payouts", "/payouts"),
        ] {
            assert_eq!(told(target, false).as_deref(), Some(expected));
        }
    }

    #[test]
    fn dot_segments_are_always_refused() {
        for rest in ["..", ".", "%2e%2E", "..;x", "x%2F..", "x\\..", "..%5Cx", "%00"] {
            assert_eq!(told(&format!("/auth/{rest}/payouts"), true), None, "{rest}");
        }
        assert_eq!(told("*", true), None);
    }

    #[test]
    fn forms_that_only_some_servers_normalise_are_refused_unless_allowed() {
        for target in ["//payouts", "/shops%2F1/invoices", "/shops%5C1", "/payouts;x=1"] {
            assert_eq!(told(target, false), None);
            assert_eq!(told(target, true).as_deref(), Some(target));
        }
    }
}
