//! A decision on its way through the batcher, whatever its type.

use bytes::Bytes;
use tokio::{
    sync::oneshot,
    time::{Instant, timeout_at},
};
use tracing::Span;

use crate::{
    ledger::{Decision, Draft, Error, Millis, NamespaceId, Stop},
    memory::Room,
    store::Revision,
};

/// An answer, and the revision of the step that carried it if that step wrote.
pub type Reply<A> = Result<(A, Option<Revision>), Error>;

/// Where a call's answer will arrive.
pub struct PendingReply<A> {
    pub reply: oneshot::Receiver<Reply<A>>,
    pub deadline: Instant,
}

impl<A> PendingReply<A> {
    pub async fn reply(self) -> Reply<A> {
        match timeout_at(self.deadline, self.reply).await {
            Ok(Ok(reply)) => reply,
            Ok(Err(_)) | Err(_) => Err(Error::StoreUnavailable),
        }
    }
}

pub struct Call {
    /// `None` for the engine's own calls, and for a namespace that is not in the policy.
    pub namespace: Option<NamespaceId>,
    pub roots: Vec<Bytes>,
    pub arrived: Millis,
    pub deadline: Instant,
    /// An earlier write for this call may have applied, or may apply later.
    pub in_doubt: bool,
    /// The call's answer rests on its own writes in the step that is being sent.
    pub writes: bool,
    pub span: Span,
    pub decision: Box<dyn AnyDecision>,
    pub _room: Room,
}

impl Call {
    /// Whether the call can be dropped: its time is up, or its caller has left. A call that
    /// finishes work is still applied after its caller has left.
    pub fn is_moot(&self, now: Instant) -> bool {
        now >= self.deadline || self.decision.is_cancelled()
    }
}

pub trait AnyDecision: Send {
    /// Keeps the answer or the error, which stands only once the store confirms the draft.
    fn decide(&mut self, draft: &mut Draft) -> Result<(), Stop>;
    fn is_decided(&self) -> bool;
    fn is_repeatable(&self) -> bool;
    fn is_cancelled(&self) -> bool;
    fn answer(self: Box<Self>, written: Option<Revision>);
    fn fail(self: Box<Self>, error: Error);
}

pub struct Typed<D: Decision> {
    decision: D,
    result: Option<Result<D::Answer, Error>>,
    reply: oneshot::Sender<Reply<D::Answer>>,
}

impl<D: Decision> Typed<D> {
    pub fn new(decision: D, reply: oneshot::Sender<Reply<D::Answer>>) -> Self {
        Self { decision, result: None, reply }
    }
}

impl<D: Decision> AnyDecision for Typed<D> {
    fn decide(&mut self, draft: &mut Draft) -> Result<(), Stop> {
        self.result = None;
        self.result = Some(match self.decision.decide(draft) {
            Ok(answer) => Ok(answer),
            Err(Stop::Failed(error)) => {
                draft.drop_staged_writes();
                Err(error)
            }
            Err(stop) => return Err(stop),
        });
        Ok(())
    }

    fn is_decided(&self) -> bool {
        self.result.is_some()
    }

    fn is_repeatable(&self) -> bool {
        self.result.iter().flatten().all(D::is_repeatable)
    }

    fn is_cancelled(&self) -> bool {
        !D::FINISHES && self.reply.is_closed()
    }

    fn answer(self: Box<Self>, written: Option<Revision>) {
        if let Some(result) = self.result {
            let _ = self.reply.send(result.map(|answer| (answer, written)));
        }
    }

    fn fail(self: Box<Self>, error: Error) {
        let _ = self.reply.send(Err(error));
    }
}
