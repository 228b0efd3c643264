//! The size limits of the API. Each refusal names the field and the limit.

use std::{collections::BTreeMap, ops::RangeInclusive, time::Duration};

use crate::{
    ledger::Error,
    policy::{HOLD_RANGE, MAX_ATTRIBUTE_BYTES, MAX_ATTRIBUTES},
    proto,
};

pub const MAX_BATCH_ITEMS: usize = 1000;
pub const MAX_CLAIMS: usize = 16;
pub const MAX_RULES: usize = 16;
const MAX_COSTS: usize = 32;
const MAX_TEXT_BYTES: usize = MAX_ATTRIBUTE_BYTES;
const MAX_PATH_BYTES: usize = 8 << 10;
const MAX_LABEL_BYTES: usize = 2 << 10;
const MAX_CHECKPOINT_BYTES: usize = 64 << 10;
const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 1000;
/// The end of the year 9999, where protobuf's timestamps end.
const LAST_SECOND: i64 = 253_402_300_799;

pub type Attributes = BTreeMap<String, String>;
pub type Costs = BTreeMap<String, u64>;

pub fn at_most(field: &str, found: usize, limit: usize, unit: &str) -> Result<(), Error> {
    if found > limit {
        return Err(Error::bad(field, format!("has {found} {unit}; the limit is {limit}")));
    }
    Ok(())
}

pub fn text(field: &str, text: &str) -> Result<(), Error> {
    at_most(field, text.len(), MAX_TEXT_BYTES, "bytes")
}

pub fn required_text(field: &str, value: &str) -> Result<(), Error> {
    if value.is_empty() { Err(missing(field)) } else { text(field, value) }
}

/// As much of a caller's text as an error may quote. A status must fit in HTTP/2 headers.
pub fn excerpt(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]
}

pub fn missing(field: &str) -> Error {
    Error::bad(field, "is required")
}

pub fn path(field: &str, path: &str) -> Result<(), Error> {
    at_most(field, path.len(), MAX_PATH_BYTES, "bytes")
}

pub fn key(key: Option<proto::Key>) -> Result<proto::Key, Error> {
    let key = key.ok_or_else(|| missing("key"))?;
    required_text("key.scope", &key.scope)?;
    text("key.method", &key.method)?;
    path("key.path", &key.path)?;
    Ok(key)
}

pub fn attributes(field: &str, attributes: &Attributes) -> Result<(), Error> {
    at_most(field, attributes.len(), MAX_ATTRIBUTES, "entries")?;
    attributes.iter().try_for_each(|(name, value)| {
        at_most(field, name.len(), MAX_TEXT_BYTES, "bytes in one name")?;
        at_most(field, value.len(), MAX_TEXT_BYTES, "bytes in one value")
    })
}

pub fn costs(costs: &Costs) -> Result<(), Error> {
    at_most("costs", costs.len(), MAX_COSTS, "entries")?;
    costs
        .keys()
        .try_for_each(|name| at_most("costs", name.len(), MAX_TEXT_BYTES, "bytes in one name"))
}

/// An empty value counts as missing. Otherwise all callers without a value would share one count.
pub fn attribute<'a>(attributes: &'a Attributes, name: &str, rule: &str) -> Result<&'a str, Error> {
    let value = attributes.get(name).map(String::as_str).filter(|value| !value.is_empty());
    value.ok_or_else(|| Error::bad("attributes", format!("lacks {name:?}, which {rule:?} needs")))
}

pub fn labels(labels: &Attributes) -> Result<(), Error> {
    let bytes = labels.iter().map(|(name, value)| name.len() + value.len()).sum();
    at_most("labels", bytes, MAX_LABEL_BYTES, "bytes")
}

pub fn checkpoint(checkpoint: &proto::Checkpoint) -> Result<(), Error> {
    at_most("checkpoint.data", checkpoint.data.len(), MAX_CHECKPOINT_BYTES, "bytes")
}

pub fn timestamp(field: &str, time: &prost_types::Timestamp) -> Result<(), Error> {
    if !(0..=LAST_SECOND).contains(&time.seconds) || !(0..1_000_000_000).contains(&time.nanos) {
        return Err(Error::bad(field, "must be a time in the years 1970 to 9999"));
    }
    Ok(())
}

pub fn hold(hold: Option<prost_types::Duration>) -> Result<Option<Duration>, Error> {
    duration("hold", hold, HOLD_RANGE)
}

pub fn duration(
    field: &str,
    duration: Option<prost_types::Duration>,
    range: RangeInclusive<Duration>,
) -> Result<Option<Duration>, Error> {
    let Some(prost_types::Duration { seconds, nanos }) = duration else { return Ok(None) };
    match (u64::try_from(seconds), u32::try_from(nanos)) {
        (Ok(seconds), Ok(nanos)) if range.contains(&Duration::new(seconds, nanos)) => {
            Ok(Some(Duration::new(seconds, nanos)))
        }
        _ => {
            Err(Error::bad(field, format!("must be from {:?} to {:?}", range.start(), range.end())))
        }
    }
}

pub fn page_size(asked: i32) -> Result<usize, Error> {
    match usize::try_from(asked) {
        Ok(0) => Ok(DEFAULT_PAGE_SIZE),
        Ok(asked) => Ok(asked.min(MAX_PAGE_SIZE)),
        Err(_) => Err(Error::bad("page_size", "must not be negative")),
    }
}
