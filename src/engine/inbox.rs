//! The way into the batcher.

use std::{mem, sync::Mutex};

use tokio::sync::Notify;

use super::call::Call;

/// The inbox needs no bound of its own, because each call holds room in a budget.
#[derive(Default)]
pub struct Inbox {
    calls: Mutex<Vec<Call>>,
    arrival: Notify,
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
