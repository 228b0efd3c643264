//! The target for `semel import`. It reads and writes the file's framing by itself, so that it can
//! tell a damaged file from a sound one without asking the code under test.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use prost::Message;
use tokio::io::sink;

use super::{
    edit,
    ledger::{on_a_paused_clock, with_ledger},
};
use crate::{
    ledger::layout::IMPORT,
    store::{Read, Step, StepResult, Store, Write},
    testing::memory_store::MemoryStore,
    transfer::{self, Gate, ImportMark},
};

const START: &[u8] = b"semel export\n\0\0\0\x01";

/// The frames of a real export, whose items are spread over several blocks.
static REAL: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let mut file = Vec::new();
    with_ledger(async |ledger| {
        _ = transfer::export(&*ledger.store, &mut file, &drop).await.unwrap()
    });
    let [header, block, end] = sound_frames(&file).unwrap()[..] else { panic!("it has one block") };
    let items = Block::decode(block).unwrap().items;
    let blocks = items.chunks(4).map(|items| Block { items: items.to_vec() }.encode_to_vec());
    [header.to_vec()].into_iter().chain(blocks).chain([end.to_vec()]).collect()
});

#[derive(Message)]
struct Block {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    items: Vec<Bytes>,
}

#[derive(Message)]
struct Item {
    #[prost(bytes = "bytes", tag = "1")]
    key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    value: Bytes,
    #[prost(bytes = "bytes", optional, tag = "3")]
    lease: Option<Bytes>,
}

/// An import finishes only if the file is sound, and the store then works and has what the file has.
pub fn export_file(input: &[u8]) {
    imports(&file_from(input));
}

/// The first byte chooses what is edited, and whether the checksums are then made right again.
fn file_from(input: &[u8]) -> Vec<u8> {
    let &[how, ref input @ ..] = input else { return Vec::new() };
    let (mut frames, victim) = (REAL.clone(), usize::from(how / 8) % REAL.len());
    let picked = |all: Vec<Vec<u8>>| {
        Vec::from_iter(input.iter().take(32).map(|it| all[usize::from(*it) % all.len()].clone()))
    };
    match how % 8 {
        0 => return input.to_vec(),
        1 => return edit_part(&file_of(&with_checksums(&frames)), input),
        2 => return file_of(&picked(with_checksums(&frames))),
        3 => frames = picked(frames),
        4 => frames[victim] = edit(&frames[victim], input),
        5 => frames[victim] = edit_part(&frames[victim], input),
        // This keeps the block's own lengths right too.
        _ => {
            let victim = victim.clamp(1, frames.len() - 2);
            let mut items = Block::decode(&frames[victim][..]).unwrap().items;
            if let &[item, ref input @ ..] = input {
                let item = usize::from(item) % items.len();
                let edited = edit_part(&items[item], input).into();
                if how % 8 == 6 { items[item] = edited } else { items.push(edited) }
            }
            frames[victim] = Block { items }.encode_to_vec();
        }
    }
    file_of(&with_checksums(&frames))
}

/// The first four bytes say where the part begins and how long it is.
fn edit_part(real: &[u8], input: &[u8]) -> Vec<u8> {
    let &[a, b, c, d, ref input @ ..] = input else { return real.to_vec() };
    let (before, rest) = real.split_at(usize::from(u16::from_be_bytes([a, b])) % (real.len() + 1));
    let (part, after) = rest.split_at(usize::from(u16::from_be_bytes([c, d])).min(rest.len()));
    [before, &edit(part, input), after].concat()
}

/// Each frame as the file has it: after its length, and before the checksum of all frames so far.
fn with_checksums(frames: &[impl AsRef<[u8]>]) -> Vec<Vec<u8>> {
    let mut checksum = crc32fast::Hasher::new();
    let with_checksum = |frame: &[u8]| {
        let framed = [&(frame.len() as u32).to_be_bytes(), frame].concat();
        checksum.update(&framed);
        [&framed[..], &checksum.clone().finalize().to_be_bytes()].concat()
    };
    frames.iter().map(AsRef::as_ref).map(with_checksum).collect()
}

fn file_of(frames_with_checksums: &[Vec<u8>]) -> Vec<u8> {
    [START, &frames_with_checksums.concat()].concat()
}

fn sound_frames(file: &[u8]) -> Option<Vec<&[u8]>> {
    let (mut rest, mut frames) = (file.strip_prefix(START)?, Vec::new());
    while let Some((length, more)) = rest.split_first_chunk() {
        let (frame, more) = more.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        frames.push(frame);
        rest = more.get(4..)?;
    }
    (file_of(&with_checksums(&frames)) == file).then_some(frames)
}

/// Returns whether the import finished.
fn imports(file: &[u8]) -> bool {
    on_a_paused_clock(async {
        let store: Arc<dyn Store> = Arc::new(MemoryStore::default());
        if transfer::import(&*store, file, &drop).await.is_err() {
            let is_untouched = !transfer::has_held_a_ledger(&*store).await.unwrap();
            assert!(is_untouched || Gate::open(store).await.is_err(), "half a ledger is served");
            return false;
        }
        assert!(!ImportMark::read(&*store).await.unwrap().unfinished);
        transfer::copy(file, sink(), &drop).await.expect("the check refuses what was imported");
        has_what_the_file_has(&*store, file).await;

        transfer::export(&*store, sink(), &drop).await.unwrap();
        let writes = vec![Write::Delete { key: "nothing".into() }];
        let served = Gate::open(store).await.unwrap();
        let written = served.apply(&[Step { writes, ..Step::default() }]).await.unwrap();
        assert!(matches!(written[..], [StepResult::Written(fence)] if fence > 0));
        true
    })
}

async fn has_what_the_file_has(store: &dyn Store, file: &[u8]) {
    let frames = sound_frames(file).expect("a damaged file was imported");
    let mut blocks = Vec::from_iter(frames[1..].iter().map(|it| Block::decode(*it).unwrap().items));
    let is_whole = blocks.pop() == Some(Vec::new()) && !blocks.iter().any(Vec::is_empty);
    assert!(is_whole, "the file does not end at its end");
    let items = Vec::from_iter(blocks.concat().into_iter().map(|it| Item::decode(it).unwrap()));

    let (start, end) = (Bytes::from_static(&[1]), Bytes::from_static(&[u8::MAX]));
    let everything = Read::Range { start, end, limit: usize::MAX, keys_only: false };
    let stored = store.read(everything).await.unwrap();
    for entry in stored.iter().filter(|entry| entry.key != IMPORT) {
        assert!(items.iter().any(|it| (&it.key, &it.value) == (&entry.key, &entry.value)));
    }
    // A key on a lease may have ended already.
    for Item { key, .. } in &items {
        let may_have_ended = items.iter().any(|it| it.key == key && it.lease.is_some());
        assert!(may_have_ended || stored.iter().any(|it| it.key == key), "{key:?} was lost");
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

    use super::*;

    fn imports_after(input: &[u8]) -> bool {
        imports(&file_from(input))
    }

    #[test]
    fn an_edit_is_imported_only_with_checksums_that_are_right() {
        assert!(imports_after(&[1]));
        // Both of these change the header's revision.
        assert!(!imports_after(&[1, 0, 22, 0, 1, 2, 1]));
        assert!(imports_after(&[5, 0, 1, 0, 1, 2, 1]));
        // Both of these leave out all blocks but the first.
        let end = REAL.len() as u8 - 1;
        assert!(!imports_after(&[2, 0, 1, end]));
        assert!(imports_after(&[3, 0, 1, end]));
    }

    #[test]
    fn a_block_that_has_a_key_twice_is_refused() {
        assert!(!imports_after(&[7, 0]));
    }

    #[tokio::test]
    async fn a_block_is_refused_if_it_has_more_items_than_an_export_writes() {
        let check = async |count: u32| {
            let item =
                |n: u32| Item { key: n.to_string().into(), ..Item::default() }.encode_to_vec();
            let block = Block { items: (0..count).map(|n| item(n).into()).collect() };
            let file = file_of(&with_checksums(&[vec![], block.encode_to_vec(), vec![]]));
            transfer::copy(&file[..], sink(), &drop).await.map_err(|error| format!("{error:#}"))
        };
        assert_eq!(check(2000).await.unwrap().entries, 2000);
        assert!(check(2001).await.unwrap_err().contains("it has 2001 items"));
    }

    #[test]
    fn a_revision_that_leaves_no_room_for_fences_is_refused() {
        assert!(!imports_after(&[&[4, 0, 8][..], &[0xff; 8], &[0x7f]].concat()));
    }

    #[test]
    fn a_lease_that_no_store_can_grant_is_refused() {
        let lease = [&[0x1a, 20, 0x09][..], &[7; 8], &[0x10], &[0xff; 9], &[1]].concat();
        assert!(!imports_after(&[&[6, 0, 0, 0, 0xff, 0xff, 1][..], &lease].concat()));
    }

    #[test]
    fn random_edits_break_no_rule() {
        let mut dice = Xoshiro256PlusPlus::seed_from_u64(0);
        for how in 0..=u8::MAX {
            let mut input = vec![0; dice.random_range(1..12)];
            dice.fill_bytes(&mut input);
            input[0] = how;
            export_file(&input);
        }
    }
}
