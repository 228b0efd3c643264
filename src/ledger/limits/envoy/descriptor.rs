//! What one of Envoy's descriptors says, and what it asks of each kind of limit.

use envoy_types::pb::envoy::extensions::common::ratelimit::v3::{
    RateLimitDescriptor,
    rate_limit_descriptor::{Entry, RateLimitOverride},
};

use crate::{
    ledger::{
        Error,
        request::check::{self, Attributes},
    },
    policy::{Algorithm, Limit, MAX_ATTRIBUTES},
};

/// The key whose value names the cost that the hits are.
const COST: &str = "semel.cost";
/// The key that marks hits as already spent. Envoy itself sends no sign of `apply_on_stream_done`.
const SPENT: &str = "semel.spent";
/// A limit with this `cost` needs neither key, for descriptors that a control plane writes.
const OWN_HITS: &str = "hits_addend";

pub struct Descriptor {
    /// Every entry, whatever else its key means.
    pub attributes: Attributes,
    pub limit: Option<RateLimitOverride>,
    hits: u64,
    has_own_hits: bool,
    is_spent: bool,
    is_negative: bool,
}

/// What descriptors do to one subject's count.
#[derive(Clone, Copy, Default)]
pub struct Hits {
    /// These must fit. Unlike `None`, even 0 is refused when nothing is left.
    pub asked: Option<u64>,
    pub spent: u64,
    pub given_back: u64,
    /// The spent hits may belong to a request that has yet to run, so the call is refused if
    /// nothing was left before them.
    pub may_precede_work: bool,
}

impl Hits {
    pub fn combine(self, other: Self, by: fn(u64, u64) -> u64) -> Self {
        Self {
            asked: self.asked.into_iter().chain(other.asked).reduce(by),
            spent: by(self.spent, other.spent),
            given_back: by(self.given_back, other.given_back),
            may_precede_work: self.may_precede_work || other.may_precede_work,
        }
    }
}

impl Descriptor {
    pub fn read(descriptor: &RateLimitDescriptor, request_hits: u32) -> Result<Self, Error> {
        let RateLimitDescriptor { entries, limit, hits_addend, is_negative_hits } = descriptor;
        check::at_most("descriptors.entries", entries.len(), MAX_ATTRIBUTES, "entries")?;
        let mut attributes = Attributes::new();
        for Entry { key, value } in entries {
            if key.starts_with("semel.") && ![COST, SPENT].contains(&key.as_str()) {
                let key = check::excerpt(key);
                let problem = format!("has the key {key:?}; Semel knows {COST} and {SPENT}");
                return Err(Error::bad("descriptors.entries", problem));
            }
            // Envoy gives every action of one kind the same key, unless it is told otherwise.
            let append = |earlier: &mut String| earlier.extend([",", value]);
            attributes.entry(key.clone()).and_modify(append).or_insert_with(|| value.clone());
        }
        let is_spent = attributes.get(SPENT).map_or(Ok(false), |value| value.parse());
        Ok(Self {
            limit: *limit,
            hits: hits_addend.map_or(request_hits.max(1).into(), |own| own.value),
            has_own_hits: hits_addend.is_some(),
            is_spent: is_spent.map_err(|_| {
                Error::bad("descriptors.entries", format!("must have true or false for {SPENT}"))
            })?,
            is_negative: *is_negative_hits,
            attributes,
        })
    }

    /// The value of an entry, which is empty if the descriptor has no such entry.
    pub fn value(&self, key: &str) -> &str {
        self.attributes.get(key).map_or("", String::as_str)
    }

    /// What the descriptor does to a limit that it matches, or `None` if it passes that limit by.
    pub fn hits_for(&self, limit: &Limit) -> Option<Hits> {
        let (hits, is_spent) = match (limit.cost.as_deref(), self.attributes.get(COST)) {
            // Envoy does not say when work ends, so nothing would free the place.
            _ if limit.algorithm == Algorithm::Concurrent => return None,
            (None, None) => (self.hits, self.is_spent),
            (Some(name), Some(named)) if name == named => (self.hits, self.is_spent),
            (_, Some(_)) => return None,
            (Some(OWN_HITS), None) if self.has_own_hits && self.hits > 0 => (self.hits, true),
            (Some(_), None) => (0, self.is_spent),
        };
        Some(match (self.is_negative, is_spent) {
            (true, _) => Hits { given_back: hits, ..Hits::default() },
            (false, true) => {
                Hits { spent: hits, may_precede_work: !self.is_spent, ..Hits::default() }
            }
            (false, false) => Hits { asked: Some(hits), ..Hits::default() },
        })
    }
}
