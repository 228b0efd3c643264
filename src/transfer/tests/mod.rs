//! Transfers between stores in memory, on a paused clock. `tests/service` has the real stores.

mod link;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::{
    io::{AsyncWriteExt, duplex, sink},
    time::sleep,
};

use self::link::Link;
use super::{Gate, copy, export, gate::LOOK_EVERY, import, import::FENCE_GAP};
use crate::{
    store::{Error, Guard, Read, Step, Store, conformance::shorthand::*},
    testing::memory_store::MemoryStore,
};

fn new_store() -> Arc<dyn Store> {
    Arc::new(MemoryStore::default())
}

fn record(number: u32) -> String {
    format!("r{number:048}")
}

async fn exported(store: &dyn Store) -> Vec<u8> {
    let mut file = Vec::new();
    export(store, &mut file, &drop).await.unwrap();
    file
}

async fn imported(store: &dyn Store, file: &[u8]) -> Result<u64, String> {
    import(store, file, &drop).await.map(|it| it.records).map_err(|error| format!("{error:#}"))
}

async fn records_in(store: &Arc<dyn Store>) -> Vec<Bytes> {
    let entries = store.read(Read::prefix(bytes("r"), usize::MAX)).await.unwrap();
    entries.into_iter().map(|entry| entry.key).collect()
}

/// Each of these records fills a block.
async fn export_of_large_records(numbers: &[u32], seconds: u64) -> Vec<u8> {
    let store = new_store();
    let lease = Some(store.grant(seconds).await.unwrap());
    for number in numbers {
        let (key, value) = (bytes(record(*number)), vec![0; 500_000].into());
        store.write([crate::store::Write::Put { key, value, lease }]).await;
    }
    store.write([put(record(99), "")]).await;
    exported(&*store).await
}

#[tokio::test(start_paused = true)]
async fn every_cut_and_every_changed_byte_is_refused() {
    let store = new_store();
    let lease = store.grant(60).await.unwrap();
    store.write([put(record(1), "one"), put_on(lease, record(2))]).await;
    let file = exported(&*store).await;
    let is_sound = async |file: &[u8]| copy(file, sink(), &drop).await.is_ok();

    assert!(is_sound(&file).await);
    assert!(!is_sound(&[&file[..], &file].concat()).await);
    for index in 0..file.len() {
        assert!(!is_sound(&file[..index]).await, "cut at {index}");
        let mut damaged = file.clone();
        damaged[index] ^= 1;
        assert!(!is_sound(&damaged).await, "changed at {index}");
    }
}

/// Backups outlive releases, so these bytes must go on being read. Never change them.
#[tokio::test(start_paused = true)]
async fn a_file_of_version_1_is_read() {
    let file = hex::decode(concat!(
        "73656d656c206578706f72740a0000000100000002086430405a84000000480a460a317230303030",
        "30303030303030303030303030303030303030303030303030303030303030303030303030303030",
        "303030311204706169641a0b090700000000000000103c4292559700000000b001227e",
    ));
    let store = new_store();
    assert_eq!(imported(&*store, &file.unwrap()).await, Ok(1));
    let served: Arc<dyn Store> = Gate::open(store).await.unwrap();
    let entry = served.get(record(1)).await.unwrap();
    assert!(entry.value == "paid" && entry.revision > 100 + FENCE_GAP);
    assert_eq!(served.view().await.unwrap().seconds_left(entry.lease.unwrap()).await, Ok(61));
}

#[tokio::test(start_paused = true)]
async fn a_key_keeps_the_time_that_it_had_left() {
    let (old, new) = (new_store(), new_store());
    let (short, long) = (old.grant(10).await.unwrap(), old.grant(100).await.unwrap());
    old.write([put_on(short, record(1)), put_on(long, record(2)), put(record(3), "")]).await;
    sleep(Duration::from_secs(40)).await;
    let file = exported(&*old).await;
    sleep(Duration::from_secs(1000)).await;

    assert_eq!(imported(&*new, &file).await, Ok(2));
    sleep(Duration::from_secs(60)).await;
    assert_eq!(records_in(&new).await, [record(2), record(3)]);
    sleep(Duration::from_secs(2)).await;
    assert_eq!(records_in(&new).await, [record(3)]);
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_ends_during_the_import_takes_only_its_own_keys() {
    let (file, store) = (export_of_large_records(&[1, 2], 5).await, new_store());
    let (mut pipe, input) = duplex(1 << 10);
    let slow_sender = async move {
        pipe.write_all(&file[..600_000]).await.unwrap();
        sleep(Duration::from_secs(30)).await;
        pipe.write_all(&file[600_000..]).await.unwrap();
    };
    tokio::join!(import(&*store, input, &drop), slow_sender).0.unwrap();
    assert_eq!(records_in(&store).await, [record(99)]);
}

#[tokio::test(start_paused = true)]
async fn an_interrupted_import_is_not_served_and_leaves_nothing_in_the_next() {
    let (file, store) = (export_of_large_records(&[1, 2, 3], 3600).await, new_store());
    let running: Arc<dyn Store> = Gate::open(store.clone()).await.unwrap();
    assert!(imported(&*store, &file[..1_200_000]).await.unwrap_err().contains("cut short"));
    assert!(!records_in(&store).await.is_empty());

    assert!(matches!(running.read(key("k")).await, Err(Error::Unavailable(_))));
    assert!(Gate::open(store.clone()).await.is_err());
    assert!(export(&*store, sink(), &drop).await.is_err());

    assert_eq!(imported(&*store, &export_of_large_records(&[7], 3600).await).await, Ok(2));
    sleep(2 * LOOK_EVERY).await;
    assert_eq!(records_in(&running).await, [record(7), record(99)]);
    assert!(imported(&*store, &file).await.unwrap_err().contains("not empty"));
    assert_eq!(records_in(&running).await, [record(7), record(99)]);
}

#[tokio::test(start_paused = true)]
async fn a_later_import_stops_an_earlier_one() {
    let (file, store) = (export_of_large_records(&[1, 2], 3600).await, new_store());
    let (mut pipe, input) = duplex(1 << 20);
    let overtaking = async {
        pipe.write_all(&file[..600_000]).await.unwrap();
        sleep(Duration::from_secs(30)).await;
        imported(&*store, &export_of_large_records(&[7], 3600).await).await.unwrap();
        pipe.write_all(&file[600_000..]).await.unwrap();
    };
    let error = tokio::join!(import(&*store, input, &drop), overtaking).0.unwrap_err();
    assert!(format!("{error:#}").contains("another import"));
    assert_eq!(records_in(&store).await, [record(7), record(99)]);
}

#[tokio::test(start_paused = true)]
async fn a_write_that_lands_as_the_import_begins_is_kept() {
    let (file, store) = (export_of_large_records(&[], 1).await, new_store());
    let late_write = async {
        sleep(LOOK_EVERY).await;
        store.write([put(record(1), "")]).await;
    };
    assert!(
        tokio::join!(imported(&*store, &file), late_write).0.unwrap_err().contains("not empty")
    );
    let served: Arc<dyn Store> = Gate::open(store).await.unwrap();
    assert_eq!(records_in(&served).await, [record(1)]);
}

#[tokio::test(start_paused = true)]
async fn revisions_grow_through_every_move_and_guards_still_hold() {
    let mut store = new_store();
    let mut last = store.write([put(record(1), "")]).await;
    for _ in 0..3 {
        let new = new_store();
        imported(&*new, &exported(&*store).await).await.unwrap();
        store = Gate::open(new).await.unwrap();

        let written = store.write([put(record(1), "")]).await;
        assert!(written > last + FENCE_GAP);
        assert_eq!(store.get(record(1)).await.unwrap().revision, written);
        let nothing_after = |revision| Guard::NothingNewer { prefix: bytes("r"), revision };
        assert!(store.passes([unchanged(record(1), written), nothing_after(written)]).await);
        assert!(!store.passes([unchanged(record(1), last)]).await);
        assert!(!store.passes([nothing_after(written - 1)]).await);
        last = written;
    }
}

#[tokio::test(start_paused = true)]
async fn a_nested_ledger_is_neither_exported_nor_cleared() {
    // The name `reports/` and the key of a claim's expiry make a key as long as a record's.
    let lookalike = format!("reports/e{:040}", 0);
    let nested = [format!("risk/{}", record(1)), "reports/k".into(), lookalike];
    let store = new_store();
    let writes = nested.iter().map(|key| put(key, "")).collect();
    store.apply(&[Step { writes, ..Step::default() }]).await.unwrap();

    assert_eq!(imported(&*new_store(), &exported(&*store).await).await, Ok(0));
    assert_eq!(imported(&*store, &export_of_large_records(&[], 1).await).await, Ok(1));
    assert_eq!(records_in(&store).await.len(), nested.len() + 1);
}

#[tokio::test(start_paused = true)]
async fn a_second_restore_of_one_backup_repeats_no_fence() {
    let (file, mut last) = (export_of_large_records(&[], 1).await, 0);
    for _ in 0..2 {
        let store = new_store();
        imported(&*store, &file).await.unwrap();
        let store: Arc<dyn Store> = Gate::open(store).await.unwrap();
        let fence = store.write([put(record(1), "")]).await;
        assert!(fence > last);
        last = fence;
    }
}

#[tokio::test(start_paused = true)]
async fn a_delete_that_arrives_late_removes_nothing_that_was_imported() {
    let (file, store) = (export_of_large_records(&[1, 2, 3], 3600).await, new_store());
    imported(&*store, &file[..1_200_000]).await.unwrap_err();

    let link = Link::to(&store);
    imported(&link, &file).await.unwrap();
    assert!(link.has_delayed_a_delete());
    assert_eq!(records_in(&store).await, [1, 2, 3, 99].map(record));
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_was_cut_off_looks_for_an_import_before_it_serves() {
    let (file, store) = (export_of_large_records(&[1, 2, 3], 3600).await, new_store());
    let link = Arc::new(Link::to(&store));
    let replica: Arc<dyn Store> = Gate::open(link.clone()).await.unwrap();
    link.set_cut(true);
    imported(&*store, &file[..1_200_000]).await.unwrap_err();

    link.set_cut(false);
    let answer = replica.step(writing([put(record(3), "")])).await;
    assert!(matches!(answer, Err(Error::Unavailable(it)) if it.contains("import")));
}
