//! What a call brings besides its request.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use crate::ledger::NamespaceId;

/// How long a call waits for the store: enough for an election and a failover.
pub const PATIENCE: Duration = Duration::from_secs(6);

#[derive(Clone, Default)]
pub struct Context {
    pub deadline: Option<Instant>,
    /// The call's trace id and span id, or empty.
    pub trace: Bytes,
    /// The namespace whose share of the replica the call uses. The engine's own calls have none.
    pub namespace: Option<NamespaceId>,
}

impl Context {
    /// The time at which to give up a request to the store that starts now.
    pub(super) fn store_deadline(&self) -> Instant {
        let own = Instant::now() + PATIENCE;
        self.deadline.map_or(own, |callers| callers.min(own))
    }
}
