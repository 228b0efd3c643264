//! Costs as HTTP carries them: estimates in a request, and true costs in a response.

use std::collections::BTreeMap;

use http::{HeaderMap, header::TRAILER};

use super::{
    error::GatewayError,
    headers::{self, SEMEL_COST},
};
use crate::client::Attempt;

/// Every language's integers hold this many digits exactly.
const MAX_DIGITS: usize = 15;
const MAX_NAME_BYTES: usize = 64;
const MAX_NAMES: usize = 16;

/// Marks a response whose `Trailer` header said that its cost comes last.
#[derive(Clone)]
pub struct CostComesLast;

pub fn is_cost_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
}

pub fn estimate(name: &str, text: &str) -> Result<u64, GatewayError> {
    amount(text).ok_or_else(|| {
        GatewayError::bad_request(format!(
            "The estimate of {name} must be a whole number of at most {MAX_DIGITS} digits."
        ))
    })
}

pub fn announces_cost(response: &HeaderMap) -> bool {
    headers::list(response, &TRAILER).any(|name| name.eq_ignore_ascii_case(SEMEL_COST.as_ref()))
}

/// Passes on what Semel-Cost says in a response's head or trailers.
pub fn state_true_costs(response: &HeaderMap, attempt: &Attempt) {
    for (name, amount) in true_costs(response) {
        attempt.set_cost(name, amount);
    }
}

/// A malformed item leaves its estimate standing.
fn true_costs(response: &HeaderMap) -> BTreeMap<&str, u64> {
    let mut costs = BTreeMap::new();
    for item in headers::list(response, &SEMEL_COST).filter(|item| !item.is_empty()) {
        match parse_item(item) {
            Some((name, amount)) if costs.len() < MAX_NAMES || costs.contains_key(name) => {
                costs.insert(name, amount);
            }
            _ => {
                let item = item[..item.len().min(100)].escape_ascii();
                tracing::warn!(%item, "an item of Semel-Cost is ignored");
            }
        }
    }
    costs
}

fn parse_item(item: &[u8]) -> Option<(&str, u64)> {
    let (name, text) = str::from_utf8(item).ok()?.split_once('=')?;
    is_cost_name(name).then_some(name).zip(amount(text))
}

fn amount(text: &str) -> Option<u64> {
    let is_digits = text.len() <= MAX_DIGITS && text.bytes().all(|byte| byte.is_ascii_digit());
    text.parse().ok().filter(|_| is_digits)
}

#[cfg(test)]
mod tests {
    use super::{super::headers::tests::parse, *};

    #[test]
    fn names_past_the_sixteenth_are_ignored_but_an_earlier_name_can_still_change() {
        let items: Vec<_> = (0..20).map(|number| format!("cost{number}=1")).collect();
        let response = parse(&[&format!("Semel-Cost: {}, cost0=2", items.join(","))]);
        let costs = true_costs(&response);
        assert_eq!((costs.len(), costs["cost0"], costs.get("cost16")), (16, 2, None));
    }
}
