//! The rate limits that apply to one call: which they are, whether one refuses, and charging them.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;

use super::{allowance::Allowance, headers::rate_limit_headers};
use crate::{
    ledger::{
        Draft, Error, Stop, counter,
        format::{keys::Subject, stored},
        proto_duration,
        refusal::Refusal,
        request::check::{self, Attributes},
    },
    policy::{Counts, Limit, Namespace, SCOPE, Target},
    proto,
};

pub struct Limits {
    subjects: Vec<(Arc<Limit>, Subject)>,
    cost: u64,
}

impl Limits {
    pub fn matching(
        namespace: &Namespace,
        target: &Target,
        scope: &str,
        attributes: &Attributes,
        cost: Option<u64>,
    ) -> Result<Self, Error> {
        let applies = |limit: &&Arc<Limit>| limit.applies(target, attributes);
        let with_subject = |limit: &Arc<Limit>| {
            let values = limit.per.iter().map(|name| match name.as_str() {
                SCOPE if scope.is_empty() => Err(check::missing("scope")),
                SCOPE => Ok([SCOPE, scope]),
                name => Ok([name, check::attribute(attributes, name, &limit.name)?]),
            });
            let values: Vec<_> = values.collect::<Result<_, _>>()?;
            Ok((limit.clone(), Subject::of(&namespace.name, &limit.name, values)))
        };
        let subjects = namespace.limits.iter().filter(applies).map(with_subject);
        Ok(Self { subjects: subjects.collect::<Result<_, Error>>()?, cost: cost.unwrap_or(1) })
    }

    pub fn count(&self) -> usize {
        self.subjects.len()
    }

    pub fn roots(&self) -> impl Iterator<Item = Bytes> {
        self.subjects.iter().map(|(_, subject)| subject.counter())
    }

    pub fn read(&self, draft: &mut Draft) -> Result<Meters<'_>, Error> {
        let meters =
            self.subjects.iter().map(|(limit, subject)| Meter::read(draft, limit, *subject));
        Ok(Meters {
            meters: meters.collect::<Result<_, _>>()?,
            cost: self.cost,
            shadowed: Vec::new(),
        })
    }
}

/// Where one subject stands under one limit.
pub struct Meter<'a> {
    limit: &'a Limit,
    subject: Subject,
    /// The subject's counter, without this limit's tally.
    counter: stored::Counter,
    allowance: Allowance,
}

impl<'a> Meter<'a> {
    pub fn read(draft: &mut Draft, limit: &'a Limit, subject: Subject) -> Result<Self, Error> {
        let mut counter = counter::load(draft, subject)?;
        let max = counter.max.unwrap_or(limit.max);
        let allowance = Allowance::take(&mut counter.tallies, limit, max, draft.moment.now);
        Ok(Self { limit, subject, counter, allowance })
    }

    pub fn usage(&self) -> proto::Usage {
        proto::Usage {
            rule: self.limit.name.clone(),
            max: self.allowance.capacity,
            used: self.allowance.used(),
            remaining: self.allowance.remaining(),
            window: Some(proto_duration(self.limit.window)),
            reset_after: Some(proto_duration(Duration::from_millis(self.allowance.reset_after()))),
        }
    }

    /// How long a refusal tells the caller to wait, or `None` if waiting cannot help.
    fn announced_wait(&self, cost: u64) -> Option<Duration> {
        let exact = Duration::from_millis(self.allowance.wait_for(cost)?);
        Some(exact.max(self.limit.retry_after.unwrap_or_default()))
    }
}

/// Which limits a call is measured by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// The call does no work, so only the limits that count all requests measure it.
    Request,
    /// The call goes on to do its work, so every limit measures it.
    Work,
}

impl Reach {
    fn covers(self, limit: &Limit) -> bool {
        self == Self::Work || limit.counts == Counts::All
    }
}

pub struct Meters<'a> {
    meters: Vec<Meter<'a>>,
    cost: u64,
    /// The shadow limits that would have refused the call.
    pub shadowed: Vec<String>,
}

impl<'a> Meters<'a> {
    /// If any limits are spent, the refusal of the one with the longest wait.
    pub fn refusal(&self, reach: Reach) -> Option<Refusal<'a>> {
        let spent = self.meters.iter().filter(|meter| {
            reach.covers(meter.limit)
                && !meter.limit.shadow
                && meter.allowance.remaining() < self.cost
        });
        // The order is reversed so that, of equal waits, the first limit in the policy wins.
        let waits = spent.rev().map(|meter| (meter.limit, meter.announced_wait(self.cost)));
        let (limit, wait) = waits.max_by_key(|(_, wait)| wait.unwrap_or(Duration::MAX))?;
        Some(Refusal { retry_after: wait, ..Refusal::by_rule(&limit.name, &limit.wording) })
    }

    /// Call it only when [`Self::refusal`] found none.
    pub fn charge(&mut self, draft: &mut Draft, reach: Reach) -> Result<(), Stop> {
        let cost = self.cost;
        for meter in self.meters.iter_mut().filter(|meter| cost > 0 && reach.covers(meter.limit)) {
            // A shadow limit does not count a call that it would refuse. Its figures are then the
            // same as if it were enforced.
            if meter.allowance.remaining() < cost {
                self.shadowed.push(meter.limit.name.clone());
                continue;
            }
            meter.allowance.charge(cost);
            meter.counter.tallies.push(meter.allowance.to_stored());
            counter::save(draft, meter.subject, &meter.counter)?;
        }
        Ok(())
    }

    pub fn usage(&self) -> Vec<proto::Usage> {
        self.meters.iter().map(Meter::usage).collect()
    }

    /// End users are not told of shadow limits.
    pub fn headers(&self) -> Vec<proto::Header> {
        let enforced = self.meters.iter().filter(|meter| !meter.limit.shadow);
        rate_limit_headers(enforced.map(|meter| (meter.limit, &meter.allowance)))
    }
}
