//! Short ways to say things in tests of stores.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::{sleep, timeout};

use crate::store::{
    Entry, Error, Guard, LeaseId, Read, Revision, Seen, Step, StepResult, Store, Write,
};

/// Longer than anything takes on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn bytes(text: impl AsRef<[u8]>) -> Bytes {
    Bytes::copy_from_slice(text.as_ref())
}

pub fn put(key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Write {
    Write::Put { key: bytes(key), value: bytes(value), lease: None }
}

pub fn put_on(lease: LeaseId, key: impl AsRef<[u8]>) -> Write {
    Write::Put { key: bytes(key), value: bytes("leased"), lease: Some(lease) }
}

pub fn delete(key: impl AsRef<[u8]>) -> Write {
    Write::Delete { key: bytes(key) }
}

pub fn unchanged(key: impl AsRef<[u8]>, revision: Revision) -> Guard {
    Guard::Unchanged { key: bytes(key), seen: Seen::At(revision) }
}

pub fn absent(key: impl AsRef<[u8]>) -> Guard {
    Guard::Unchanged { key: bytes(key), seen: Seen::Absent }
}

pub fn key(key: impl AsRef<[u8]>) -> Read {
    Read::Key(bytes(key))
}

pub fn writing(writes: impl Into<Vec<Write>>) -> Step {
    Step { writes: writes.into(), ..Step::default() }
}

pub fn reading(reads: impl Into<Vec<Read>>) -> Step {
    Step { reads: reads.into(), ..Step::default() }
}

pub fn entry(key: impl AsRef<[u8]>, value: impl AsRef<[u8]>, revision: Revision) -> Entry {
    Entry { key: bytes(key), value: bytes(value), revision, lease: None }
}

impl dyn Store {
    pub async fn step(&self, step: Step) -> Result<StepResult, Error> {
        let [outcome] = self.apply(&[step]).await?.try_into().expect("one outcome");
        Ok(outcome)
    }

    pub async fn write(&self, writes: impl Into<Vec<Write>>) -> Revision {
        match self.step(writing(writes)).await.unwrap() {
            StepResult::Written(revision) => revision,
            other => panic!("an unguarded step did not write: {other:?}"),
        }
    }

    pub async fn get(&self, name: impl AsRef<[u8]>) -> Option<Entry> {
        self.read(key(name)).await.unwrap().pop()
    }

    /// Whether a step with these guards writes.
    pub async fn passes(&self, guards: impl Into<Vec<Guard>>) -> bool {
        let step = Step { guards: guards.into(), ..writing([put("~passed", "")]) };
        matches!(self.step(step).await.unwrap(), StepResult::Written(_))
    }

    /// Waits until a write goes through.
    pub async fn await_writable(&self) {
        eventually(async || self.step(writing([put("~ready", "")])).await.is_ok()).await;
    }
}

pub async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let polling = async {
        while !holds().await {
            sleep(Duration::from_millis(25)).await;
        }
    };
    timeout(PATIENCE, polling).await.expect("the condition never held");
}
