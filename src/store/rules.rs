//! What all stores must judge alike.

use bytes::Bytes;

use super::{Error, MAX_STEP_WIDTH, MAX_STEPS, Read, Seen, Step, Store};

pub fn width(step: &Step) -> usize {
    step.guards.len().max(step.writes.len()).max(step.reads.len())
}

pub fn check_size(steps: &[Step]) -> Result<(), Error> {
    let fits = steps.len() <= MAX_STEPS && steps.iter().all(|step| width(step) <= MAX_STEP_WIDTH);
    if fits { Ok(()) } else { Err(Error::TooLarge) }
}

pub fn only_reads(steps: &[Step]) -> bool {
    steps.iter().all(|step| step.writes.is_empty())
}

/// Judges by the key's present state alone, because searching history costs etcd a scan of every
/// write since the key was seen.
pub async fn may_have_changed(store: &dyn Store, key: &Bytes, seen: Seen) -> Result<bool, Error> {
    Ok(match (store.read(Read::key_only(key.clone())).await?.first(), seen) {
        (Some(entry), Seen::At(revision)) => entry.revision > revision,
        (found, seen) => Seen::of(found) != seen,
    })
}
