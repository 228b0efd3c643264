//! The way into the batcher, and the bound on all that waits in it.

use std::{
    mem,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{
    sync::{Notify, Semaphore, oneshot},
    time::{Instant, timeout_at},
};
use tracing::Span;

use super::{
    Shared,
    call::{Call, Reply, Typed},
};
use crate::ledger::{Decision, Error};

/// With [`CALL_BYTES`], this bounds the count too: 16,384 calls.
const QUEUE_BYTES: usize = 64 << 20;
/// The part that new work may not use.
const FINISHING_BYTES: usize = QUEUE_BYTES / 4;
/// What any call is reckoned to cost.
pub const CALL_BYTES: usize = 4 << 10;
/// How long a call waits for the store: enough for an election and a failover.
const PATIENCE: Duration = Duration::from_secs(6);

pub struct Inbox {
    calls: Mutex<Vec<Call>>,
    arrival: Notify,
    memory: Arc<Semaphore>,
}

impl Default for Inbox {
    fn default() -> Self {
        let memory = Arc::new(Semaphore::new(QUEUE_BYTES));
        Self { calls: Mutex::default(), arrival: Notify::new(), memory }
    }
}

impl Inbox {
    pub fn send(&self, calls: impl IntoIterator<Item = Call>) {
        self.calls.lock().expect("never poisoned").extend(calls);
        self.arrival.notify_one();
    }

    pub async fn arrival(&self) {
        self.arrival.notified().await;
    }

    pub fn take(&self) -> Vec<Call> {
        mem::take(&mut self.calls.lock().expect("never poisoned"))
    }
}

/// Where a call's answer will arrive.
pub struct PendingReply<A> {
    reply: oneshot::Receiver<Reply<A>>,
    deadline: Instant,
}

impl<A> PendingReply<A> {
    pub async fn reply(self) -> Reply<A> {
        match timeout_at(self.deadline, self.reply).await {
            Ok(Ok(reply)) => reply,
            Ok(Err(_)) | Err(_) => Err(Error::StoreUnavailable),
        }
    }
}

/// When a call that starts now gives up on the store.
pub fn store_deadline(callers: Option<Instant>) -> Instant {
    let own = Instant::now() + PATIENCE;
    callers.map_or(own, |callers| callers.min(own))
}

impl Shared {
    pub(super) async fn decide<D: Decision>(
        &self,
        decision: D,
        deadline: Option<Instant>,
    ) -> Reply<D::Answer> {
        let (call, pending) = self.admit(decision, deadline)?;
        self.inbox.send([call]);
        pending.reply().await
    }

    pub(super) fn admit<D: Decision>(
        &self,
        decision: D,
        deadline: Option<Instant>,
    ) -> Result<(Call, PendingReply<D::Answer>), Error> {
        let (memory, bytes) = (&self.inbox.memory, CALL_BYTES + decision.weight());
        if !D::FINISHES && memory.available_permits() < FINISHING_BYTES + bytes {
            return Err(Error::Overloaded);
        }
        let memory =
            memory.clone().try_acquire_many_owned(bytes as u32).map_err(|_| Error::Overloaded)?;
        let (sender, reply) = oneshot::channel();
        let deadline = store_deadline(deadline);
        let call = Call {
            roots: decision.roots(),
            arrived: (self.clock)(),
            deadline,
            in_doubt: false,
            writes: false,
            span: Span::current(),
            decision: Box::new(Typed::new(decision, sender)),
            _memory: memory,
        };
        Ok((call, PendingReply { reply, deadline }))
    }
}
