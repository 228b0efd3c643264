//! Group commit: whatever queued while the last batch was in flight goes in the next.
//!
//! There is no timer, so a lone call goes at once and a busy replica makes large batches.

use std::{
    collections::VecDeque,
    mem,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use futures_util::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::time::{Instant, sleep};
use tracing::{Instrument, Span};

use super::{
    Shared,
    cache::Cache,
    group::{Conditions, Group, Space},
    leases::Leases,
    queue::Queue,
    turns::Turns,
};
use crate::{
    ledger::{Error, Marker, Surroundings, keys},
    store::{self, Entry, LeaseId, MAX_STEPS, Step, StepResult},
};

/// While one batch is being made durable, the next is on its way.
const MAX_FLIGHTS: usize = 2;
/// The rest of a batch's steps are for turns.
const MAX_GROUPS: usize = MAX_STEPS - 16;
/// Under etcd's default of 1.5 MiB for a request.
const MAX_BATCH_BYTES: usize = 1280 << 10;
pub const RETRY_PAUSE: Duration = Duration::from_millis(50);

pub struct Batcher {
    shared: Arc<Shared>,
    queue: Queue,
    /// Groups that have their roots and are not in flight, retries first.
    groups: VecDeque<Group>,
    flights: FuturesUnordered<BoxFuture<'static, Landing>>,
    cache: Cache,
    leases: Leases,
    turns: Turns,
    max_batch_bytes: usize,
}

/// `steps` starts with one for each group. Any after those are about turns.
struct Batch {
    groups: Vec<Group>,
    steps: Vec<Step>,
}

struct Landing {
    batch: Batch,
    result: Result<Vec<StepResult>, store::Error>,
    /// Steps that are not reported written may be so all the same, now or later.
    in_doubt: bool,
}

impl Batcher {
    pub fn new(shared: Arc<Shared>, keys_per_lease: usize) -> Self {
        Self {
            queue: Queue::default(),
            groups: VecDeque::new(),
            flights: FuturesUnordered::new(),
            cache: Cache::default(),
            leases: Leases::new(shared.clone(), keys_per_lease),
            turns: Turns::new(),
            max_batch_bytes: MAX_BATCH_BYTES,
            shared,
        }
    }

    pub async fn run(mut self) {
        loop {
            tokio::select! {
                biased;
                Some(()) = self.leases.next_grant() => {}
                Some(landing) = self.flights.next() => self.land(landing),
                () = self.shared.inbox.arrival(), if self.flights.len() < MAX_FLIGHTS => {}
            }
            self.queue.push(self.shared.inbox.take());
            self.queue.drop_moot(Instant::now());
            while self.flights.len() < MAX_FLIGHTS
                && let Some(batch) = self.plan()
            {
                self.send(batch);
            }
        }
    }

    fn plan(&mut self) -> Option<Batch> {
        let (keyring, instant) = (self.shared.keyring(), Instant::now());
        let conditions = Conditions {
            instant,
            now: (self.shared.clock)(),
            keyring: &keyring,
            nearly_full: self.shared.nearly_full.load(Ordering::Relaxed),
            exhausted: self.leases.is_exhausted(instant),
        };
        let mut batch = Batch { groups: Vec::new(), steps: Vec::new() };
        let mut bytes = self.max_batch_bytes;
        let mut postponed = Vec::new();

        while batch.groups.len() < MAX_GROUPS && (bytes > 0 || batch.groups.is_empty()) {
            if self.groups.is_empty() {
                self.groups.extend(self.queue.gather(MAX_GROUPS - batch.groups.len()));
            }
            let Some(mut group) = self.groups.pop_front() else { break };
            let space = Space { bytes, is_empty: batch.groups.is_empty() };
            let mut at_hand = AtHand { cache: &self.cache, leases: &mut self.leases, now: instant };
            let mut leavers = Vec::new();
            let step = group.plan(&conditions, &mut at_hand, space, &mut leavers);
            self.queue.put_back(leavers);
            match step {
                Some(mut step) => {
                    self.turns.arbitrate(&mut group, &mut step, &mut self.leases, instant);
                    bytes = bytes.saturating_sub(step.bytes());
                    batch.groups.push(group);
                    batch.steps.push(step);
                }
                None if group.calls.is_empty() => self.end(group),
                None => postponed.push(group),
            }
        }
        postponed.into_iter().rev().for_each(|group| self.groups.push_front(group));

        batch.steps.extend(self.turns.changes(MAX_STEPS - 1 - batch.steps.len()));
        if batch.groups.iter().flat_map(|group| &group.roots).any(|root| keys::is_counter(root)) {
            batch.steps.push(Turns::lookup());
        }
        (!batch.steps.is_empty()).then_some(batch)
    }

    fn send(&mut self, batch: Batch) {
        let calls = || batch.groups.iter().flat_map(|group| &group.calls);
        let size = calls().count();
        self.shared.metrics.batch_sent(size);
        let mut span = Span::none();
        if calls().any(|call| !call.span.is_disabled()) {
            span = tracing::info_span!(parent: None, "store batch", otel.kind = "client", calls = size);
            calls().for_each(|call| _ = call.span.follows_from(&span));
        }
        self.flights.push(Box::pin(fly(self.shared.clone(), batch).instrument(span)));
    }

    fn land(&mut self, Landing { batch, result, in_doubt }: Landing) {
        let mut results = match result {
            Ok(results) => results,
            Err(error) => return self.fail(batch, &error, in_doubt),
        };
        if let Some(StepResult::Read(mut found)) = results.split_off(batch.groups.len()).pop() {
            self.turns.learn(found.pop().unwrap_or_default(), Instant::now());
        }
        for ((group, step), outcome) in batch.groups.into_iter().zip(batch.steps).zip(results) {
            match outcome {
                StepResult::Written(revision) => self.answer(group, step, revision),
                StepResult::Read(found) => self.learn(group, step, found, in_doubt),
            }
        }
    }

    fn answer(&mut self, mut group: Group, step: Step, revision: store::Revision) {
        self.cache.wrote(step.writes, revision);
        for call in group.calls.extract_if(.., |call| call.decision.is_decided()) {
            call.decision.answer(Some(revision));
        }
        group.contest.turn = None;
        self.end(group);
    }

    fn learn(&mut self, mut group: Group, mut step: Step, found: Vec<Vec<Entry>>, in_doubt: bool) {
        group.snapshot = mem::take(&mut step.reads).into_iter().zip(found).collect();
        self.cache.read(&group.snapshot);
        self.leases.check_markers(&group.snapshot);
        if !step.writes.is_empty() {
            group.contest.failed(&step, &group.snapshot);
            self.shared.metrics.retried("changed");
        }
        self.retry(group, &step, in_doubt);
    }

    fn fail(&mut self, mut batch: Batch, error: &store::Error, in_doubt: bool) {
        self.shared.metrics.retried("failed");
        match error {
            store::Error::Full => self.leases.note_exhausted(),
            store::Error::LeaseEnded => self.leases.forget_all(),
            store::Error::TooLarge => self.shrink(&mut batch, in_doubt),
            store::Error::Unavailable(_) | store::Error::Unknown(_) => {}
        }
        for (mut group, step) in batch.groups.into_iter().zip(&batch.steps) {
            group.snapshot.clear();
            self.retry(group, step, in_doubt);
        }
    }

    /// Halves batches until they pass, so that only a call too large by itself fails.
    fn shrink(&mut self, batch: &mut Batch, in_doubt: bool) {
        match &mut batch.groups[..] {
            [Group { calls, .. }] if calls.len() == 1 => {
                let too_large =
                    Error::bad("response", "is too large for the store's request limit");
                calls.remove(0).decision.fail(if in_doubt {
                    Error::StoreUnavailable
                } else {
                    too_large
                });
            }
            _ => {
                self.max_batch_bytes = batch.steps.iter().map(Step::bytes).sum::<usize>() / 2;
                tracing::warn!(
                    bytes = self.max_batch_bytes,
                    "the store refused a batch; making them smaller"
                );
            }
        }
    }

    fn retry(&mut self, mut group: Group, step: &Step, in_doubt: bool) {
        if in_doubt && !step.writes.is_empty() {
            for call in
                group.calls.extract_if(.., |call| call.writes && !call.decision.is_repeatable())
            {
                call.decision.fail(Error::StoreUnavailable);
            }
            group.calls.iter_mut().for_each(|call| call.in_doubt |= call.writes);
        }
        self.groups.push_front(group);
    }

    fn end(&mut self, group: Group) {
        self.queue.release(&group.roots);
        self.queue.put_back(group.calls);
        self.turns.give_up(group.contest);
    }
}

/// When the outcome is unknown, sends the very same steps once more. Their guards let only one
/// of the two apply, so if the second does, its answers stand.
async fn fly(shared: Arc<Shared>, batch: Batch) -> Landing {
    let mut result = shared.store.apply(&batch.steps).await;
    let in_doubt = matches!(result, Err(store::Error::Unknown(_) | store::Error::Full));
    if let Err(store::Error::Unknown(_)) = result {
        shared.metrics.retried("unanswered");
        result = shared.store.apply(&batch.steps).await;
    }
    if let Err(error) = &result {
        tracing::debug!(%error, "a batch failed");
        if matches!(error, store::Error::Unavailable(_) | store::Error::Unknown(_)) {
            sleep(RETRY_PAUSE).await;
        }
    }
    Landing { batch, result, in_doubt }
}

struct AtHand<'a> {
    cache: &'a Cache,
    leases: &'a mut Leases,
    now: Instant,
}

impl Surroundings for AtHand<'_> {
    fn guess(&mut self, key: &[u8]) -> Option<Entry> {
        self.cache.get(key)
    }

    fn hold(&mut self, length: Duration) -> Option<Marker> {
        self.leases.hold(length, self.now)
    }

    fn retention(&mut self, length: Duration) -> Option<LeaseId> {
        self.leases.retention(length, self.now)
    }
}
