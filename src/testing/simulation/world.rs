//! All that one run shares: the dice, the true time, the store, the replicas and the history.

use std::{
    mem,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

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
        let Replica { engine, crashed, doubts, .. } = self.state().replicas[replica].clone();
        let sent = self.now();
        let arriving = self.defect.map_or(request, |defect| defect.garble(request));
        let reply = crashed.run_until_cancelled(self.wire.send(&engine, arriving));
        let reply = tokio::time::timeout(Duration::from_millis(patience), reply).await;
        let reply = reply.ok().flatten().unwrap_or(Reply::Silence);

        let mut state = self.state();
        let troubled = state.replicas[replica].doubts != doubts;
        let call = Call { replica, sent, ended: self.now(), request, reply, troubled };
        state.history.calls.push(call.clone());
        call
    }
}
