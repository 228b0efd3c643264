//! What only the embedded store must do.

mod damage;

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use redb::{BackendError, Database, StorageBackend};
use tempfile::tempdir;
use tokio::time::sleep;

use super::{Embedded, Mount, entries::WALK_ROWS, tables};
use crate::store::conformance::shorthand::*;
use crate::store::{Error, Read, StepResult, Store};

pub fn open(dir: &Path) -> Box<dyn Store> {
    patient(Embedded::open(dir).unwrap())
}

fn patient(mut store: Embedded) -> Box<dyn Store> {
    store.call_timeout = PATIENCE;
    Box::new(store)
}

/// A real file behind faults that a test can switch.
#[derive(Debug, Default)]
struct Disk {
    syncs: AtomicU64,
    /// The file cannot grow.
    full: AtomicBool,
    /// Writes fail for lack of space from the one with this number on, unless it is 0.
    fills_at: AtomicU64,
    writes: AtomicU64,
    /// Nothing can be written.
    broken: AtomicBool,
    /// Held to stall fsync.
    stall: Mutex<()>,
    /// What a power cut would leave.
    synced: Mutex<Vec<u8>>,
}

#[derive(Debug)]
struct OnDisk(File, Arc<Disk>);

impl Disk {
    fn open(self: &Arc<Self>, dir: &Path) -> Box<dyn Store> {
        let disk = self.clone();
        let mount: Mount =
            Box::new(move |redb, file| redb.create_with_backend(OnDisk(file, disk.clone())));
        patient(Embedded::open_on(dir, mount).unwrap())
    }
}

impl OnDisk {
    fn may_write_up_to(&self, end: u64) -> Result<(), BackendError> {
        if self.1.broken.load(SeqCst) {
            return Err(io::Error::other("the disk is broken").into());
        }
        if self.1.full.load(SeqCst) && end > self.len()? {
            return Err(io::Error::from(io::ErrorKind::StorageFull).into());
        }
        Ok(())
    }
}

impl StorageBackend for OnDisk {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.metadata()?.len())
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        Ok(self.0.read_exact_at(out, offset)?)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.may_write_up_to(len)?;
        Ok(self.0.set_len(len)?)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.1.syncs.fetch_add(1, SeqCst);
        drop(self.1.stall.lock().unwrap());
        let mut contents = vec![0; self.len()? as usize];
        self.read(0, &mut contents)?;
        *self.1.synced.lock().unwrap() = contents;
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.may_write_up_to(offset + data.len() as u64)?;
        if (1..=self.1.writes.fetch_add(1, SeqCst) + 1).contains(&self.1.fills_at.load(SeqCst)) {
            return Err(io::Error::from(io::ErrorKind::StorageFull).into());
        }
        Ok(self.0.write_all_at(data, offset)?)
    }
}

#[tokio::test]
async fn what_was_answered_survives_a_power_cut() {
    let (dir, copy, disk) = (tempdir().unwrap(), tempdir().unwrap(), Arc::<Disk>::default());
    let store = disk.open(dir.path());
    let lease = store.grant(3600).await.unwrap();
    let written = store.write([put("plain", "v"), put_on(lease, "leased"), put("gone", "")]).await;
    let deleted = store.write([delete("gone")]).await;
    fs::write(copy.path().join("ledger.redb"), &*disk.synced.lock().unwrap()).unwrap();

    let revived = open(copy.path());
    assert_eq!(revived.get("plain").await, Some(entry("plain", "v", written)));
    assert_eq!(revived.fullness().await, store.fullness().await);
    assert!(revived.write([put("new", "")]).await > deleted);
    assert_ne!(revived.grant(3600).await, Ok(lease));
    assert_eq!(revived.get("leased").await.unwrap().lease, Some(lease));
    revived.revoke(lease).await.unwrap();
    assert!(revived.passes([absent("leased"), absent("gone")]).await);
}

#[tokio::test]
async fn queued_writes_share_one_fsync_and_reads_take_none() {
    let (dir, disk) = (tempdir().unwrap(), Arc::<Disk>::default());
    let store = disk.open(dir.path());
    // Growing the file takes an fsync of its own, so make room first.
    store.write([put("room", vec![0; 100_000]), put("k", "")]).await;
    store.write([delete("room")]).await;

    let before = disk.syncs.load(SeqCst);
    store.get("k").await.unwrap();
    assert!(!store.passes([absent("k")]).await);
    store.revoke(crate::store::LeaseId(9)).await.unwrap();
    assert_eq!(disk.syncs.load(SeqCst), before);

    let steps: Vec<_> = (0..20).map(|n| [writing([put(format!("k{n}"), "")])]).collect();
    let mut writes: Vec<_> = steps.iter().map(|step| store.apply(step)).collect();
    {
        let _stalled = disk.stall.lock().unwrap();
        for write in &mut writes {
            assert!(futures_util::FutureExt::now_or_never(write).is_none());
        }
    }
    assert!(join_all(writes).await.iter().all(Result::is_ok));
    assert!((1..=2).contains(&(disk.syncs.load(SeqCst) - before)));
}

#[tokio::test]
async fn a_lease_runs_only_while_the_store_does_and_outlasts_restarts() {
    let dir = tempdir().unwrap();
    let mut ran = Duration::ZERO;
    let mut started = Instant::now();
    let mut store = open(dir.path());
    let lease = store.grant(2).await.unwrap();
    if store.step(writing([put_on(lease, "k")])).await == Err(Error::LeaseEnded) {
        assert!(started.elapsed() >= Duration::from_secs(2));
    }
    let mut restarts = 0;
    while store.get("k").await.is_some() {
        restarts += 1;
        assert!(restarts <= 5, "restarts keep the lease alive");
        sleep(Duration::from_millis(500)).await;
        drop(store);
        ran += started.elapsed();
        sleep(Duration::from_millis(200)).await;
        started = Instant::now();
        store = open(dir.path());
    }
    assert!(ran + started.elapsed() >= Duration::from_secs(2));
}

#[tokio::test]
async fn a_full_disk_loses_nothing_serves_reads_and_clears_by_itself() {
    let (dir, disk) = (tempdir().unwrap(), Arc::<Disk>::default());
    let store = disk.open(dir.path());
    let value = vec![1; 3_000];
    let mut kept = vec![entry("k000", &value, store.write([put("k000", &value)]).await)];
    disk.full.store(true, SeqCst);
    let refusal = loop {
        let name = format!("k{:03}", kept.len());
        match store.step(writing([put(&name, &value)])).await {
            Ok(StepResult::Written(revision)) => kept.push(entry(name, &value, revision)),
            refusal => break refusal,
        }
    };
    assert_eq!(refusal, Err(Error::Full));
    let all = Read::prefix(bytes("k"), kept.len());
    assert!(store.read(all.clone()).await.unwrap() == kept);

    let huge = writing([put("huge", vec![2; 1 << 20])]);
    eventually(async || {
        assert_eq!(store.step(huge.clone()).await, Err(Error::Full));
        store.fullness().await.unwrap().exhausted
    })
    .await;

    disk.full.store(false, SeqCst);
    eventually(async || !store.fullness().await.unwrap().exhausted).await;
    store.step(huge).await.unwrap();
    drop(store);
    assert!(open(dir.path()).read(all).await.unwrap() == kept);
}

/// On a file system that copies on write, even reopening the file fails while the disk is full.
#[tokio::test]
async fn writes_resume_whichever_write_the_disk_filled_at() {
    let fills_after = async |writes| {
        let (dir, disk) = (tempdir().unwrap(), Arc::<Disk>::default());
        let store = disk.open(dir.path());
        let kept = entry("k", "kept", store.write([put("k", "kept")]).await);
        disk.fills_at.store(disk.writes.load(SeqCst) + writes, SeqCst);
        let filling = writing([put("filler", vec![1; 50_000])]);
        eventually(async || store.step(filling.clone()).await == Err(Error::Full)).await;
        // The store tries again meanwhile, and fails again.
        sleep(Duration::from_millis(1500)).await;

        disk.fills_at.store(0, SeqCst);
        store.await_writable().await;
        assert_eq!(store.get("k").await, Some(kept));
    };
    join_all((1..=12).map(fills_after)).await;
}

#[tokio::test]
async fn finding_the_unleased_keys_takes_several_turns_and_misses_none() {
    let dir = tempdir().unwrap();
    let store = open(dir.path());
    let keys: Vec<_> = (0..2 * WALK_ROWS + 1).map(|n| bytes(format!("r{n:05}"))).collect();
    let puts = |keys: &[_]| writing(keys.iter().map(|key| put(key, "")).collect::<Vec<_>>());
    store.apply(&keys.chunks(100).map(puts).collect::<Vec<_>>()).await.unwrap();
    assert!(store.unleased(bytes("r"), bytes(""), usize::MAX).await == Ok(keys));
}

#[tokio::test]
async fn two_stores_give_different_leases() {
    let dirs = [tempdir().unwrap(), tempdir().unwrap()];
    assert_ne!(open(dirs[0].path()).grant(5).await, open(dirs[1].path()).grant(5).await);
}

#[tokio::test]
async fn a_broken_disk_is_got_over_without_a_restart() {
    let (dir, disk) = (tempdir().unwrap(), Arc::<Disk>::default());
    let store = disk.open(dir.path());
    let revision = store.write([put("k", "kept")]).await;
    disk.broken.store(true, SeqCst);
    assert!(matches!(store.step(writing([put("other", "")])).await, Err(Error::Unknown(_))));
    assert!(matches!(store.grant(5).await, Err(Error::Unavailable(_))));
    assert!(Embedded::open(dir.path()).is_err(), "the folder stays claimed");

    disk.broken.store(false, SeqCst);
    store.await_writable().await;
    assert_eq!(store.get("k").await, Some(entry("k", "kept", revision)));
}

fn refusal(dir: &Path) -> String {
    format!("{:#}", Embedded::open(dir).err().expect("it opened"))
}

#[test]
fn a_folder_in_use_is_refused_until_it_is_released() {
    let dir = tempdir().unwrap();
    let first = open(dir.path());
    let message = refusal(dir.path());
    assert!(message.contains("another process is already using it"), "{message}");
    assert!(message.contains(dir.path().to_str().unwrap()), "{message}");
    drop(first);
    open(dir.path());
}

#[test]
fn the_folder_and_its_files_are_private() {
    let empty = tempdir().unwrap();
    fs::set_permissions(empty.path(), fs::Permissions::from_mode(0o755)).unwrap();
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    for dir in [empty.path(), &empty.path().join("new/nested")] {
        open(dir);
        assert_eq!((mode(dir), mode(&dir.join("ledger.redb"))), (0o700, 0o600));
    }
}

#[test]
fn a_newer_format_is_refused() {
    let dir = tempdir().unwrap();
    open(dir.path());
    let database = Database::open(dir.path().join("ledger.redb")).unwrap();
    let txn = database.begin_write().unwrap();
    txn.open_table(tables::VERSION).unwrap().insert((), tables::FORMAT + 1).unwrap();
    txn.commit().unwrap();
    drop(database);
    assert!(refusal(dir.path()).contains("from a newer Semel"));
}

#[test]
fn a_file_that_is_no_ledger_is_refused_and_left_alone() {
    let dir = tempdir().unwrap();
    let (path, contents) = (dir.path().join("ledger.redb"), "not a ledger\n".repeat(1000));
    fs::write(&path, &contents).unwrap();
    assert!(refusal(dir.path()).contains("cannot open the data folder"));
    assert_eq!(fs::read_to_string(path).unwrap(), contents);
}
