//! All that one run shares: the dice, the true time, the store, the replicas and the history.

use std::{
    mem,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use tokio::time::Instant;

use super::{
    defect::Defect,
    history::{Call, Fault, History, Reply, Request},
    replica::Replica,
    scenario::Scenario,
    wire::Wire,
};
use crate::{ledger::Millis, testing::memory_store::MemoryStore};

pub struct Dice(Mutex<Xoshiro256PlusPlus>);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(Mutex::new(Xoshiro256PlusPlus::seed_from_u64(seed)))
    }

    pub fn between(&self, low: u64, high: u64) -> u64 {
        self.0.lock().unwrap().random_range(low..=high)
    }

    pub fn below(&self, bound: u32) -> u32 {
        self.0.lock().unwrap().random_range(..bound)
    }

    pub fn chance(&self, percent: u32) -> bool {
        self.below(100) < percent
    }

    pub fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u32) as usize]
    }
}

pub struct World {
    pub scenario: Scenario,
    pub defect: Option<Defect>,
    pub dice: Dice,
    pub store: MemoryStore,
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

impl World {
    pub fn new(scenario: Scenario, dice: Dice, defect: Option<Defect>) -> Arc<Self> {
        let (start, (store, wire, state)) = (Instant::now(), Default::default());
        let world = Arc::new(Self { scenario, defect, dice, store, start, wire, state });
        let replicas = (0..scenario.replicas).map(|index| Replica::start(&world, index)).collect();
        world.state().replicas = replicas;
        world
    }

    /// The replicas refer to the world, which would otherwise never be dropped.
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
        let reply = crashed.run_until_cancelled(self.wire.send(&engine, request));
        let reply = tokio::time::timeout(Duration::from_millis(patience), reply).await;
        let reply = reply.ok().flatten().unwrap_or(Reply::Silence);

        let mut state = self.state();
        let troubled = state.replicas[replica].doubts != doubts;
        let call = Call { replica, sent, ended: self.now(), request, reply, troubled };
        state.history.calls.push(call.clone());
        call
    }
}

pub async fn sleep(length: Millis) {
    tokio::time::sleep(Duration::from_millis(length)).await;
}
