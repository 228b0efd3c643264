//! Runs the ledger's decisions against a store.
//!
//! A call enters through [`rpcs`], [`batch`] or [`listing`], and waits in the [`inbox`]. The
//! [`batcher`] takes it from there into the [`queue`], and then into a [`group`], which becomes one
//! step of a request to the store.

mod at_hand;
mod batch;
mod batch_size;
mod batcher;
mod budgets;
mod cache;
mod call;
mod context;
mod fullness;
mod group;
mod headroom;
mod inbox;
mod leases;
mod listing;
mod loads;
mod metrics;
mod queue;
mod reaper;
mod rpcs;
mod scan;
mod shared;
mod sweeper;
mod turns;

use std::{
    sync::{Arc, Mutex, RwLock, atomic::AtomicBool},
    time::{Duration, SystemTime},
};

use tokio::sync::{mpsc, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

pub use self::{
    batch::{Item, ItemResult},
    context::Context,
    rpcs::Replied,
};
use self::{batcher::Batcher, budgets::Budgets, inbox::Inbox, metrics::Metrics, shared::Shared};
use crate::{
    ledger::{Keyring, Millis, Namespaces, Ticks},
    policy::Policy,
    store::Store,
};

pub struct Settings {
    pub keyring: Keyring,
    /// The most keys on one retention lease. etcd stalls while it deletes a lease's keys.
    pub keys_per_lease: usize,
    /// The share of the store's quota from which new keys are refused.
    pub full_at: f64,
    /// The period of the sweeper's ticks, which all replicas of one store must share.
    pub tick: Duration,
    /// The time of day. It dates records, limits and claims, but never ends a hold or a record.
    pub clock: Arc<dyn Fn() -> Millis + Send + Sync>,
}

impl Default for Settings {
    fn default() -> Self {
        let clock = || SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as Millis;
        Self {
            keyring: Keyring::default(),
            keys_per_lease: 1000,
            full_at: 0.9,
            tick: Duration::from_secs(60),
            clock: Arc::new(clock),
        }
    }
}

/// One replica. Its background tasks stop when the last clone is dropped.
#[derive(Clone)]
pub struct Engine {
    shared: Arc<Shared>,
    broken: CancellationToken,
    _running: Arc<DropGuard>,
}

impl Engine {
    pub fn start(store: Arc<dyn Store>, policy: Policy, settings: Settings) -> Self {
        let (reaper, to_reap) = mpsc::channel(reaper::MAX_REQUESTS);
        let shared = Arc::new(Shared {
            store,
            namespaces: RwLock::new(Arc::new(Namespaces::new(&policy))),
            keyring: RwLock::new(Arc::new(settings.keyring)),
            clock: settings.clock,
            ticks: Ticks { period: settings.tick },
            inbox: Inbox::default(),
            budgets: Budgets::new(),
            headroom: Mutex::default(),
            reaper,
            nearly_full: AtomicBool::new(false),
            ready: watch::Sender::new(false),
            draining: CancellationToken::new(),
            metrics: Metrics::new(),
        });
        let tasks = Tasks::default();
        let batcher = Batcher::new(shared.clone(), settings.keys_per_lease);
        tasks.spawn(batcher.run());
        tasks.spawn(fullness::watch(shared.clone(), settings.full_at));
        tasks.spawn(sweeper::tick(shared.clone()));
        tasks.spawn(sweeper::scan(shared.clone()));
        tasks.spawn(reaper::run(shared.clone(), to_reap));
        Self { shared, broken: tasks.broken, _running: Arc::new(tasks.running.drop_guard()) }
    }

    /// Resolves if one of the engine's tasks panics. The engine is then of no more use.
    pub async fn broken(&self) {
        self.broken.cancelled().await;
    }

    /// Calls in flight finish under the policy that they began with.
    pub fn set_policy(&self, policy: Policy) {
        *self.shared.namespaces.write().expect("never poisoned") =
            Arc::new(Namespaces::new(&policy));
    }

    pub fn set_keyring(&self, keyring: Keyring) {
        *self.shared.keyring.write().expect("never poisoned") = Arc::new(keyring);
    }

    pub fn namespaces(&self) -> Arc<Namespaces> {
        self.shared.namespaces()
    }

    /// Whether the store answers.
    pub fn ready(&self) -> watch::Receiver<bool> {
        self.shared.ready.subscribe()
    }

    /// Answers the duplicates that are waiting, and lets no more wait.
    pub fn stop_waiting(&self) {
        self.shared.draining.cancel();
    }
}

#[derive(Default)]
struct Tasks {
    running: CancellationToken,
    broken: CancellationToken,
}

impl Tasks {
    /// These tasks never return, so a task that ends while the engine is running has panicked.
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let (running, on_end) = (self.running.clone(), self.broken.clone().drop_guard());
        tokio::spawn(async move {
            running.run_until_cancelled(task).await;
            drop(on_end);
        });
    }
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;
    use crate::store::Embedded;

    #[tokio::test]
    async fn a_panic_in_the_batcher_is_reported() {
        let folder = TempDir::new().unwrap();
        let store = Arc::new(Embedded::open(folder.path()).unwrap());
        let settings = Settings { clock: Arc::new(|| panic!("planted")), ..Settings::default() };
        let engine = Engine::start(store, Policy::default(), settings);
        engine.shared.inbox.send([]);
        tokio::time::timeout(Duration::from_secs(60), engine.broken()).await.unwrap();
    }
}
