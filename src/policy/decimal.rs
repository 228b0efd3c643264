//! Exact decimals, for amounts that a float would round.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

const MAX_BYTES: usize = 512;

/// An optional sign, digits and an optional fraction. Compares by value; displays as written.
#[derive(Clone, Debug)]
pub struct Decimal(Box<str>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a plain decimal of at most {MAX_BYTES} bytes, such as 2500.00")]
pub struct NotDecimal;

impl Decimal {
    /// Whether it is below zero, and a value that orders as its magnitude does.
    fn sign_and_magnitude(&self) -> (bool, (usize, &str, &str)) {
        let unsigned = self.0.trim_start_matches(['+', '-']);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
        let is_zero = whole.is_empty() && fraction.is_empty();
        (self.0.starts_with('-') && !is_zero, (whole.len(), whole, fraction))
    }
}

impl FromStr for Decimal {
    type Err = NotDecimal;

    fn from_str(text: &str) -> Result<Self, NotDecimal> {
        let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|b| b.is_ascii_digit());
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        if text.len() <= MAX_BYTES && unsigned.splitn(2, '.').all(is_digits) {
            Ok(Self(text.into()))
        } else {
            Err(NotDecimal)
        }
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self.sign_and_magnitude(), other.sign_and_magnitude()) {
            ((false, ours), (false, theirs)) => ours.cmp(&theirs),
            ((true, ours), (true, theirs)) => theirs.cmp(&ours),
            ((true, _), (false, _)) => Ordering::Less,
            ((false, _), (true, _)) => Ordering::Greater,
        }
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Decimal {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Decimal {}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
