//! Which limits a call's descriptors select, for which subjects, and with how many hits.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_response::rate_limit::Unit;

use super::{
    descriptor::{Descriptor, Hits},
    response::unit_of,
};
use crate::{
    ledger::{
        Error,
        format::keys::Subject,
        limits::demand::{Demand, Limits},
        request::{
            Endpoint,
            check::{self, Attributes},
        },
    },
    policy::{Limit, Namespace},
};

/// Stands for an empty value in a subject, where it would count as missing. No header has a NUL.
const EMPTY: &str = "\0";

#[derive(Default)]
pub struct Selection {
    pub limits: Limits,
    /// The hits of each of `limits`.
    pub hits: Vec<Hits>,
    /// For each descriptor, which of `limits` it selects.
    pub by_descriptor: Vec<Vec<usize>>,
}

/// One subject of one limit, with what the descriptors so far have said of it.
struct Selected<'a> {
    limit: &'a Arc<Limit>,
    subject: Subject,
    /// Each attribute is from the first descriptor that has it.
    attributes: Attributes,
    max: Option<u32>,
    /// The hits of the descriptors that have these very entries.
    hits: BTreeMap<&'a Attributes, Hits>,
}

impl Selection {
    pub fn new(namespace: &Namespace, descriptors: &[Descriptor]) -> Result<Self, Error> {
        let (mut selection, mut selected) = (Self::default(), Vec::new());
        for descriptor in descriptors {
            check_unit(namespace, descriptor)?;
            selection.by_descriptor.push(select(namespace, descriptor, &mut selected)?);
        }
        for Selected { limit, attributes, max, hits, .. } in selected {
            // Descriptors that differ describe the same request, which must be counted once.
            let hits = hits.into_values().fold(Hits::default(), |a, b| a.combine(b, u64::max));
            let mut demand = Demand::of_subject(namespace, limit, &attributes)?;
            demand.amount = hits.asked.unwrap_or(0);
            demand.needed = hits.asked.map_or(hits.may_precede_work.into(), |asked| asked.max(1));
            demand.terms.max = max.map_or(demand.terms.max, u64::from);
            selection.limits.0.push(demand);
            selection.hits.push(hits);
        }
        Ok(selection)
    }
}

/// Adds the descriptor to each subject that it selects, and returns the indices of those subjects.
fn select<'a>(
    namespace: &'a Namespace,
    descriptor: &'a Descriptor,
    selected: &mut Vec<Selected<'a>>,
) -> Result<Vec<usize>, Error> {
    let (endpoint, _) =
        Endpoint::of(namespace, descriptor.value("method"), descriptor.value("path"));
    let (target, entries) = (endpoint.target(namespace), &descriptor.attributes);
    let mut indices = Vec::new();
    for limit in namespace.limits.iter().filter(|limit| limit.applies(&target, entries)) {
        let Some(hits) = descriptor.hits_for(limit) else { continue };
        let readings = limit.with_parameters(&namespace.paths, &target, entries);
        for attributes in readings.filter_map(|attributes| with_subject(limit, attributes)) {
            let subject = Demand::of_subject(namespace, limit, &attributes)?.subject;
            let index = selected.iter().position(|it| it.subject == subject).unwrap_or_else(|| {
                let (attributes, hits) = Default::default();
                selected.push(Selected { limit, subject, attributes, max: None, hits });
                selected.len() - 1
            });
            check::at_most("descriptors", selected.len(), check::MAX_RULES, "subjects or more")?;
            // Two readings of a path can name one subject.
            if !indices.contains(&index) {
                indices.push(index);
                selected[index].add(descriptor, attributes, hits);
            }
        }
    }
    Ok(indices)
}

/// Returns `None` if the attributes lack a value that the limit counts by.
fn with_subject(limit: &Limit, attributes: Cow<Attributes>) -> Option<Attributes> {
    limit.per.iter().all(|name| attributes.contains_key(name)).then(|| {
        let mut attributes = attributes.into_owned();
        for (name, value) in &mut attributes {
            if value.is_empty() && limit.per.contains(name) {
                value.push_str(EMPTY);
            }
        }
        attributes
    })
}

impl<'a> Selected<'a> {
    fn add(&mut self, descriptor: &'a Descriptor, mut attributes: Attributes, hits: Hits) {
        attributes.append(&mut self.attributes);
        self.attributes = attributes;
        let own = descriptor.limit.filter(|own| own.unit == unit_of(self.limit) as i32);
        self.max = self.max.or(own.map(|own| own.requests_per_unit));
        let sum = self.hits.entry(&descriptor.attributes).or_default();
        *sum = sum.combine(hits, u64::saturating_add);
    }
}

/// A descriptor's `limit` that could replace no maximum would be ignored without a sign.
///
/// This looks at every limit, because an end user's path and headers decide which are selected, and
/// Envoy may let a request through if its call fails.
fn check_unit(namespace: &Namespace, descriptor: &Descriptor) -> Result<(), Error> {
    let Some(own) = descriptor.limit else { return Ok(()) };
    let unit = Unit::try_from(own.unit).unwrap_or(Unit::Unknown);
    if unit != Unit::Unknown && namespace.limits.iter().any(|limit| unit_of(limit) == unit) {
        return Ok(());
    }
    let unit = unit.as_str_name();
    let problem = format!("is per {unit}, but the namespace has no limit with that unit");
    Err(Error::bad("descriptors.limit", problem))
}
