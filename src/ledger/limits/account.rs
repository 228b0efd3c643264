//! One subject's allowance under one limit, as it is read from its counter and written back.

use super::allowance::Allowance;
use crate::{
    ledger::{
        Draft, Error, Stop, counter,
        format::{
            keys::Subject,
            stored::{self, Terms},
        },
    },
    store::LeaseId,
};

/// The most markers that one call reads to find lapsed places. They must fit in one step.
const MARKERS_PER_CALL: usize = 40;

pub struct Account {
    subject: Subject,
    /// The subject's counter, without this limit's tally.
    counter: stored::Counter,
    pub allowance: Allowance,
}

impl Account {
    pub fn read(draft: &mut Draft, subject: Subject, terms: &Terms) -> Result<Self, Error> {
        let mut counter = counter::load(draft, subject)?;
        let max = counter.max.unwrap_or(terms.max);
        let allowance = Allowance::take(&mut counter.tallies, terms, max, draft.moment.now);
        Ok(Self { subject, counter, allowance })
    }

    pub fn save(&mut self, draft: &mut Draft) -> Result<(), Stop> {
        self.counter.tallies.push(self.allowance.to_stored());
        let saved = counter::save(draft, self.subject, &self.counter);
        self.counter.tallies.pop();
        saved
    }

    /// Stops counting the places whose holds have lapsed. `sharers` is the number of accounts that
    /// the call does this for.
    ///
    /// Call this before the call's writes. If there are too many markers for one step, it saves its
    /// progress and stops, and any staged writes would be saved too.
    pub fn drop_lapsed_places(&mut self, draft: &mut Draft, sharers: usize) -> Result<(), Stop> {
        let mut in_doubt = self.allowance.places_in_doubt(draft.moment.now).into_iter();
        let (mut markers, mut found) = (0, Vec::new());
        while markers < MARKERS_PER_CALL / sharers.max(1)
            && let Some(places) = in_doubt.next()
        {
            let leases: Vec<_> = places.leases.iter().copied().map(LeaseId).collect();
            markers += leases.len();
            // Every marker is asked for before any stop, so that one read finds them all.
            found.push((places, draft.any_marker(&leases)));
        }
        let are_more = in_doubt.len() > 0;

        let mut lapsed = Vec::new();
        for (places, is_held) in found {
            if !is_held? {
                lapsed.push(places.leases.clone());
            }
        }
        self.allowance.drop_places(&lapsed);
        if are_more && !lapsed.is_empty() {
            self.save(draft)?;
            return Err(Stop::Again);
        }
        Ok(())
    }
}
