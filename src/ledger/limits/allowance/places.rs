//! The places under a limit on concurrency.
//!
//! A place names the leases that hold its work, and is taken for as long as any of their markers
//! exists. So it lapses exactly when the hold does, whatever a replica's clock says. Work that is
//! held by the same leases shares one entry, which keeps a large maximum small in the store.

use super::Allowance;
use crate::ledger::{
    Millis, TOMBSTONE_LIFE,
    format::stored::{HoldLease, Places},
    millis,
};

impl Allowance {
    /// `earlier_end` is the end of the work's earlier hold, if it had a place under that hold.
    pub fn take_place(&mut self, holds: &[HoldLease], now: Millis, earlier_end: Option<Millis>) {
        let newest_end = now.saturating_add(holds.last().map_or(0, |hold| hold.millis));
        // A shorter Extend keeps the longer lease. If such places were in doubt from the shorter
        // lease's end, they could use up a call's reads and hide the places that have lapsed.
        let hold_end = newest_end.max(earlier_end.filter(|_| holds.len() > 1).unwrap_or(0));
        let index = self.position_of(holds).unwrap_or_else(|| {
            let leases = holds.iter().map(|hold| hold.lease).collect();
            self.stored.places.push(Places { leases, count: 0, hold_end });
            self.stored.places.len() - 1
        });
        let places = &mut self.stored.places[index];
        places.count = places.count.saturating_add(1);
        places.hold_end = places.hold_end.max(hold_end);
        // The counter must outlast the longest hold.
        self.stored.life_millis = millis(TOMBSTONE_LIFE);
    }

    /// Returns when the place's hold was to end, or `None` if the place had gone already.
    pub fn free_place(&mut self, epoch: u64, holds: &[HoldLease]) -> Option<Millis> {
        let index = self.position_of(holds).filter(|_| self.is_of_epoch(epoch))?;
        let places = &mut self.stored.places[index];
        places.count = places.count.saturating_sub(1);
        let hold_end = places.hold_end;
        self.stored.places.retain(|places| places.count > 0);
        Some(hold_end)
    }

    /// The places whose markers are worth reading, with the likeliest to have lapsed first. The
    /// clock is trusted to say which they are, except when none would be left for the caller, or
    /// when a clock that is ahead of this one has dated the places.
    pub fn places_in_doubt(&self, now: Millis) -> Vec<&Places> {
        let places = self.stored.places.iter();
        let is_full = places.len() > 0 && self.remaining() == 0;
        let are_all = is_full || self.stored.time > now;
        let mut in_doubt: Vec<_> = places.filter(|it| are_all || it.hold_end <= now).collect();
        in_doubt.sort_by_key(|places| places.hold_end);
        in_doubt
    }

    pub fn drop_places(&mut self, lapsed: &[Vec<i64>]) {
        self.stored.places.retain(|places| !lapsed.contains(&places.leases));
    }

    fn position_of(&self, holds: &[HoldLease]) -> Option<usize> {
        let leases = || holds.iter().map(|hold| &hold.lease);
        self.stored.places.iter().position(|places| places.leases.iter().eq(leases()))
    }
}
