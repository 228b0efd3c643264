//! Deletes expired claims that were too many for the call that found them.

use std::sync::Arc;

use tokio::sync::mpsc;

use super::{context::Context, shared::Shared};
use crate::ledger::Reap;

/// The most requests that may wait. If a request is dropped or fails, the subject's next call makes
/// it again.
pub const MAX_REQUESTS: usize = 256;

pub async fn run(shared: Arc<Shared>, mut requests: mpsc::Receiver<Reap>) {
    while let Some(reap) = requests.recv().await {
        // Each step queues anew, so the subject's own calls wait for one step at most.
        while let Ok((true, _)) = shared.decide(reap, &Context::default()).await {}
    }
}
