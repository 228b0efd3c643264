//! The token bucket.
//!
//! A bucket has no periods to keep a refund in. But what has refilled since a charge must not come
//! back a second time, at the expense of later charges. So a refund is at most the least that the
//! bucket has lacked since that charge, and the bucket's floors remember those low points.

use super::{Allowance, SLOTS_PER_WINDOW};
use crate::ledger::{Millis, format::stored::Floor, time::LONGEST_LEASE_MILLIS};

const MAX_FLOORS: usize = 2 * SLOTS_PER_WINDOW as usize;

impl Allowance {
    pub(super) fn refill(&mut self, elapsed: Millis) {
        self.set_debt(self.debt().saturating_sub(u128::from(elapsed) * u128::from(self.max)));
    }

    /// How long until the bucket lacks no more than `allowed`.
    pub(super) fn time_to_lack(&self, allowed: u64) -> Millis {
        self.time_to_refill(self.debt().saturating_sub(self.scaled(allowed)))
    }

    pub(super) fn charge_bucket(&mut self, cost: u64) -> u64 {
        let slot = self.slot_of(self.stored.time);
        // Without an epoch, no charge awaits a refund.
        if self.stored.epoch.is_some() {
            self.note_floor(slot);
        }
        self.set_debt(self.debt().saturating_add(self.scaled(cost)));
        // A debt past the capacity lasts longer. Its life is rounded up, so that the counter can
        // share a lease.
        let fillings = self.used().div_ceil(self.capacity.max(1));
        let fillings = fillings.checked_next_power_of_two().unwrap_or(u64::MAX);
        self.stored.life_millis =
            self.time_to_refill(self.scaled(self.capacity.max(1).saturating_mul(fillings)));
        slot
    }

    pub(super) fn refund_bucket(&mut self, slot: u64, cost: u64) {
        let floors = &mut self.stored.floors;
        let since = floors.iter().position(|floor| floor.slot > slot).unwrap_or(floors.len());
        let cost = floors[since..].iter().map(|floor| floor.missing).fold(cost, u64::min);
        floors[since..].iter_mut().for_each(|floor| floor.missing -= cost);
        self.set_debt(self.debt().saturating_sub(self.scaled(cost)));
    }

    /// The debt is at a low point just before each charge.
    fn note_floor(&mut self, slot: u64) {
        let (floors, missing) = (&mut self.stored.floors, self.stored.missing);
        floors.retain(|floor| floor.missing < missing);
        if floors.last().is_none_or(|last| last.slot < slot) {
            floors.push(Floor { slot, missing });
        }
        // Dating a floor later can only make refunds smaller.
        if floors.len() > MAX_FLOORS {
            let oldest = floors.remove(0);
            floors[0].missing = floors[0].missing.min(oldest.missing);
        }
    }

    /// The tokens that a bucket lacks, multiplied by the window in milliseconds. In that unit the
    /// bucket refills by exactly `max` each millisecond, so no fractions are needed.
    fn debt(&self) -> u128 {
        self.scaled(self.stored.missing) + u128::from(self.stored.fraction)
    }

    fn set_debt(&mut self, debt: u128) {
        let window = u128::from(self.stored.window_millis);
        self.stored.missing = u64::try_from(debt / window).unwrap_or(u64::MAX);
        self.stored.fraction = (debt % window) as u64;
    }

    fn scaled(&self, tokens: u64) -> u128 {
        u128::from(tokens) * u128::from(self.stored.window_millis)
    }

    fn time_to_refill(&self, debt: u128) -> Millis {
        debt.div_ceil(self.max.max(1).into()).min(LONGEST_LEASE_MILLIS.into()) as Millis
    }
}
