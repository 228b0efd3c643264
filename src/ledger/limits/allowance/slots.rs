//! Sliding windows, fixed windows and calendar periods. Each keeps its charges in slots, and a slot
//! stops counting when its time runs out.

use super::Allowance;
use crate::ledger::{
    Millis,
    format::stored::{self, Algorithm, Slot},
};

/// A change of daylight saving makes a period at most this much longer.
const LONGEST_CLOCK_CHANGE: Millis = 3 * 3600 * 1000;

impl Allowance {
    pub(super) fn age_slots(&mut self, elapsed: Millis) {
        self.stored.slots.retain_mut(|slot| {
            slot.millis_left = slot.millis_left.saturating_sub(elapsed);
            slot.millis_left > 0
        });
    }

    /// How long until the slots count no more than `allowed`.
    pub(super) fn time_to_count(&self, allowed: u64) -> Option<Millis> {
        let mut used = self.used();
        let freeing = self.stored.slots.iter().find(|slot| {
            used = used.saturating_sub(slot.count);
            used <= allowed
        });
        freeing.map(|slot| slot.millis_left)
    }

    /// A period's first charge fixes its end. A new billing day or time zone therefore applies from
    /// the next period, and gives no fresh allowance.
    pub(super) fn left_of_period(&self) -> Option<Millis> {
        let by_calendar = self.period.as_ref()?.end.saturating_sub(self.stored.time);
        Some(self.stored.slots.last().map_or(by_calendar, |slot| slot.millis_left))
    }

    pub(super) fn charge_slot(&mut self, cost: u64) -> u64 {
        let stored::Tally { time, window_millis: window, .. } = self.stored;
        let (millis_left, life) = match (self.left_of_period(), self.stored.algorithm()) {
            // Every charge asks for the same life, so that many counters can share a lease.
            (Some(left), _) => (left, window.saturating_add(LONGEST_CLOCK_CHANGE)),
            (None, Algorithm::Fixed) => (window - time % window, window),
            // A slot counts for one window after its latest charge, so no charge is freed early.
            (None, _) => (window, window),
        };
        let stamp = self.stamp(millis_left);
        let is_sliding = self.stored.algorithm() == Algorithm::Sliding;
        let last = self.stored.slots.last();
        let joins_last = !is_sliding || last.is_some_and(|it| self.stamp(it.millis_left) == stamp);
        let earlier = self.stored.slots.pop_if(|_| joins_last).map_or(0, |slot| slot.count);
        self.stored.slots.push(Slot { millis_left, count: earlier.saturating_add(cost) });
        self.stored.life_millis = life.max(millis_left);
        stamp
    }

    pub(super) fn refund_slot(&mut self, stamp: u64, cost: u64) {
        let charged = self.stored.slots.iter().position(|it| self.stamp(it.millis_left) == stamp);
        if let Some(index) = charged {
            let count = &mut self.stored.slots[index].count;
            *count = count.saturating_sub(cost);
        }
    }

    /// Names a slot by its end. Later charges move a sliding slot's end, but only within one
    /// sixtieth of the window.
    fn stamp(&self, millis_left: Millis) -> u64 {
        let end = self.stored.time.saturating_add(millis_left);
        if self.stored.algorithm() == Algorithm::Sliding { self.slot_of(end) } else { end }
    }
}
