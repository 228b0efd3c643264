//! All that one run shares: the dice, the true time, the store, the replicas and the history.

use std::{
    mem,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use futures_util::future::join_all;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{
    defect::Defect,
    dice::Dice,
    history::{Call, Fault, History, Reply, Request},
    scenario::Scenario,
    wire::Wire,
};
use crate::{engine::Engine, ledger::Millis, testing::memory_store::MemoryStore};

pub struct World {
    pub scenario: Scenario,
    pub defect: Option<Defect>,
    pub dice: Dice,
    pub store: Arc<MemoryStore>,
    start: Instant,
    wire: Wire,
    state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    pub history: History,
    pub replicas: Vec<Replica>,
    pub is_stormy: bool,
    pub full_until: Millis,
    /// No Txn of unknown outcome lands or is repeated after this.
    pub settled_at: Millis,
    numbers_given: u32,
}

/// One real engine, and what is wrong with its clock and its link to the store.
#[derive(Clone)]
pub struct Replica {
    pub engine: Engine,
    /// Cancels the replica's calls, whose clones of the engine would keep a crashed replica
    /// running.
    pub crashed: CancellationToken,
    /// How many steps of the rotation of encryption keys the replica has taken.
    pub rotation_step: usize,
    pub clock_error: i64,
    pub cut_off_until: Millis,
    /// The replica's next write of a record applies, and then times out.
    pub misses_next_record: bool,
    /// Counts the writes whose outcome the replica was not told.
    pub doubts: u32,
}

impl World {
    /// A world without replicas.
    pub fn new(scenario: Scenario, dice: Dice, defect: Option<Defect>) -> Arc<Self> {
        let (start, (store, wire, state)) = (Instant::now(), Default::default());
        Arc::new(Self { scenario, defect, dice, store, start, wire, state })
    }

    /// Returns the history and drops the replicas. They refer to the world, which would otherwise
    /// never be dropped.
    pub fn end(&self) -> History {
        mem::take(&mut *self.state()).history
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn now(&self) -> Millis {
        self.start.elapsed().as_millis() as Millis
    }

    pub fn unique_number(&self) -> u32 {
        let mut state = self.state();
        state.numbers_given += 1;
        state.numbers_given
    }

    pub fn any_replica(&self) -> usize {
        self.dice.below(self.scenario.replicas as u32) as usize
    }

    pub fn note(&self, fault: Fault) {
        self.state().history.faults.push((self.now(), fault));
    }

    /// Makes a call, cancels it if it outlasts `patience`, and adds it to the history.
    pub async fn call(&self, replica: usize, request: Request, patience: Millis) -> Call {
        self.call_all(replica, &[request], patience).await.remove(0)
    }

    /// Does the same as [`Self::call`], but sends several requests as one Batch.
    pub async fn call_all(
        &self,
        replica: usize,
        requests: &[Request],
        patience: Millis,
    ) -> Vec<Call> {
        let Replica { engine, crashed, doubts, .. } = self.state().replicas[replica].clone();
        let (sent, batch) = (self.now(), (requests.len() > 1).then(|| self.unique_number()));
        let replies = crashed.run_until_cancelled(self.deliver(&engine, requests));
        let replies = tokio::time::timeout(Duration::from_millis(patience), replies).await;
        let replies = replies.ok().flatten().unwrap_or(vec![Reply::Silence; requests.len()]);

        let (mut state, ended) = (self.state(), self.now());
        let troubled = state.replicas[replica].doubts != doubts;
        let call =
            |(&request, reply)| Call { replica, sent, ended, batch, request, reply, troubled };
        let calls: Vec<_> = requests.iter().zip(replies).map(call).collect();
        state.history.calls.extend_from_slice(&calls);
        calls
    }

    async fn deliver(&self, engine: &Engine, requests: &[Request]) -> Vec<Reply> {
        let garble = |&request: &_| self.defect.map_or(request, |defect| defect.garble(request));
        match Vec::from_iter(requests.iter().map(garble))[..] {
            [request] if self.defect.is_some_and(|it| it.swallows(request)) => vec![Reply::Done],
            [request] => vec![self.wire.send(engine, request).await],
            ref items if self.defect == Some(Defect::BatchesAreSplit) => {
                join_all(items.iter().map(|item| self.wire.send(engine, *item))).await
            }
            ref items => self.wire.send_batch(engine, items).await,
        }
    }
}
