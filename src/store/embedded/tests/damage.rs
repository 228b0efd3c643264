//! Files that were cut or changed behind the store's back.

use std::fs;
use std::path::Path;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tempfile::tempdir;

use super::{open, patient, refusal};
use crate::store::conformance::shorthand::*;
use crate::store::{Embedded, Entry, Read, Store};

const FILE: &str = "ledger.redb";

async fn everything(store: &dyn Store) -> Vec<Entry> {
    store.read(Read::prefix(bytes("key"), usize::MAX)).await.unwrap()
}

/// Returns the entries, the file as a crash leaves it, and the file after a clean stop.
async fn sample(dir: &Path) -> (Vec<Entry>, Vec<u8>, Vec<u8>) {
    let store = open(dir);
    let lease = store.grant(3600).await.unwrap();
    for n in 0..20 {
        let value = format!("value number {n} ").repeat(n + 1);
        store
            .write([put(format!("key {n} plain"), value), put_on(lease, format!("key {n}"))])
            .await;
    }
    // After a crash, redb takes damage to the last commit for a torn write, and undoes that commit.
    store.write([put("last", "")]).await;
    let (entries, crashed) = (everything(&*store).await, fs::read(dir.join(FILE)).unwrap());
    drop(store);
    (entries, crashed, fs::read(dir.join(FILE)).unwrap())
}

fn replace_all(file: &mut [u8], old: &str, new: &str) {
    for at in memchr::memmem::find_iter(file, old).collect::<Vec<_>>() {
        file[at..][..new.len()].copy_from_slice(new.as_bytes());
    }
}

#[tokio::test]
async fn an_emptied_file_is_refused_by_name_and_left_alone() {
    let dir = tempdir().unwrap();
    sample(dir.path()).await;
    fs::write(dir.path().join(FILE), "").unwrap();
    for _ in 0..2 {
        assert!(refusal(dir.path()).contains("ledger.redb\" is empty"));
    }
}

#[tokio::test]
async fn a_changed_key_is_refused_and_a_changed_value_is_salvaged() {
    let dir = tempdir().unwrap();
    let (entries, _, sound) = sample(dir.path()).await;

    let mut file = sound.clone();
    replace_all(&mut file, "key 7 plain", "key 7 plaim");
    fs::write(dir.path().join(FILE), &file).unwrap();
    assert!(refusal(dir.path()).contains("ledger.redb\" is damaged"));

    let mut file = sound;
    replace_all(&mut file, "value number 7 ", "VALUE");
    fs::write(dir.path().join(FILE), &file).unwrap();
    let salvaged = everything(&*open(dir.path())).await;
    let changed = salvaged.iter().filter(|entry| !entries.contains(entry));
    assert_eq!(changed.map(|entry| &entry.key).collect::<Vec<_>>(), ["key 7 plain"]);
    assert_eq!(salvaged.len(), entries.len());
    assert!(dir.path().join("ledger.damaged").exists());
}

/// `DAMAGED_FILES` sets how many files to try.
#[tokio::test]
async fn a_damaged_file_is_refused_by_name_or_keeps_every_key() {
    let dir = tempdir().unwrap();
    let (entries, crashed, closed) = sample(dir.path()).await;
    let outline = |entries: &[Entry]| -> Vec<_> {
        entries.iter().map(|it| (it.key.clone(), it.revision, it.lease, it.value.len())).collect()
    };
    // Most of a file is pages that were never used.
    let samples = [crashed, closed].map(|file| {
        let used: Vec<_> = (0..file.len()).filter(|at| file[*at] != 0).collect();
        (file, used)
    });

    let (mut opened, mut refused) = (0, 0);
    for seed in 0..std::env::var("DAMAGED_FILES").map_or(200, |count| count.parse().unwrap()) {
        let mut random = StdRng::seed_from_u64(seed);
        let (file, used) = &samples[random.random_range(0..2)];
        let (mut file, at) = (file.clone(), used[random.random_range(0..used.len())]);
        match random.random_range(0..6) {
            0 => file.truncate(at),
            1 => file.truncate(at / 4096 * 4096),
            2 => file[at / 4096 * 4096..][..4096].fill(0),
            3 => file[at % 320] ^= 1 << random.random_range(0..8),
            _ => file[at] ^= random.random_range(1..=u8::MAX),
        }
        fs::write(dir.path().join(FILE), file).unwrap();
        match Embedded::open(dir.path()).map(patient) {
            Ok(store) => {
                opened += 1;
                assert!(outline(&everything(&*store).await) == outline(&entries), "seed {seed}");
                store.write([put("new", "")]).await;
            }
            Err(error) => {
                refused += 1;
                assert!(format!("{error:#}").contains(FILE), "seed {seed}: {error:#}");
            }
        }
    }
    assert!(opened > 0 && refused > 0);
}
