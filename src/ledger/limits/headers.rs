//! The headers that tell an end user where their limits stand.

use super::allowance::Allowance;
use crate::{
    ledger::refusal::header,
    policy::{Limit, MAX_COUNT},
    proto,
};

/// `RateLimit-Policy` and `RateLimit` of the IETF draft, with one list member for each limit.
pub fn rate_limit_headers<'a>(
    limits: impl Iterator<Item = (&'a Limit, &'a Allowance)>,
) -> Vec<proto::Header> {
    let (policies, states): (Vec<_>, Vec<_>) = limits
        .map(|(Limit { name, .. }, allowance)| {
            let quota = allowance.max.min(MAX_COUNT);
            let remaining = allowance.remaining().min(MAX_COUNT);
            let reset = allowance.reset_after().div_ceil(1000);
            let measure = match allowance.window() {
                Some(window) => format!("w={}", window / 1000),
                None => r#"qu="concurrent-requests""#.to_owned(),
            };
            (
                format!("\"{name}\";q={quota};{measure}"),
                format!("\"{name}\";r={remaining};t={reset}"),
            )
        })
        .unzip();
    if policies.is_empty() {
        return Vec::new();
    }
    vec![header("RateLimit-Policy", policies.join(", ")), header("RateLimit", states.join(", "))]
}
