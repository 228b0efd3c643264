//! Group commit: whatever queued while the last batch was in flight goes in the next.
//!
//! There is no timer, so a lone call goes at once and a busy replica makes large batches.

use std::{
    collections::VecDeque,
    mem,
    sync::{Arc, atomic::Ordering},
};

use futures_util::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::time::{Instant, sleep};
use tracing::{Instrument, Span};

use super::{
    at_hand::AtHand,
    batch_size::BatchSize,
    cache::Cache,
    group::{Conditions, Group, Space},
    leases::Leases,
    queue::Queue,
    shared::{RETRY_PAUSE, Shared},
    turns::Turns,
};
use crate::{
    ledger::{Error, Snapshot, keys},
    store::{self, Entry, MAX_STEPS, Step, StepResult},
};

/// While the store makes one batch durable, the next batch is already on its way.
const MAX_FLIGHTS: usize = 2;
/// The rest of a batch's steps are for turns.
const MAX_GROUPS: usize = MAX_STEPS - 16;
/// The most bytes that a batch's reads may find. This allows a Reserve in each of the batch's
/// groups.
const MAX_READ_BYTES: usize = 56 << 20;

pub struct Batcher {
    shared: Arc<Shared>,
    queue: Queue,
    /// Groups that have their roots and are not in flight, retries first.
    groups: VecDeque<Group>,
    flights: FuturesUnordered<BoxFuture<'static, Landing>>,
    cache: Cache,
    leases: Leases,
    turns: Turns,
    size: BatchSize,
}

/// `steps` starts with one step for each group. Any further steps are about turns.
struct Batch {
    groups: Vec<Group>,
    steps: Vec<Step>,
}

struct Landing {
    batch: Batch,
    result: Result<Vec<StepResult>, store::Error>,
    /// A step that is not reported as written may have been written even so, or may be later.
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
            size: BatchSize::default(),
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
        let (keyring, namespaces) = (self.shared.keyring(), self.shared.namespaces());
        let instant = Instant::now();
        let conditions = Conditions {
            instant,
            now: (self.shared.clock)(),
            keyring: &keyring,
            nearly_full: self.shared.nearly_full.load(Ordering::Relaxed),
            exhausted: self.leases.is_exhausted(instant),
        };
        let mut batch = Batch { groups: Vec::new(), steps: Vec::new() };
        let mut space =
            Space { bytes: self.size.bytes(instant), read_bytes: MAX_READ_BYTES, is_empty: true };
        let mut postponed = Vec::new();

        while batch.groups.len() < MAX_GROUPS && !space.is_used_up() {
            if self.groups.is_empty() {
                self.groups.extend(self.queue.gather(MAX_GROUPS - batch.groups.len()));
            }
            let Some(mut group) = self.groups.pop_front() else { break };
            let mut at_hand = AtHand {
                shared: &self.shared,
                namespaces: &namespaces,
                cache: &self.cache,
                leases: &mut self.leases,
                now: instant,
            };
            let mut leavers = Vec::new();
            let step = group.plan(&conditions, &mut at_hand, space, &mut leavers);
            self.queue.put_back(leavers);
            match step {
                Some(mut step) => {
                    let Group { contest, roots, .. } = &mut group;
                    self.turns.arbitrate(contest, roots, &mut step, &mut self.leases, instant);
                    space.take(&step);
                    // The step either writes or brings a newer snapshot.
                    group.forget();
                    batch.groups.push(group);
                    batch.steps.push(step);
                }
                None if group.calls.is_empty() => self.end(group),
                None => {
                    if self.shared.budgets.snapshots.is_spent() {
                        group.forget();
                    }
                    postponed.push(group);
                }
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
        self.shared.headroom().wrote(&step.writes, revision, Instant::now());
        self.cache.wrote(step.writes, revision);
        for call in group.calls.extract_if(.., |call| call.decision.is_decided()) {
            call.decision.answer(Some(revision));
        }
        group.contest.turn = None;
        self.end(group);
    }

    fn learn(&mut self, mut group: Group, mut step: Step, found: Vec<Vec<Entry>>, in_doubt: bool) {
        let snapshot: Snapshot = mem::take(&mut step.reads).into_iter().zip(found).collect();
        self.cache.read(&snapshot);
        self.leases.check_markers(&snapshot);
        if !step.writes.is_empty() {
            self.shared.headroom().did_not_write(&step.writes);
            group.contest.failed(&step, &snapshot);
            self.shared.metrics.retried("changed");
        }
        group.remember(snapshot, &self.shared.budgets.snapshots);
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
        for (group, step) in batch.groups.into_iter().zip(&batch.steps) {
            self.retry(group, step, in_doubt);
        }
    }

    /// Halves the size of batches until the store accepts them. A call fails only if it is too
    /// large by itself.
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
                let bytes = batch.steps.iter().map(Step::bytes).sum();
                self.size.refused(bytes, Instant::now());
                tracing::warn!(bytes, "the store refused a batch; making them smaller for a while");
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

/// When the outcome is unknown, sends the very same steps once more. Their guards let only one of
/// the two requests apply, so if the second request applies, the steps' answers stand.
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
