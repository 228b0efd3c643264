//! Where a call stands under its limits: whether one refuses it, and charging them.

use std::time::Duration;

use bytes::Bytes;

use super::{
    account::Account,
    demand::{Demand, Limits},
    headers::rate_limit_headers,
};
use crate::{
    ledger::{
        Draft, Stop,
        format::stored::{Charge, HoldLease},
        proto_duration,
        refusal::Refusal,
    },
    policy::{Counts, Limit},
    proto,
};

impl Limits {
    /// Call this before the call's writes.
    pub fn read(&self, draft: &mut Draft) -> Result<Meters<'_>, Stop> {
        let mut meters = Vec::with_capacity(self.0.len());
        for demand in &self.0 {
            let account = Account::read(draft, demand.subject, &demand.terms)?;
            meters.push(Meter { demand, account });
        }
        let sharers = self.0.iter().filter(|demand| demand.terms.is_concurrent()).count();
        for meter in meters.iter_mut().filter(|meter| meter.demand.terms.is_concurrent()) {
            meter.account.drop_lapsed_places(draft, sharers)?;
        }
        Ok(Meters { meters, shadowed: Vec::new() })
    }
}

/// Where one subject stands under one limit.
pub struct Meter<'a> {
    demand: &'a Demand,
    account: Account,
}

impl<'a> Meter<'a> {
    /// For a call that concerns only this limit. Call this before the call's writes.
    pub fn read(draft: &mut Draft, demand: &'a Demand) -> Result<Self, Stop> {
        let mut account = Account::read(draft, demand.subject, &demand.terms)?;
        account.drop_lapsed_places(draft, 1)?;
        Ok(Self { demand, account })
    }

    pub fn limit(&self) -> &'a Limit {
        &self.demand.limit
    }

    /// Whether too little remains for the call. The limit then refuses, unless it is a shadow.
    pub fn is_short(&self) -> bool {
        self.account.allowance.remaining() < self.demand.needed
    }

    pub fn usage(&self) -> proto::Usage {
        let allowance = &self.account.allowance;
        let duration = |millis| proto_duration(Duration::from_millis(millis));
        proto::Usage {
            rule: self.limit().name.clone(),
            max: allowance.capacity,
            used: allowance.used(),
            remaining: allowance.remaining(),
            window: allowance.window().map(duration),
            reset_after: Some(duration(allowance.reset_after())),
        }
    }

    /// How long a refusal tells the caller to wait, or `None` if waiting cannot help.
    pub(super) fn announced_wait(&self) -> Option<Duration> {
        let exact = Duration::from_millis(self.account.allowance.wait_for(self.demand.needed)?);
        Some(exact.max(self.limit().retry_after.unwrap_or_default()))
    }

    /// Counts a cost that is already spent, even past the maximum.
    pub(super) fn charge_spent(&mut self, draft: &mut Draft, cost: u64) -> Result<(), Stop> {
        if cost == 0 {
            return Ok(());
        }
        self.account.allowance.charge(cost);
        self.account.save(draft)
    }

    /// For a caller who cannot say which charge it wants back.
    pub(super) fn give_back(&mut self, draft: &mut Draft, cost: u64) -> Result<(), Stop> {
        if cost.min(self.account.allowance.used()) == 0 {
            return Ok(());
        }
        self.account.allowance.give_back(cost);
        self.account.save(draft)
    }

    fn wants_place(&self) -> bool {
        self.demand.terms.is_concurrent() && self.demand.amount > 0
    }

    /// Returns what must be remembered to settle the charge, if anything.
    fn charge(
        &mut self,
        draft: &mut Draft,
        holds: Option<&[HoldLease]>,
    ) -> Result<Option<Charge>, Stop> {
        let Demand { limit, subject, terms, amount, .. } = self.demand;
        let takes_place = self.wants_place();
        let is_settled_later = holds.is_some() && (takes_place || limit.cost.is_some());
        let (mut epoch, mut stamp) = (0, 0);
        if *amount > 0 && (is_settled_later || !takes_place) {
            let allowance = &mut self.account.allowance;
            if is_settled_later {
                epoch = allowance.epoch(|| draft.surroundings.random());
            }
            match holds.filter(|_| takes_place) {
                Some(holds) => allowance.take_place(holds, draft.moment.now, None),
                None => stamp = allowance.charge(*amount),
            }
            self.account.save(draft)?;
        }
        Ok(is_settled_later.then(|| Charge {
            subject: Bytes::copy_from_slice(&subject.0),
            terms: terms.clone(),
            epoch,
            cost: limit.cost.clone().unwrap_or_default(),
            estimate: *amount,
            stamp,
            shadow: limit.shadow,
        }))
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
    /// The shadow limits that would have refused the call.
    pub shadowed: Vec<String>,
}

impl<'a> Meters<'a> {
    /// If any limits are spent, the refusal of the one with the longest wait.
    pub fn refusal(&self, reach: Reach) -> Option<Refusal<'a>> {
        let spent = (self.meters.iter()).filter(|meter| {
            reach.covers(meter.limit()) && !meter.limit().shadow && meter.is_short()
        });
        // The order is reversed so that, of equal waits, the first limit in the policy wins.
        let waits = spent.rev().map(|meter| (meter.limit(), meter.announced_wait()));
        let (limit, wait) = waits.max_by_key(|(_, wait)| wait.unwrap_or(Duration::MAX))?;
        Some(Refusal { retry_after: wait, ..Refusal::by_rule(&limit.name, &limit.wording) })
    }

    /// Whether the work would take a place, for which it needs a hold.
    pub fn need_hold(&self) -> bool {
        self.meters.iter().any(|meter| meter.wants_place() && !meter.is_short())
    }

    /// Call it only when [`Self::refusal`] found none.
    ///
    /// Work that can be settled passes its `holds`, and must store the charges that are returned.
    /// With `None`, no place is taken and every estimate stands.
    pub fn charge(
        &mut self,
        draft: &mut Draft,
        reach: Reach,
        holds: Option<&[HoldLease]>,
    ) -> Result<Vec<Charge>, Stop> {
        let mut charges = Vec::new();
        for meter in self.meters.iter_mut().filter(|meter| reach.covers(meter.limit())) {
            // A shadow limit does not count a call that it would refuse. Its figures are then the
            // same as if it were enforced.
            if meter.is_short() {
                self.shadowed.push(meter.limit().name.clone());
            } else {
                charges.extend(meter.charge(draft, holds)?);
            }
        }
        Ok(charges)
    }

    /// The meters, in the order of their demands.
    pub(super) fn each_mut(&mut self) -> impl Iterator<Item = &mut Meter<'a>> {
        self.meters.iter_mut()
    }

    pub fn usage(&self) -> Vec<proto::Usage> {
        self.meters.iter().map(Meter::usage).collect()
    }

    /// End users are not told of shadow limits.
    pub fn headers(&self) -> Vec<proto::Header> {
        let enforced = self.meters.iter().filter(|meter| !meter.limit().shadow);
        rate_limit_headers(enforced.map(|meter| (meter.limit(), &meter.account.allowance)))
    }
}
