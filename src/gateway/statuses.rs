//! A set of HTTP statuses, such as `409,5xx`.

use std::{ops::RangeInclusive, str::FromStr};

use http::StatusCode;

#[derive(Clone, Debug)]
pub struct Statuses(Vec<RangeInclusive<u16>>);

impl Statuses {
    pub(super) fn contains(&self, status: StatusCode) -> bool {
        self.0.iter().any(|range| range.contains(&status.as_u16()))
    }
}

impl FromStr for Statuses {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let items = list.split(',').map(str::trim).filter(|item| !item.is_empty());
        items.map(range).collect::<Result<_, _>>().map(Self)
    }
}

/// A success is always committed: freeing its key would run the work again.
fn range(item: &str) -> Result<RangeInclusive<u16>, String> {
    match item.strip_suffix("xx").unwrap_or(item).parse() {
        Ok(class @ 3..=5) if item.ends_with("xx") => Ok(class * 100..=class * 100 + 99),
        Ok(status @ 300..=599) if !item.ends_with("xx") => Ok(status..=status),
        _ => Err(format!("{item:?} is neither a status from 300 to 599 nor 3xx, 4xx or 5xx")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn members(list: &str) -> Vec<u16> {
        let statuses: Statuses = list.parse().unwrap();
        (100..1000).filter(|code| statuses.contains(StatusCode::from_u16(*code).unwrap())).collect()
    }

    #[test]
    fn a_list_holds_statuses_and_classes() {
        assert_eq!(members("409, 5xx"), [409].into_iter().chain(500..600).collect::<Vec<_>>());
        assert!(members("").is_empty());
    }

    #[test]
    fn successes_and_nonsense_are_refused() {
        for list in ["200", "2xx", "5", "500xx", "600", "five"] {
            assert!(list.parse::<Statuses>().is_err(), "{list}");
        }
    }
}
