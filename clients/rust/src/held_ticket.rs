//! Keeps the places of work without a key, and settles that work however it ends.

use tokio::{runtime::Handle, task::JoinHandle};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{Attempt, Client, held_key::keep_extending};
use crate::proto::SettleRequest;

/// The ticket of work that was admitted or is exempt. Dropping this value settles the work in the
/// background.
pub struct HeldTicket {
    client: Client,
    attempt: Attempt,
    /// Empty if a 0.1.0 ledger sent none, and once the work is settled.
    ticket: String,
    has_begun: bool,
    /// Set if the work has a place under a limit on concurrency.
    extending: Option<AbortOnDropHandle<()>>,
}

impl HeldTicket {
    pub(super) fn keep(client: Client, ticket: String, attempt: Attempt) -> Self {
        let extending = attempt.held_until().map(|_| keep_extending(&attempt));
        Self { client, attempt, ticket, has_begun: false, extending }
    }

    pub fn has_place(&self) -> bool {
        self.extending.is_some()
    }

    /// Call this as the work starts. Work that never begins costs nothing.
    pub fn begin(&mut self) -> Attempt {
        self.has_begun = true;
        self.attempt.clone()
    }

    /// Returns once the ledger has answered. The Settle outlives a caller that gives up.
    pub async fn settle(mut self) {
        if let Some(settling) = self.start_settling() {
            let _ = settling.await;
        }
    }

    /// Most requests have no place and state no cost, so they need no second call.
    fn start_settling(&mut self) -> Option<JoinHandle<()>> {
        if !self.has_begun {
            self.attempt.charge_nothing();
        }
        let costs = self.attempt.true_costs();
        let (ticket, extending) = (std::mem::take(&mut self.ticket), self.extending.take());
        if ticket.is_empty() || (extending.is_none() && costs.is_empty()) {
            return None;
        }
        let client = self.client.clone();
        let settling = async move {
            // If Settle fails, the estimates stand and the place lapses with the hold.
            if let Err(status) = client.settle(SettleRequest { ticket, costs }).await {
                tracing::warn!(%status, "work without a key could not be settled");
            }
        };
        let runtime = Handle::try_current().ok()?;
        Some(self.client.endings.spawn_on(settling.in_current_span(), &runtime))
    }
}

impl Drop for HeldTicket {
    fn drop(&mut self) {
        self.start_settling();
    }
}
