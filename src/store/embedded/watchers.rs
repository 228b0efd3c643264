//! Who is waiting for which key.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use tokio::sync::watch;

#[derive(Default)]
pub struct Watchers(Mutex<HashMap<Bytes, watch::Sender<()>>>);

/// Hears of every change to its key from when it was made.
pub struct Watch<'a> {
    watchers: &'a Watchers,
    key: Bytes,
    receiver: Option<watch::Receiver<()>>,
}

impl Watchers {
    pub fn watch(&self, key: Bytes) -> Watch<'_> {
        let receiver = self.by_key().entry(key.clone()).or_default().subscribe();
        Watch { watchers: self, key, receiver: Some(receiver) }
    }

    pub fn notify(&self, keys: &[Bytes]) {
        let by_key = self.by_key();
        keys.iter().filter_map(|key| by_key.get(key)).for_each(|sender| sender.send_replace(()));
    }

    fn by_key(&self) -> MutexGuard<'_, HashMap<Bytes, watch::Sender<()>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Watch<'_> {
    pub async fn changed(&mut self) {
        if let Some(receiver) = &mut self.receiver {
            let _ = receiver.changed().await;
        }
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let mut by_key = self.watchers.by_key();
        self.receiver = None;
        if by_key.get(&self.key).is_some_and(watch::Sender::is_closed) {
            by_key.remove(&self.key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_forgotten_with_its_last_watch() {
        let watchers = Watchers::default();
        let (first, second) = (watchers.watch("k".into()), watchers.watch("k".into()));
        drop(first);
        assert_eq!(watchers.by_key().len(), 1);
        drop(second);
        assert!(watchers.by_key().is_empty());
    }
}
