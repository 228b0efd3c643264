//! Sorts waiting calls into groups, so that a root is in at most one group at a time.
//!
//! Each namespace has a line of its own, and the lines take turns. So a call never waits behind
//! another namespace's flood. Namespaces share no root, so the calls of a root keep their order.

use std::{collections::VecDeque, mem};

use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use tokio::time::Instant;

use super::{call::Call, group::Group};
use crate::{ledger::NamespaceId, store::MAX_STEP_WIDTH};

/// Bounds the time that planning one group takes. Each record is a root, and a group has few roots,
/// so in practice only calls without a record, such as Admit, reach this number.
const MAX_GROUP_CALLS: usize = 1024;

#[derive(Default)]
pub struct Queue {
    lines: HashMap<Option<NamespaceId>, VecDeque<Call>>,
    /// The namespaces whose lines are not empty, with the next to be served first.
    rota: VecDeque<Option<NamespaceId>>,
    /// The roots of the groups that have not ended.
    busy: HashSet<Bytes>,
}

impl Queue {
    pub fn push(&mut self, calls: Vec<Call>) {
        calls.into_iter().for_each(|call| self.line_of(&call).push_back(call));
    }

    /// Gives calls their places at the front again.
    pub fn put_back(&mut self, calls: Vec<Call>) {
        calls.into_iter().rev().for_each(|call| self.line_of(&call).push_front(call));
    }

    pub fn release(&mut self, roots: &[Bytes]) {
        for root in roots {
            self.busy.remove(root);
        }
    }

    /// Frees the memory of the calls at the front that nobody waits for.
    pub fn drop_moot(&mut self, now: Instant) {
        self.rota.retain(|namespace| {
            let line = self.lines.entry(*namespace).or_default();
            while line.pop_front_if(|call| call.is_moot(now)).is_some() {}
            !line.is_empty()
        });
    }

    /// Takes up to `most` groups from the front, and marks their roots busy.
    pub fn gather(&mut self, most: usize) -> impl Iterator<Item = Group> + use<> {
        let mut groups: Vec<Group> = Vec::new();
        let mut owners: HashMap<Bytes, usize> = HashMap::default();
        // Later calls may not take the roots of a call that must wait, or it could wait for ever.
        let mut awaited: HashSet<Bytes> = HashSet::default();
        let mut waiting = Vec::new();

        while groups.len() < most
            && let Some(call) = self.pop()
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

    /// The line that a call is about to join.
    fn line_of(&mut self, call: &Call) -> &mut VecDeque<Call> {
        let line = self.lines.entry(call.namespace).or_default();
        if line.is_empty() {
            self.rota.push_back(call.namespace);
        }
        line
    }

    fn pop(&mut self) -> Option<Call> {
        let namespace = self.rota.pop_front()?;
        let line = self.lines.get_mut(&namespace)?;
        let call = line.pop_front();
        if line.is_empty() {
            // A flood may have left the line with a large allocation.
            line.shrink_to(MAX_STEP_WIDTH);
        } else {
            self.rota.push_back(namespace);
        }
        call
    }
}
