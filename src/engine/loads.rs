//! Tells the replicas of each other's loads, so that each counts its headroom correctly. This makes
//! work for the store, so a replica does it only while its holds may need a large part of the free
//! space.

use std::time::Duration;

use bytes::{Buf, Bytes};
use tokio::time::Instant;

use super::{headroom::Load, shared::Shared};
use crate::{
    ledger::{keys, layout},
    store::{self, Entry, MAX_STEP_WIDTH, Read, Seen, Step, StepResult, Write},
};

const MAX_REPLICAS: usize = 1024;
/// How long a published load outlives its replica.
const LOAD_SECONDS: u64 = 5;
const RECORDS_AT_ONCE: usize = 8 * MAX_STEP_WIDTH;

pub struct Loads {
    key: Bytes,
    is_published: bool,
    next_check: Instant,
}

impl Loads {
    pub fn new() -> Self {
        Self { key: keys::load(rand::random()), is_published: false, next_check: Instant::now() }
    }

    pub async fn of_others(&self, shared: &Shared) -> Result<Load, store::Error> {
        let entries = shared.store.read(Read::prefix(keys::LOADS, MAX_REPLICAS)).await?;
        let others = entries
            .into_iter()
            .filter(|entry| entry.key != self.key && layout::is_well_formed(&entry.key));
        Ok(others.filter_map(decode).fold(Load::default(), Load::plus))
    }

    /// Publishes this replica's load for the other replicas. `None` says that the load is too small
    /// to matter.
    pub async fn publish(
        &mut self,
        shared: &Shared,
        load: Option<Load>,
    ) -> Result<(), store::Error> {
        let key = self.key.clone();
        let write = match load {
            Some(Load { holds, bytes }) => Write::Put {
                key,
                value: [holds.to_be_bytes(), bytes.to_be_bytes()].concat().into(),
                lease: Some(shared.store.grant(LOAD_SECONDS).await?),
            },
            None if self.is_published => Write::Delete { key },
            None => return Ok(()),
        };
        self.is_published = load.is_some();
        shared.store.apply(&[Step { writes: vec![write], ..Step::default() }]).await.map(drop)
    }

    /// Stops expecting the Commits that went through other replicas.
    pub async fn forget_committed(&mut self, shared: &Shared) -> Result<(), store::Error> {
        let began = Instant::now();
        if began < self.next_check {
            return Ok(());
        }
        let expected = shared.headroom().written_holds();
        for records in expected.chunks(RECORDS_AT_ONCE) {
            let steps = records.chunks(MAX_STEP_WIDTH).map(|records| Step {
                reads: records.iter().map(|(record, _)| Read::key_only(record.key())).collect(),
                ..Step::default()
            });
            let results = shared.store.apply(&steps.collect::<Vec<_>>()).await?;
            let found = results.into_iter().flat_map(|result| match result {
                StepResult::Read(found) => found,
                StepResult::Written(_) => unreachable!("a step without writes reads"),
            });
            let mut headroom = shared.headroom();
            for (&(record, revision), found) in records.iter().zip(found) {
                headroom.found(record, revision, Seen::of(found.first()));
            }
        }
        // The holds may all be live. Checking them again and again must not keep the store busy.
        self.next_check = Instant::now() + (4 * began.elapsed()).min(Duration::from_secs(5));
        Ok(())
    }
}

fn decode(Entry { mut value, .. }: Entry) -> Option<Load> {
    Some(Load { holds: value.try_get_u64().ok()?, bytes: value.try_get_u64().ok()? })
}
