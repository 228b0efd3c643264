//! The arithmetic of the algorithms, in whole numbers.
//!
//! Windows and periods count in [`slots`], a [`bucket`] counts its debt, and a limit on concurrency
//! counts [`places`]. A tally uses only one of the three, and the others stay empty.

mod bucket;
mod places;
mod slots;

use std::ops::Range;

use crate::ledger::{
    Millis,
    format::stored::{self, Algorithm, Terms},
};

const SLOTS_PER_WINDOW: u64 = 60;
/// Nobody knows when work in progress will end, so a refusal by concurrency says to try this soon.
const WAIT_FOR_PLACE: Millis = 1000;

/// One subject's charges under one limit, brought up to now.
pub struct Allowance {
    stored: stored::Tally,
    /// How much is allowed per window.
    pub max: u64,
    /// How much is allowed at once.
    pub capacity: u64,
    /// The calendar's current period, if the limit has one.
    period: Option<Range<Millis>>,
}

impl Allowance {
    /// Takes this limit's tally out of `tallies`. Any others there are from earlier policies, and
    /// are dropped once they have nothing left to count.
    pub fn take(tallies: &mut Vec<stored::Tally>, terms: &Terms, max: u64, now: Millis) -> Self {
        // A limit on concurrency has no window, and the arithmetic divides by the window.
        let (algorithm, window_millis) = (terms.algorithm, terms.window_millis.max(1));
        let is_own = |tally: &stored::Tally| {
            (tally.algorithm, tally.window_millis) == (algorithm, window_millis)
        };
        let stored = match tallies.iter().position(is_own) {
            Some(index) => tallies.remove(index),
            None => stored::Tally { algorithm, window_millis, ..Default::default() },
        };
        tallies.retain(|other| other.time.saturating_add(other.life_millis) > now);

        let capacity = if max == 0 { 0 } else { terms.burst.unwrap_or(max) };
        let elapsed = now.saturating_sub(stored.time);
        let period = terms.calendar.as_ref().map(|it| it.period_at(stored.time + elapsed));
        let mut allowance = Self { stored, max, capacity, period };
        allowance.stored.time += elapsed;
        allowance.age_slots(elapsed);
        allowance.refill(elapsed);
        allowance
    }

    pub fn used(&self) -> u64 {
        let in_bucket = self.stored.missing.saturating_add((self.stored.fraction > 0).into());
        let in_slots = self.stored.slots.iter().map(|slot| slot.count);
        let in_places = self.stored.places.iter().map(|places| places.count);
        in_slots.chain(in_places).fold(in_bucket, u64::saturating_add)
    }

    pub fn remaining(&self) -> u64 {
        self.capacity.saturating_sub(self.used())
    }

    /// The length of the window, or of the current period. A limit on concurrency has neither.
    pub fn window(&self) -> Option<Millis> {
        match &self.period {
            Some(period) => Some(period.end - period.start),
            None if self.stored.algorithm() == Algorithm::Concurrent => None,
            None => Some(self.stored.window_millis),
        }
    }

    /// How long until `cost` fits: zero if it does now, `None` if it never will.
    pub fn wait_for(&self, cost: u64) -> Option<Millis> {
        let allowed = self.capacity.checked_sub(cost)?;
        match self.stored.algorithm() {
            _ if cost <= self.remaining() => Some(0),
            Algorithm::Bucket => Some(self.time_to_lack(allowed)),
            Algorithm::Concurrent => Some(WAIT_FOR_PLACE),
            _ => self.time_to_count(allowed),
        }
    }

    /// How long until more is available than now. For a calendar, it is always the period's end.
    pub fn reset_after(&self) -> Millis {
        let more = || self.wait_for(self.remaining().saturating_add(1));
        self.left_of_period().or_else(more).unwrap_or_default()
    }

    /// Charges even past the maximum. Returns the stamp by which a refund finds this charge.
    pub fn charge(&mut self, cost: u64) -> u64 {
        match self.stored.algorithm() {
            Algorithm::Bucket => self.charge_bucket(cost),
            _ => self.charge_slot(cost),
        }
    }

    /// Gives back up to `cost` of a charge, as far as that charge still counts.
    pub fn refund(&mut self, stamp: u64, cost: u64) {
        match self.stored.algorithm() {
            Algorithm::Bucket => self.refund_bucket(stamp, cost),
            _ => self.refund_slot(stamp, cost),
        }
    }

    /// Gives back up to `cost` of the newest charges.
    pub fn give_back(&mut self, mut cost: u64) {
        self.refund_bucket(self.slot_of(self.stored.time), cost);
        for slot in self.stored.slots.iter_mut().rev() {
            let taken = cost.min(slot.count);
            (slot.count, cost) = (slot.count - taken, cost - taken);
        }
    }

    /// Returns the tally's epoch. If the tally has none yet, it takes one from `random`.
    pub fn epoch(&mut self, random: impl FnOnce() -> u64) -> u64 {
        *self.stored.epoch.get_or_insert_with(random)
    }

    /// Whether this is still the tally that had that epoch, and not one that began later.
    pub fn is_of_epoch(&self, epoch: u64) -> bool {
        self.stored.epoch == Some(epoch)
    }

    pub fn to_stored(&self) -> stored::Tally {
        self.stored.clone()
    }

    /// Numbers the sixtieths of a window since 1970.
    fn slot_of(&self, time: Millis) -> u64 {
        let window = u128::from(self.stored.window_millis);
        (u128::from(time) * u128::from(SLOTS_PER_WINDOW) / window) as u64
    }
}
