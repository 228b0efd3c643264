//! Concurrency. A work has a place for as long as its hold was promised, unless it ends sooner. It
//! has none once it has ended, or once its hold has lapsed.

use super::{PLACES_MAX, Span, Subject, Verdict, Work, require};

impl Subject {
    pub fn check_places_used(&self, call: Span, used: u64) -> Verdict {
        require(used >= self.surely_taken(call), "work in progress has no place")?;
        require(used <= self.possibly_taken(call), "a place has leaked")
    }

    pub fn check_busy(&self, call: Span) -> Verdict {
        require(self.possibly_taken(call) >= PLACES_MAX, "it was refused although a place was free")
    }

    /// Counts the places just after each call that promised this work a hold.
    pub fn check_place_granted(&self, work: &Work) -> Verdict {
        work.holds.iter().try_for_each(|(promise, _)| {
            let moment = Span { sent: promise.ended + 1, ended: promise.ended + 1 };
            require(self.surely_taken(moment) <= PLACES_MAX, "too much work is in progress")
        })
    }

    fn surely_taken(&self, call: Span) -> u64 {
        let lasts = |&(promise, hold): &(Span, _)| {
            promise.precedes(call)
                && call.ended < promise.sent + hold
                && !self.dropped_a_lease(promise.sent, call.ended)
        };
        let has_place = |work: &&Work| {
            work.holds.iter().any(lasts)
                && work.endings.iter().all(|(ending, _)| call.precedes(*ending))
        };
        self.works.iter().filter(has_place).count() as u64
    }

    fn possibly_taken(&self, call: Span) -> u64 {
        let may_have_place = |work: &&Work| {
            !call.precedes(work.grant)
                && !work.has_ended_before(call)
                && call.sent <= work.lapsed_by
        };
        self.works.iter().filter(may_have_place).count() as u64
    }
}
