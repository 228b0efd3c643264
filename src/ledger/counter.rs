//! The stored counter of one subject, which limits, quotas and overrides share.

use std::time::Duration;

use super::{Draft, Error, Stop, TOMBSTONE_LIFE, keys::Subject, stored};

pub(super) fn load(draft: &mut Draft, subject: Subject) -> Result<stored::Counter, Error> {
    Ok(draft.load(&subject.counter())?.unwrap_or_default())
}

/// Saves it on a lease that outlasts its newest charge, unless it has claims or an override.
///
/// The lease is a length of time and not a date. So a counter that a fast clock has dated in the
/// future still goes one window after its last charge.
pub(super) fn save(
    draft: &mut Draft,
    subject: Subject,
    counter: &stored::Counter,
) -> Result<(), Stop> {
    let key = subject.counter();
    let lease = match &counter.tallies[..] {
        _ if counter.max.is_some() || counter.claims > 0 => None,
        [] => Some(draft.retention(TOMBSTONE_LIFE)?),
        tallies => {
            let life = tallies.iter().map(|tally| tally.life_millis).max().unwrap_or_default();
            Some(draft.retention(Duration::from_millis(life))?)
        }
    };
    draft.put(key, counter, lease);
    Ok(())
}
