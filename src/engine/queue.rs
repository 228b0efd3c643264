//! Sorts waiting calls into groups, so that a root is in at most one group at a time.

use std::{collections::VecDeque, mem};

use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use tokio::time::Instant;

use super::{call::Call, group::Group};
use crate::store::MAX_STEP_WIDTH;

/// Bounds the time that planning one group takes. Only calls without a record get this many.
const MAX_GROUP_CALLS: usize = 1024;

#[derive(Default)]
pub struct Queue {
    calls: VecDeque<Call>,
    /// The roots of the groups that have not ended.
    busy: HashSet<Bytes>,
}

impl Queue {
    pub fn push(&mut self, calls: Vec<Call>) {
        self.calls.extend(calls);
    }

    /// Gives calls their places at the front again.
    pub fn put_back(&mut self, calls: Vec<Call>) {
        calls.into_iter().rev().for_each(|call| self.calls.push_front(call));
    }

    pub fn release(&mut self, roots: &[Bytes]) {
        for root in roots {
            self.busy.remove(root);
        }
    }

    /// Frees the memory of the calls at the front that nobody waits for.
    pub fn drop_moot(&mut self, now: Instant) {
        while self.calls.pop_front_if(|call| call.is_moot(now)).is_some() {}
    }

    /// Takes up to `most` groups from the front, and marks their roots busy.
    pub fn gather(&mut self, most: usize) -> impl Iterator<Item = Group> + use<> {
        let mut groups: Vec<Group> = Vec::new();
        let mut owners: HashMap<Bytes, usize> = HashMap::default();
        // A call that must wait keeps its roots from later calls, or it could wait for ever.
        let mut awaited: HashSet<Bytes> = HashSet::default();
        let mut waiting = Vec::new();

        while groups.len() < most
            && let Some(call) = self.calls.pop_front()
        {
            let mut joined: Vec<_> =
                call.roots.iter().filter_map(|root| owners.get(root).copied()).collect();
            joined.sort_unstable();
            joined.dedup();
            let total =
                |size: fn(&Group) -> usize| joined.iter().map(|i| size(&groups[*i])).sum::<usize>();
            if total(|group| group.calls.len()) >= MAX_GROUP_CALLS
                || total(|group| group.roots.len()) >= MAX_STEP_WIDTH
                || call.roots.iter().any(|root| self.busy.contains(root) || awaited.contains(root))
            {
                awaited.extend(call.roots.iter().cloned());
                waiting.push(call);
                continue;
            }

            let index = joined.first().copied().unwrap_or_else(|| {
                groups.push(Group::default());
                groups.len() - 1
            });
            for other in joined.into_iter().skip(1) {
                let Group { calls, roots, .. } = mem::take(&mut groups[other]);
                owners.extend(roots.iter().map(|root| (root.clone(), index)));
                groups[index].calls.extend(calls);
                groups[index].roots.extend(roots);
            }
            for root in &call.roots {
                if owners.insert(root.clone(), index).is_none() {
                    groups[index].roots.push(root.clone());
                }
            }
            groups[index].calls.push(call);
        }

        self.put_back(waiting);
        self.busy.extend(owners.into_keys());
        groups.into_iter().filter(|group| !group.calls.is_empty())
    }
}
