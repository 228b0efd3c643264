//! The stored counter of one subject, which limits, quotas and overrides share.
//!
//! Charges are kept on a lease, which is a length of time and not a date. So charges disappear one
//! window after the last of them, even if a fast clock has dated them in the future.

use std::time::Duration;

use super::{
    Draft, Error, Stop, TOMBSTONE_LIFE,
    format::{keys::Subject, stored},
};

pub(super) fn load(draft: &mut Draft, subject: Subject) -> Result<stored::Counter, Error> {
    let mut counter: stored::Counter = draft.load(&subject.counter())?.unwrap_or_default();
    let now = draft.moment.now;
    let is_far_ahead = |tally: &stored::Tally| tally.time.saturating_sub(now) > tally.life_millis;
    if is_kept(&counter)
        && counter.tallies.iter().any(is_far_ahead)
        && draft.get(&subject.charged()).is_none()
    {
        counter.tallies.clear();
    }
    if counter.max_expire_time.take_if(|expiry| *expiry <= now).is_some() {
        counter.max = None;
    }
    Ok(counter)
}

pub(super) fn save(
    draft: &mut Draft,
    subject: Subject,
    counter: &stored::Counter,
) -> Result<(), Stop> {
    let life = counter.tallies.iter().map(|tally| Duration::from_millis(tally.life_millis)).max();
    if !is_kept(counter) {
        return draft.put_for(subject.counter(), counter, life.unwrap_or(TOMBSTONE_LIFE));
    }
    if let Some(life) = life {
        draft.put_for(subject.charged(), &(), life)?;
    }
    draft.put(subject.counter(), counter, None);
    Ok(())
}

/// A counter with claims or an override cannot be on a lease. A second key is then on the lease
/// instead, and the counter's charges count only while that key exists.
fn is_kept(counter: &stored::Counter) -> bool {
    counter.max.is_some() || counter.claims > 0
}
