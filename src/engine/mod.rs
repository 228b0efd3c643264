//! Runs the ledger's decisions against a store.

mod batch;
mod batcher;
mod cache;
mod call;
mod fullness;
mod group;
mod inbox;
mod leases;
mod listing;
mod metrics;
mod queue;
mod rpcs;
mod scan;
mod sweeper;
mod turns;

use std::{
    sync::{Arc, RwLock, atomic::AtomicBool},
    time::{Duration, SystemTime},
};

use tokio::sync::{Semaphore, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

pub use self::{
    batch::{Item, ItemResult},
    rpcs::{Context, Replied},
};
use self::{batcher::Batcher, inbox::Inbox, metrics::Metrics};
use crate::{
    ledger::{Keyring, Millis, Namespaces, Ticks},
    policy::Policy,
    store::Store,
};

/// The memory for duplicates that wait for a holder: about 2,000 of them.
const WAITER_BYTES: usize = 8 << 20;
/// The memory for large responses on their way out of the store.
const REPLAY_BYTES: usize = 32 << 20;

pub struct Settings {
    pub keyring: Keyring,
    /// The most keys on one retention lease. etcd stalls while it deletes them.
    pub keys_per_lease: usize,
    /// The share of the store's quota from which new keys are refused.
    pub full_at: f64,
    /// The period of the sweeper's ticks, which all replicas of one store must share.
    pub tick: Duration,
    /// The time of day. It dates records, limits and claims, and ends no hold or record.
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
    _running: Arc<DropGuard>,
}

struct Shared {
    store: Arc<dyn Store>,
    namespaces: RwLock<Arc<Namespaces>>,
    keyring: RwLock<Arc<Keyring>>,
    clock: Arc<dyn Fn() -> Millis + Send + Sync>,
    ticks: Ticks,
    inbox: Inbox,
    waiter_bytes: Semaphore,
    replay_bytes: Semaphore,
    nearly_full: AtomicBool,
    ready: watch::Sender<bool>,
    draining: CancellationToken,
    metrics: Metrics,
}

impl Engine {
    pub fn start(store: Arc<dyn Store>, policy: Policy, settings: Settings) -> Self {
        let shared = Arc::new(Shared {
            store,
            namespaces: RwLock::new(Arc::new(Namespaces::new(&policy))),
            keyring: RwLock::new(Arc::new(settings.keyring)),
            clock: settings.clock,
            ticks: Ticks { period: settings.tick },
            inbox: Inbox::default(),
            waiter_bytes: Semaphore::new(WAITER_BYTES),
            replay_bytes: Semaphore::new(REPLAY_BYTES),
            nearly_full: AtomicBool::new(false),
            ready: watch::Sender::new(false),
            draining: CancellationToken::new(),
            metrics: Metrics::new(),
        });
        let running = CancellationToken::new();
        let batcher = Batcher::new(shared.clone(), settings.keys_per_lease);
        spawn_while(&running, batcher.run());
        spawn_while(&running, fullness::watch(shared.clone(), settings.full_at));
        spawn_while(&running, sweeper::tick(shared.clone()));
        spawn_while(&running, sweeper::scan(shared.clone()));
        Self { shared, _running: Arc::new(running.drop_guard()) }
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

impl Shared {
    fn namespaces(&self) -> Arc<Namespaces> {
        self.namespaces.read().expect("never poisoned").clone()
    }

    fn keyring(&self) -> Arc<Keyring> {
        self.keyring.read().expect("never poisoned").clone()
    }
}

fn spawn_while(running: &CancellationToken, task: impl Future<Output = ()> + Send + 'static) {
    tokio::spawn(running.clone().run_until_cancelled_owned(task));
}
