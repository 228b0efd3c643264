//! What becomes of work's charges: true costs replace its estimates, and its places are kept or
//! freed. The caller ends the work in the same step, which is what makes settling happen once.

use super::account::Account;
use crate::{
    ledger::{
        Draft, Error, Stop,
        format::{
            codec::DAMAGED,
            keys::Subject,
            stored::{Charge, HoldLease},
        },
        hold,
        request::check::Costs,
    },
    policy::MAX_NAME_BYTES,
};

/// About what one entry of a map takes in memory, with a name of the longest kind.
const ENTRY_BYTES: usize = 2 * MAX_NAME_BYTES;

/// The `costs` of a Commit, Release or Settle. No map is refused, because a refused Commit would
/// lose its response.
pub struct TrueCosts(Costs);

impl TrueCosts {
    pub fn new(mut costs: Costs) -> Self {
        costs.retain(|name, _| (1..=MAX_NAME_BYTES).contains(&name.len()));
        Self(costs)
    }

    pub fn weight(&self) -> usize {
        self.0.len() * ENTRY_BYTES
    }

    /// Corrects the estimates, and frees the places, of work that had these charges and holds.
    pub fn settle(
        &self,
        draft: &mut Draft,
        charges: &[Charge],
        holds: &[HoldLease],
    ) -> Result<(), Stop> {
        let true_cost =
            |charge: &Charge| self.0.get(&charge.cost).map_or(charge.estimate, |it| *it);
        let changing = (charges.iter())
            .filter(|charge| charge.terms.is_concurrent() || true_cost(charge) != charge.estimate);
        for (charge, subject) in with_subjects(draft, changing)? {
            // A counter that cannot be read must not keep a Commit from saving its response.
            let Ok(mut account) = Account::read(draft, subject, &charge.terms) else { continue };
            let (allowance, cost) = (&mut account.allowance, true_cost(charge));
            let is_changed = if charge.terms.is_concurrent() {
                allowance.free_place(charge.epoch, holds).is_some()
            } else if cost > charge.estimate {
                allowance.charge(cost - charge.estimate);
                true
            } else if allowance.is_of_epoch(charge.epoch) {
                allowance.refund(charge.stamp, charge.estimate - cost);
                true
            } else {
                false
            };
            if is_changed {
                account.save(draft)?;
            }
        }
        Ok(())
    }
}

/// Moves work's places from its `old` holds to its `new` ones, and returns its charges as they then
/// are. A place that has lapsed is taken again if there is room. If there is none, the work must
/// stop. Call this before the call's writes.
pub fn keep_places(
    draft: &mut Draft,
    charges: &[Charge],
    old: &[HoldLease],
    new: &[HoldLease],
) -> Result<Vec<Charge>, Stop> {
    let (places, mut kept): (Vec<_>, Vec<_>) =
        charges.iter().cloned().partition(|charge| charge.terms.is_concurrent());
    let mut accounts = Vec::new();
    for (charge, subject) in with_subjects(draft, places.iter())? {
        let mut account = Account::read(draft, subject, &charge.terms)?;
        let earlier_end = account.allowance.free_place(charge.epoch, old);
        if earlier_end.is_none() {
            account.drop_lapsed_places(draft, places.len())?;
            if account.allowance.remaining() == 0 {
                // Work that is still held has lost its place to ResetUsage, and goes on uncounted.
                if charge.shadow || draft.any_marker(&hold::leases(old))? {
                    continue;
                }
                return Err(Error::ReservationLost.into());
            }
        }
        account.allowance.take_place(new, draft.moment.now, earlier_end);
        let epoch = account.allowance.epoch(|| draft.surroundings.random());
        kept.push(Charge { epoch, ..charge.clone() });
        accounts.push(account);
    }
    accounts.iter_mut().try_for_each(|account| account.save(draft))?;
    Ok(kept)
}

/// The charges of an attempt that follows the one with `charges`, and is charged nothing to begin.
pub fn without_estimates(charges: Vec<Charge>) -> Vec<Charge> {
    let named = charges.into_iter().filter(|charge| !charge.terms.is_concurrent());
    named.map(|charge| Charge { estimate: 0, ..charge }).collect()
}

/// Pairs each charge with its subject, and stops unless the call has those subjects as roots.
fn with_subjects<'a>(
    draft: &Draft,
    charges: impl Iterator<Item = &'a Charge>,
) -> Result<Vec<(&'a Charge, Subject)>, Stop> {
    let pairs = charges.map(|charge| charge.subject[..].try_into().map(|it| (charge, Subject(it))));
    let pairs: Vec<_> = pairs.collect::<Result<_, _>>().map_err(|_| DAMAGED)?;
    draft.require(pairs.iter().map(|(_, subject)| subject.counter()))?;
    Ok(pairs)
}
