//! The arithmetic of the three rate-limit algorithms, in whole numbers.

use crate::{
    ledger::{
        Millis,
        format::stored::{self, Algorithm, Slot},
        millis,
    },
    policy::{self, Limit},
};

const SLOTS_PER_WINDOW: u64 = 60;
/// A century. etcd grants leases of this length, but not of every length.
const MAX_LIFE_MILLIS: u64 = 100 * 365 * 24 * 3600 * 1000;

/// One subject's charges under one limit, brought up to now.
pub struct Allowance {
    stored: stored::Tally,
    /// How much is allowed per window.
    pub max: u64,
    /// How much is allowed at once.
    pub capacity: u64,
}

impl Allowance {
    /// Takes this limit's tally out of `tallies`. Any others there are from earlier policies, and
    /// are dropped once they have nothing left to count.
    pub fn take(tallies: &mut Vec<stored::Tally>, limit: &Limit, max: u64, now: Millis) -> Self {
        let (algorithm, burst) = match limit.algorithm {
            policy::Algorithm::Sliding => (Algorithm::Sliding.into(), None),
            policy::Algorithm::Fixed => (Algorithm::Fixed.into(), None),
            policy::Algorithm::Bucket { burst } => (Algorithm::Bucket.into(), burst),
        };
        let window_millis = millis(limit.window);
        let is_own = |tally: &stored::Tally| {
            (tally.algorithm, tally.window_millis) == (algorithm, window_millis)
        };
        let stored = match tallies.iter().position(is_own) {
            Some(index) => tallies.remove(index),
            None => stored::Tally { algorithm, window_millis, ..Default::default() },
        };
        tallies.retain(|other| other.time.saturating_add(other.life_millis) > now);

        let capacity = if max == 0 { 0 } else { burst.unwrap_or(max) };
        let mut allowance = Self { stored, max, capacity };
        allowance.advance(now);
        allowance
    }

    fn advance(&mut self, now: Millis) {
        let elapsed = now.saturating_sub(self.stored.time);
        self.stored.time += elapsed;
        self.stored.slots.retain_mut(|slot| {
            slot.millis_left = slot.millis_left.saturating_sub(elapsed);
            slot.millis_left > 0
        });
        self.set_debt(self.debt().saturating_sub(u128::from(elapsed) * u128::from(self.max)));
    }

    pub fn used(&self) -> u64 {
        let in_bucket = self.stored.missing.saturating_add((self.stored.fraction > 0).into());
        self.stored.slots.iter().fold(in_bucket, |sum, slot| sum.saturating_add(slot.count))
    }

    pub fn remaining(&self) -> u64 {
        self.capacity.saturating_sub(self.used())
    }

    /// How long until `cost` fits: zero if it does now, `None` if it never will.
    pub fn wait_for(&self, cost: u64) -> Option<Millis> {
        let allowed = self.capacity.checked_sub(cost)?;
        if cost <= self.remaining() {
            return Some(0);
        }
        if self.stored.algorithm() == Algorithm::Bucket {
            return Some(self.time_to_refill(self.debt().saturating_sub(self.scaled(allowed))));
        }
        let mut used = self.used();
        let freeing = self.stored.slots.iter().find(|slot| {
            used = used.saturating_sub(slot.count);
            used <= allowed
        });
        freeing.map(|slot| slot.millis_left)
    }

    /// How long until more is available than now.
    pub fn reset_after(&self) -> Millis {
        self.wait_for(self.remaining().saturating_add(1)).unwrap_or_default()
    }

    pub fn charge(&mut self, cost: u64) {
        let stored::Tally { time, window_millis: window, .. } = self.stored;
        let slot_of =
            |time: Millis| u128::from(time) * u128::from(SLOTS_PER_WINDOW) / u128::from(window);
        let last = self.stored.slots.last().map(|slot| slot.millis_left);
        match self.stored.algorithm() {
            // A slot counts for one window after its latest charge, so no charge is freed early.
            Algorithm::Sliding => {
                let last_charge = last.map(|left| time.saturating_sub(window.saturating_sub(left)));
                self.add_to_slot(last_charge.map(slot_of) == Some(slot_of(time)), window, cost);
            }
            Algorithm::Fixed => self.add_to_slot(last.is_some(), window - time % window, cost),
            Algorithm::Bucket => {
                self.set_debt(self.debt() + self.scaled(cost));
                self.stored.life_millis = self.time_to_refill(self.scaled(self.capacity));
            }
        }
    }

    pub fn to_stored(&self) -> stored::Tally {
        self.stored.clone()
    }

    fn add_to_slot(&mut self, joins_last: bool, millis_left: u64, cost: u64) {
        let slots = &mut self.stored.slots;
        let earlier = slots.pop_if(|_| joins_last).map_or(0, |slot| slot.count);
        slots.push(Slot { millis_left, count: earlier + cost });
        self.stored.life_millis = self.stored.window_millis;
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
        debt.div_ceil(self.max.into()).min(MAX_LIFE_MILLIS.into()) as Millis
    }
}
