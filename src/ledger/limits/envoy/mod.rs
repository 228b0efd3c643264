//! ShouldRateLimit, the one call of Envoy's rate-limit service. `docs/reference/envoy.md` has its
//! rules.
//!
//! Each [`descriptor`] is read, a [`selection`] of limits is made from all of them, those limits
//! are charged here, and [`response`] says in Envoy's terms where they stand.

mod descriptor;
mod response;
mod selection;

use std::sync::Arc;

use bytes::Bytes;
use envoy_types::pb::envoy::service::ratelimit::v3::{RateLimitRequest, RateLimitResponse};
use prost::Message;

use self::{descriptor::Descriptor, response::Standing, selection::Selection};
use super::meters::Reach;
use crate::{
    ledger::{Decision, Draft, Error, Namespaces, Stop, request::check},
    policy::Namespace,
    proto,
};

const MAX_DESCRIPTORS: usize = 64;
/// Values come from end users' headers, and Envoy may let a request through if its call fails. So
/// this is several times the 60 KiB of headers that Envoy accepts, and one value may use all of it.
const MAX_REQUEST_BYTES: usize = 512 << 10;

pub struct ShouldRateLimit {
    selection: Selection,
    namespace: Arc<Namespace>,
}

pub struct Judged {
    pub response: RateLimitResponse,
    pub refusal: Option<proto::Refusal>,
    /// The shadow limits that would have refused.
    pub shadowed: Vec<String>,
}

impl ShouldRateLimit {
    pub fn new(namespaces: &Namespaces, request: &RateLimitRequest) -> Result<Self, Error> {
        let RateLimitRequest { domain, descriptors, hits_addend } = request;
        let (_, namespace) = namespaces.named(domain)?;
        if descriptors.is_empty() {
            return Err(check::missing("descriptors"));
        }
        check::at_most("descriptors", descriptors.len(), MAX_DESCRIPTORS, "entries")?;
        check::at_most("descriptors", request.encoded_len(), MAX_REQUEST_BYTES, "bytes")?;
        let descriptors = descriptors.iter().map(|it| Descriptor::read(it, *hits_addend));
        let selection = Selection::new(namespace, &descriptors.collect::<Result<Vec<_>, _>>()?)?;
        Ok(Self { selection, namespace: namespace.clone() })
    }

    /// Whether all the call's hits are spent or given back, as they are when work is done.
    pub fn only_reports(&self) -> bool {
        self.selection.hits.iter().all(|hits| hits.asked.is_none())
    }
}

impl Decision for ShouldRateLimit {
    type Answer = Judged;

    fn roots(&self) -> Vec<Bytes> {
        self.selection.limits.roots().collect()
    }

    fn decide(&self, draft: &mut Draft) -> Result<Judged, Stop> {
        let Selection { limits, hits, by_descriptor } = &self.selection;
        let mut meters = limits.read(draft)?;
        let is_refused = meters.refusal(Reach::Work).is_some();
        if !is_refused {
            meters.charge(draft, Reach::Work, None)?;
            for (meter, hits) in meters.each_mut().zip(hits) {
                meter.give_back(draft, hits.given_back)?;
            }
        }
        for (meter, hits) in meters.each_mut().zip(hits) {
            meter.charge_spent(draft, hits.spent)?;
        }

        // The spent hits can make a refusal's wait longer.
        let refusal = meters.refusal(Reach::Work).filter(|_| is_refused);
        let standings: Vec<_> = meters.each_mut().map(|it| Standing::of(it, is_refused)).collect();
        let statuses = by_descriptor.iter().map(|selected| {
            response::status(selected.iter().filter_map(|index| standings[*index].as_ref()))
        });
        let (refusal, response) = match refusal {
            Some(refusal) => refusal.render(&self.namespace.errors, meters.headers()),
            None => (None, Some(proto::Response { headers: meters.headers(), ..<_>::default() })),
        };
        let response = response::of(is_refused, statuses.collect(), response.unwrap_or_default());
        Ok(Judged { response, refusal, shadowed: meters.shadowed })
    }

    /// A counter does not say who charged it, so deciding again could charge the call twice.
    fn is_repeatable(_: &Judged) -> bool {
        false
    }
}

/// A call that [only reports](ShouldRateLimit::only_reports). Nobody would send it again, so it is
/// treated as a Commit is.
pub struct Report(pub ShouldRateLimit);

impl Decision for Report {
    type Answer = Judged;

    const FINISHES: bool = true;

    fn roots(&self) -> Vec<Bytes> {
        self.0.roots()
    }

    fn decide(&self, draft: &mut Draft) -> Result<Judged, Stop> {
        self.0.decide(draft)
    }

    fn is_repeatable(answer: &Judged) -> bool {
        ShouldRateLimit::is_repeatable(answer)
    }
}
