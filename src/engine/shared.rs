//! What the engine's tasks and its callers share, and how a decision is handed to the batcher.

use std::{
    sync::{Arc, Mutex, MutexGuard, RwLock, atomic::AtomicBool},
    time::Duration,
};

use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;
use tracing::Span;

use super::{
    budgets::{Budgets, CALL_BYTES, ITEM_BYTES, Purpose},
    call::{Call, PendingReply, Reply, Typed},
    context::Context,
    headroom::Headroom,
    inbox::Inbox,
    metrics::Metrics,
};
use crate::{
    ledger::{Decision, Error, Keyring, Millis, NamespaceId, Namespaces, Reap, Ticks},
    store::Store,
};

/// How long a task waits after the store has failed, before it tries again.
pub const RETRY_PAUSE: Duration = Duration::from_millis(50);

pub struct Shared {
    pub store: Arc<dyn Store>,
    pub namespaces: RwLock<Arc<Namespaces>>,
    pub keyring: RwLock<Arc<Keyring>>,
    pub clock: Arc<dyn Fn() -> Millis + Send + Sync>,
    pub ticks: Ticks,
    pub inbox: Inbox,
    pub budgets: Budgets,
    pub headroom: Mutex<Headroom>,
    pub nearly_full: AtomicBool,
    pub reaper: mpsc::Sender<Reap>,
    pub ready: watch::Sender<bool>,
    pub draining: CancellationToken,
    pub metrics: Metrics,
}

impl Shared {
    pub fn namespaces(&self) -> Arc<Namespaces> {
        self.namespaces.read().expect("never poisoned").clone()
    }

    pub fn keyring(&self) -> Arc<Keyring> {
        self.keyring.read().expect("never poisoned").clone()
    }

    pub fn headroom(&self) -> MutexGuard<'_, Headroom> {
        self.headroom.lock().expect("never poisoned")
    }

    /// Decides one call that is not part of a Batch.
    pub async fn decide<D: Decision>(&self, decision: D, context: &Context) -> Reply<D::Answer> {
        let (call, pending) = self.make_call(decision, context, CALL_BYTES)?;
        self.inbox.send([call]);
        pending.reply().await
    }

    /// Makes one of many calls that will be sent to the inbox together.
    pub fn admit<D: Decision>(
        &self,
        decision: D,
        context: &Context,
    ) -> Result<(Call, PendingReply<D::Answer>), Error> {
        self.make_call(decision, context, ITEM_BYTES)
    }

    fn make_call<D: Decision>(
        &self,
        decision: D,
        context: &Context,
        overhead: usize,
    ) -> Result<(Call, PendingReply<D::Answer>), Error> {
        let namespace = context.namespace.filter(|id| self.is_in_policy(*id));
        let purpose = if D::FINISHES { Purpose::Finishing } else { Purpose::Starting };
        let room = self.budgets.take(namespace, purpose, overhead + decision.weight())?;
        let (sender, reply) = oneshot::channel();
        let deadline = context.store_deadline();
        let call = Call {
            namespace,
            roots: decision.roots(),
            arrived: (self.clock)(),
            deadline,
            in_doubt: false,
            writes: false,
            span: Span::current(),
            decision: Box::new(Typed::new(decision, sender)),
            _room: room,
        };
        Ok((call, PendingReply { reply, deadline }))
    }

    fn is_in_policy(&self, namespace: NamespaceId) -> bool {
        self.namespaces.read().expect("never poisoned").with_id(namespace).is_some()
    }
}
