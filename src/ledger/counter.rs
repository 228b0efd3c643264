//! The stored counter of one subject, which limits, quotas and overrides share.
//!
//! Charges are kept on a lease, which is a length of time and not a date. So charges disappear one
//! window after the last of them, even if a fast clock has dated them in the future.

use std::time::Duration;

use super::{
    Draft, Error, Millis, Stop, TOMBSTONE_LIFE,
    format::{keys::Subject, stored},
};

/// About two years. A busy counter takes a new lease each minute, so longer leases would pile up.
const LONGEST_WAIT_FOR_EXPIRY: Millis = 1 << 36;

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
    if let Some(length) = outlast_override(counter, draft.moment.now) {
        let length = length.max(life.unwrap_or(TOMBSTONE_LIFE));
        return draft.put_for(subject.counter(), counter, length);
    }
    draft.put(subject.counter(), counter, None);
    Ok(())
}

/// The length of a lease for a counter that is kept only for an override with an expiry. Nothing
/// lists an expired override, so without a lease its counter would stay for ever, and would outlive
/// its encryption key. The length is rounded up, so that counters can share a lease.
fn outlast_override(counter: &stored::Counter, now: Millis) -> Option<Duration> {
    let left = counter.max_expire_time.filter(|_| counter.claims == 0)?.saturating_sub(now);
    let length = left.checked_next_power_of_two().filter(|it| *it <= LONGEST_WAIT_FOR_EXPIRY)?;
    Some(Duration::from_millis(length))
}

/// A counter with claims or an override must outlast its charges. A second key is then on their
/// lease instead, and the counter's charges count only while that key exists.
fn is_kept(counter: &stored::Counter) -> bool {
    counter.max.is_some() || counter.claims > 0
}
