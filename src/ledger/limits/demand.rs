//! What one call asks of its limits: which limits apply, for which subjects, and how much.

use std::sync::Arc;

use bytes::Bytes;

use crate::{
    ledger::{
        Error,
        format::{keys::Subject, stored::Terms},
        request::check::{self, Attributes, Costs},
    },
    policy::{Limit, Namespace, SCOPE, Target},
};

/// The parts of a Reserve or an Admit that limits look at.
pub struct Asked<'a> {
    pub scope: &'a str,
    pub attributes: &'a Attributes,
    pub cost: Option<u64>,
    pub costs: &'a Costs,
}

/// What a call asks of one limit, for one subject.
pub struct Demand {
    pub limit: Arc<Limit>,
    pub subject: Subject,
    pub(super) terms: Terms,
    pub(super) amount: u64,
    /// How much must remain for the call to pass.
    pub(super) needed: u64,
}

impl Demand {
    /// Fails if a value that the limit counts by is missing.
    pub fn new(
        namespace: &Namespace,
        limit: &Arc<Limit>,
        scope: &str,
        attributes: &Attributes,
        amount: u64,
    ) -> Result<Self, Error> {
        let value = |name: &str| match name {
            SCOPE if scope.is_empty() => Err(check::missing("scope")),
            SCOPE => Ok(scope),
            name => check::attribute(attributes, name, &limit.name),
        };
        let values: Vec<_> = limit.per.iter().map(|name| value(name)).collect::<Result<_, _>>()?;
        let pairs = limit.per.iter().zip(values).map(|(name, value)| [name.as_str(), value]);
        let terms = Terms::of(limit, attributes)?;
        let amount = if terms.is_concurrent() { amount.min(1) } else { amount };
        Ok(Self {
            limit: limit.clone(),
            subject: Subject::of(&namespace.name, &limit.name, pairs),
            amount,
            // Work whose named cost is not known yet may still cost something, so it does not pass
            // when nothing remains.
            needed: amount.max(limit.cost.is_some().into()),
            terms,
        })
    }

    /// For a subject that is named by a value for each name in the limit's `per`.
    pub fn of_subject(
        namespace: &Namespace,
        limit: &Arc<Limit>,
        values: &Attributes,
    ) -> Result<Self, Error> {
        Self::new(namespace, limit, values.get(SCOPE).map_or("", String::as_str), values, 0)
    }
}

/// All the demands of one call. No two have the same subject.
#[derive(Default)]
pub struct Limits(pub(super) Vec<Demand>);

impl Limits {
    pub fn matching(namespace: &Namespace, target: &Target, asked: &Asked) -> Result<Self, Error> {
        let Asked { scope, attributes, cost, costs } = *asked;
        check::costs(costs)?;
        let mut limits = Self::default();
        for limit in namespace.limits.iter().filter(|limit| limit.applies(target, attributes)) {
            let amount = match &limit.cost {
                Some(name) => costs.get(name).copied().unwrap_or(0),
                None => cost.unwrap_or(1),
            };
            // If servers would read different subjects from the path, each of those is charged.
            for attributes in limit.with_parameters(&namespace.paths, target, attributes) {
                let demand = Demand::new(namespace, limit, scope, &attributes, amount)?;
                if limits.0.iter().all(|other| other.subject != demand.subject) {
                    limits.0.push(demand);
                }
            }
        }
        Ok(limits)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn roots(&self) -> impl Iterator<Item = Bytes> {
        self.0.iter().map(|demand| demand.subject.counter())
    }
}
