//! Fills an empty store from an export.
//!
//! The store is marked unfinished before the first write, and finished after the last. Every write
//! is guarded by that mark, so a delayed write or a second import cannot touch a finished ledger.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use foldhash::HashMap;
use futures_util::{TryStreamExt, future::try_join_all, stream};
use tokio::{
    io::AsyncRead,
    time::{Instant, sleep},
};

use super::{
    file::{Item, Progress, Reader, Totals},
    gate,
    import_mark::ImportMark,
    own_keys::OwnKeys,
    patiently,
};
use crate::{
    ledger::layout::{self, IMPORT, Role},
    store::{
        Error, Fullness, Guard, LeaseId, Read, Revision, Seen, Step, StepResult, Store, View, Write,
    },
};

/// Leaves room for the fences that the old store may have given out after a backup was taken.
pub const FENCE_GAP: Revision = 1_000_000_000;
const WRITES_PER_STEP: usize = 100;
const BLOCKS_AT_ONCE: usize = 3;
const LEASES_AT_ONCE: usize = 64;
const OVERTAKEN: &str = "another import into this store has begun";

pub async fn import(
    store: &dyn Store,
    input: impl AsyncRead + Unpin,
    progress: Progress<'_>,
) -> Result<Totals> {
    let mut reader = Reader::begin(input, progress).await?;
    let mut import = Import::begin(store).await?;
    let filling = async {
        import.clear().await?;
        let blocks =
            stream::try_unfold((&mut reader, Leases::default()), async |(reader, mut leases)| {
                let Some(items) = reader.block().await? else { return Ok(None) };
                anyhow::Ok(Some((leases.place(store, items).await?, (reader, leases))))
            });
        let write = async |writes| {
            ensure_room(store).await?;
            import.write(writes).await
        };
        blocks.try_for_each_concurrent(BLOCKS_AT_ONCE, write).await?;
        import.finish(fence_offset(reader.revision)).await
    };
    filling
        .await
        .context("the import stopped, and no replica serves this store until one finishes")?;
    Ok(reader.totals())
}

/// The time of day keeps a second restore of one backup from repeating the first one's fences,
/// because no store makes a million revisions in a second.
fn fence_offset(exported_at: Revision) -> Revision {
    let microseconds = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
    exported_at.saturating_add(FENCE_GAP).max(microseconds.try_into().unwrap_or(0))
}

struct Import<'a> {
    store: &'a dyn Store,
    mark: ImportMark,
    marked: Seen,
}

impl<'a> Import<'a> {
    /// Takes an empty store, or one whose import did not finish.
    async fn begin(store: &'a dyn Store) -> Result<Self> {
        let view = store.view().await?;
        let found = view.read(Read::Key(IMPORT)).await?.pop();
        let earlier = ImportMark::of(found.as_ref())?;
        ensure!(earlier.unfinished || is_empty(&*view).await?, NOT_EMPTY);
        drop(view);

        let mut import = Self { store, mark: earlier, marked: Seen::of(found.as_ref()) };
        import.set_mark(true, earlier.offset).await?;
        // Replicas that were left running on the store stop using it within this time.
        sleep(gate::TRUSTED_FOR).await;
        if !earlier.unfinished && !is_empty(&*store.view().await?).await? {
            import.set_mark(false, earlier.offset).await?;
            bail!(NOT_EMPTY);
        }
        Ok(import)
    }

    /// Removes what an interrupted import wrote, or the ticks and leases' keys of an idle replica.
    async fn clear(&mut self) -> Result<()> {
        let view = self.store.view().await?;
        let mut keys = OwnKeys::new(&*view, &[Role::Contents, Role::Timing]);
        while let Some(page) = keys.page().await? {
            let deletes = page.into_iter().map(|entry| (Write::Delete { key: entry.key }, None));
            self.write(deletes.collect()).await?;
        }
        // A delete that got no answer may still be on its way. A new mark makes its guard fail.
        self.set_mark(true, self.mark.offset).await
    }

    async fn finish(mut self, offset: Revision) -> Result<()> {
        self.set_mark(false, offset.max(self.mark.offset)).await
    }

    async fn write(&self, writes: Vec<TimedWrite>) -> Result<()> {
        let mut parts = vec![writes];
        while let Some(mut writes) = parts.pop() {
            let step = |writes: &[TimedWrite]| {
                self.guarded(writes.iter().map(|(write, _)| write.clone()).collect())
            };
            let steps: Vec<_> = writes.chunks(WRITES_PER_STEP).map(step).collect();
            match patiently(|| self.store.apply(&steps)).await {
                Ok(results) => {
                    ensure!(
                        results.iter().all(|it| matches!(it, StepResult::Written(_))),
                        OVERTAKEN
                    );
                }
                Err(Error::TooLarge) if writes.len() > 1 => {
                    parts.push(writes.split_off(writes.len() / 2));
                    parts.push(writes);
                }
                // These keys have had all their time while the import ran.
                Err(Error::LeaseEnded) if writes.iter().any(has_expired) => {
                    writes.retain(|write| !has_expired(write));
                    parts.extend(Some(writes).filter(|writes| !writes.is_empty()));
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    async fn set_mark(&mut self, unfinished: bool, offset: Revision) -> Result<()> {
        let mark = ImportMark { unfinished, offset, nonce: rand::random() };
        let steps = [Step { reads: vec![Read::Key(IMPORT)], ..self.guarded(vec![mark.put()]) }];
        self.marked = match patiently(|| self.store.apply(&steps)).await?.remove(0) {
            StepResult::Written(revision) => Seen::At(revision),
            // An earlier try may have applied without an answer.
            StepResult::Read(found) => {
                ensure!(ImportMark::of(found[0].first())? == mark, OVERTAKEN);
                Seen::of(found[0].first())
            }
        };
        self.mark = mark;
        Ok(())
    }

    fn guarded(&self, writes: Vec<Write>) -> Step {
        let guards = vec![Guard::Unchanged { key: IMPORT, seen: self.marked }];
        Step { guards, writes, reads: Vec::new() }
    }
}

const NOT_EMPTY: &str = "the store is not empty, and an import never merges ledgers; \
    choose a new folder, prefix or schema";

async fn is_empty(view: &dyn View) -> Result<bool, Error> {
    Ok(OwnKeys::new(view, &[Role::Contents]).page().await?.is_none())
}

/// PostgreSQL knows nothing of its quota, and some releases of etcd let nested writes pass theirs.
async fn ensure_room(store: &dyn Store) -> Result<()> {
    let Fullness { used, quota, .. } = patiently(|| store.fullness()).await?;
    ensure!(quota.is_none_or(|quota| used < quota), "the ledger does not fit the store's quota");
    Ok(())
}

/// A write, and the time until which its lease is sure to last.
type TimedWrite = (Write, Option<Instant>);

fn has_expired((_, end): &TimedWrite) -> bool {
    end.is_some_and(|end| end <= Instant::now())
}

/// A new lease for each of the old store's, by the old id.
#[derive(Default)]
struct Leases(HashMap<i64, (LeaseId, Option<Instant>)>);

impl Leases {
    /// Turns items into writes on the new store's leases, and grants those that are missing.
    async fn place(&mut self, store: &dyn Store, items: Vec<Item>) -> Result<Vec<TimedWrite>> {
        let is_known =
            |item: &Item| layout::kind_of(&item.key).is_some_and(|it| it.role != Role::Local);
        ensure!(items.iter().all(is_known), "the export holds a kind of key from a newer Semel");

        let leases = items.iter().filter_map(|item| item.lease);
        let new = leases.filter(|lease| !self.0.contains_key(&lease.id));
        let new: HashMap<_, _> = new.map(|lease| (lease.id, lease.seconds_left)).collect();
        for leases in Vec::from_iter(new).chunks(LEASES_AT_ONCE) {
            let granted = leases.iter().map(async |&(old, seconds)| {
                let end = Instant::now().checked_add(Duration::from_secs(seconds));
                patiently(|| store.grant(seconds)).await.map(|new| (old, (new, end)))
            });
            self.0.extend(try_join_all(granted).await?);
        }

        let writes = items.into_iter().map(|Item { key, value, lease }| {
            let (lease, end) = lease.map(|old| self.0[&old.id]).unzip();
            (Write::Put { key, value, lease }, end.flatten())
        });
        Ok(writes.collect())
    }
}
