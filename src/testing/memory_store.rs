//! A store in memory and on tokio's clock, for the simulator and the fuzzer.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard},
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

use crate::store::{
    Entry, Error, Fullness, Guard, LeaseId, Read, Revision, Seen, Step, StepResult, Store, View,
    Write, prefix_end, rules,
};

#[derive(Default)]
pub struct MemoryStore {
    state: Mutex<State>,
    written: Notify,
}

#[derive(Clone, Default)]
struct State {
    entries: BTreeMap<Bytes, Entry>,
    leases: BTreeMap<LeaseId, Lease>,
    writes: Revision,
    grants: i64,
}

#[derive(Clone)]
struct Lease {
    #[cfg_attr(not(test), expect(dead_code, reason = "only the simulator restarts the store"))]
    length: Duration,
    end: Instant,
}

impl MemoryStore {
    /// Panics if the steps are not independent, as [`Store::apply`] requires.
    pub fn apply_now(&self, steps: &[Step]) -> Result<Vec<StepResult>, Error> {
        rules::check_size(steps)?;
        assert_independent(steps);
        let mut state = self.state();
        let revision = state.writes + 1;
        let mut writes = Vec::new();
        let results = steps.iter().map(|step| {
            if step.writes.is_empty() || !step.guards.iter().all(|guard| state.holds(guard)) {
                return StepResult::Read(step.reads.iter().map(|read| state.find(read)).collect());
            }
            writes.extend(&step.writes);
            StepResult::Written(revision)
        });
        let results = results.collect();
        let has_ended = |lease| !state.leases.contains_key(lease);
        if writes.iter().any(|it| matches!(it, Write::Put { lease: Some(id), .. } if has_ended(id)))
        {
            return Err(Error::LeaseEnded);
        }
        for write in writes {
            match write.clone() {
                Write::Put { key, value, lease } => {
                    state.entries.insert(key.clone(), Entry { key, value, revision, lease })
                }
                Write::Delete { key } => state.entries.remove(&key),
            };
            state.writes = revision;
            self.written.notify_waiters();
        }
        Ok(results)
    }

    pub fn unleased_now(&self, prefix: &Bytes, after: &Bytes, limit: usize) -> Vec<Bytes> {
        let mut under = self.state().find(&Read::prefix(prefix.clone(), usize::MAX));
        under.retain(|entry| entry.lease.is_none() && entry.key > after);
        under.into_iter().map(|entry| entry.key).take(limit).collect()
    }

    pub fn grant_now(&self, length: Duration) -> LeaseId {
        let mut state = self.state();
        state.grants += 1;
        let id = LeaseId(state.grants);
        state.leases.insert(id, Lease { length, end: Instant::now() + length });
        id
    }

    pub fn revoke_now(&self, lease: LeaseId) {
        self.state().end(lease);
        self.written.notify_waiters();
    }

    /// Gives every lease its full time again, as a restart of etcd does.
    #[cfg(test)]
    pub fn restart(&self) {
        self.state().leases.values_mut().for_each(|it| it.end = Instant::now() + it.length);
    }

    /// The leases that have not ended, each with the length that it was granted for.
    #[cfg(test)]
    pub fn leases(&self) -> Vec<(LeaseId, Duration)> {
        self.state().leases.iter().map(|(id, lease)| (*id, lease.length)).collect()
    }

    /// Locks the state, and ends the leases that are due, so that no background task is needed.
    fn state(&self) -> MutexGuard<'_, State> {
        let (mut state, now) = (self.state.lock().unwrap(), Instant::now());
        while let Some((&due, _)) = state.leases.iter().find(|(_, lease)| lease.end <= now) {
            state.end(due);
        }
        state
    }
}

impl State {
    fn holds(&self, guard: &Guard) -> bool {
        match guard {
            Guard::Unchanged { key, seen } => Seen::of(self.entries.get(key)) == *seen,
            Guard::NothingNewer { prefix, revision } => {
                let mut under = self.entries.range(prefix.clone()..prefix_end(prefix));
                under.all(|(_, entry)| entry.revision <= *revision)
            }
        }
    }

    fn find(&self, read: &Read) -> Vec<Entry> {
        match read {
            Read::Key(key) => self.entries.get(key).cloned().into_iter().collect(),
            Read::Range { start, end, limit, keys_only } => {
                let range = self.entries.range::<Bytes, _>(start..end.max(start));
                let mut found: Vec<_> = range.take(*limit).map(|(_, it)| it.clone()).collect();
                found.iter_mut().filter(|_| *keys_only).for_each(|entry| entry.value.clear());
                found
            }
        }
    }

    fn end(&mut self, lease: LeaseId) {
        self.leases.remove(&lease);
        self.entries.retain(|_, entry| entry.lease != Some(lease));
    }
}

fn assert_independent(steps: &[Step]) {
    let mut writers = BTreeMap::new();
    for (index, step) in steps.iter().enumerate() {
        for Write::Put { key, .. } | Write::Delete { key } in &step.writes {
            assert!(writers.insert(key, index).is_none(), "{key:?} is written twice");
        }
    }
    for (index, step) in steps.iter().enumerate() {
        for guard in &step.guards {
            let (Guard::Unchanged { key, .. } | Guard::NothingNewer { prefix: key, .. }) = guard;
            let is_prefix = matches!(guard, Guard::NothingNewer { .. });
            let mut guarded = (writers.range::<&Bytes, _>(key..))
                .take_while(|(it, _)| **it == key || (is_prefix && it.starts_with(key)));
            assert!(guarded.all(|(_, writer)| *writer == index), "another step writes {key:?}");
        }
    }
}

#[async_trait]
impl Store for MemoryStore {
    async fn apply(&self, steps: &[Step]) -> Result<Vec<StepResult>, Error> {
        self.apply_now(steps)
    }

    async fn grant(&self, seconds: u64) -> Result<LeaseId, Error> {
        let seconds = u32::try_from(seconds).map_err(|_| Error::TooLarge)?;
        Ok(self.grant_now(Duration::from_secs(seconds.into())))
    }

    async fn revoke(&self, lease: LeaseId) -> Result<(), Error> {
        self.revoke_now(lease);
        Ok(())
    }

    async fn changed(&self, key: Bytes, seen: Seen, patience: Duration) {
        let deadline = Instant::now() + patience;
        while Instant::now() < deadline {
            let written = self.written.notified();
            if rules::may_have_changed(self, &key, seen).await != Ok(false) {
                return;
            }
            let ends = self.state().leases.values().map(|it| it.end).fold(deadline, Instant::min);
            let _ = timeout_at(ends, written).await;
        }
    }

    async fn fullness(&self) -> Result<Fullness, Error> {
        let used = self.state().entries.values().map(|entry| entry.value.len() as u64).sum();
        Ok(Fullness { used, quota: None, exhausted: false })
    }

    async fn unleased(
        &self,
        prefix: Bytes,
        after: Bytes,
        limit: usize,
    ) -> Result<Vec<Bytes>, Error> {
        Ok(self.unleased_now(&prefix, &after, limit))
    }

    async fn view(&self) -> Result<Box<dyn View>, Error> {
        Ok(Box::new(self.state().clone()))
    }
}

#[async_trait]
impl View for State {
    fn revision(&self) -> Revision {
        self.writes
    }

    async fn read(&self, read: Read) -> Result<Vec<Entry>, Error> {
        Ok(self.find(&read))
    }

    async fn seconds_left(&self, lease: LeaseId) -> Result<u64, Error> {
        let left = self.leases.get(&lease).map(|lease| lease.end - Instant::now());
        Ok(left.map_or(0, |left| left.as_secs() + 1))
    }
}
