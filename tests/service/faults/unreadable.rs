//! Values that are damaged, or that a later version wrote.

use etcd_client::{Client, GetOptions, KeyValue, PutOptions};

use super::{
    interposer::{COUNTERS, RECORDS, RESPONSES},
    operator,
};
use crate::{ledger::vocabulary::*, support::noise};

async fn the_entry(etcd: &mut Client, prefix: &[u8]) -> KeyValue {
    let mut found = etcd.get(prefix, Some(GetOptions::new().with_prefix())).await.unwrap();
    <[_; 1]>::try_from(found.take_kvs()).map(|[entry]| entry).expect("there is one")
}

async fn overwrite(etcd: &mut Client, entry: &KeyValue, value: &[u8]) {
    etcd.put(entry.key(), value, Some(PutOptions::new().with_ignore_lease())).await.unwrap();
}

/// With a format byte from the future, emptied, with only its format byte, cut short, and with one
/// bit changed.
fn spoiled(value: &[u8]) -> [Vec<u8>; 5] {
    let mut changed = value.to_vec();
    changed[value.len() / 2] ^= 1;
    let newer = [&[200], &value[1..]].concat();
    [newer, vec![], value[..1].into(), value[..value.len() - 1].into(), changed]
}

#[tokio::test]
async fn an_unreadable_record_is_never_absent_and_harms_no_other() {
    let semel = Cluster::start(Store::Etcd, 1, PLAIN).await;
    let (mut etcd, key) = (operator(semel.etcd()).await, request("k").resuming());
    let token = semel.complete(&key, response("paid")).await.token;
    let record = the_entry(&mut etcd, RECORDS).await;

    for (round, value) in spoiled(record.value()).into_iter().enumerate() {
        overwrite(&mut etcd, &record, &value).await;
        assert_fails(semel.try_reserve(&key).await, ErrorReason::UnreadableRecord);
        assert_fails(semel.get(&key).await, ErrorReason::UnreadableRecord);
        assert_fails(semel.commit(&token, response("other")).await, ErrorReason::UnreadableRecord);
        assert_fails(semel.release(&token, true).await, ErrorReason::UnreadableRecord);
        semel.complete(&request(&round.to_string()), response("paid")).await;
        assert_eq!(the_entry(&mut etcd, record.key()).await.value(), value);
    }
    overwrite(&mut etcd, &record, record.value()).await;
    assert_eq!(replayed(&semel.reserve(&key).await), "paid");
}

#[tokio::test]
async fn an_unreadable_large_response_is_not_replayed() {
    let semel = Cluster::start(Store::Etcd, 1, PLAIN).await;
    semel.complete(&request("k"), response(noise(1, 10_000))).await;
    let mut etcd = operator(semel.etcd()).await;
    let entry = the_entry(&mut etcd, RESPONSES).await;
    for value in spoiled(entry.value()) {
        overwrite(&mut etcd, &entry, &value).await;
        assert_fails(semel.try_reserve(&request("k")).await, ErrorReason::UnreadableRecord);
    }
}

#[tokio::test]
async fn a_counter_from_a_newer_format_admits_nobody() {
    let policy = "[namespace.default]\nlimit.calls = { max = 5, window = '1h' }";
    let semel = Cluster::start(Store::Etcd, 1, policy).await;
    assert!(semel.admit(&admit()).await.admitted);
    let mut etcd = operator(semel.etcd()).await;
    let counter = the_entry(&mut etcd, COUNTERS).await;
    overwrite(&mut etcd, &counter, &spoiled(counter.value())[0]).await;
    assert_fails(semel.try_admit(&admit()).await, ErrorReason::UnreadableRecord);
    assert_fails(semel.try_reserve(&request("k")).await, ErrorReason::UnreadableRecord);
}

#[tokio::test]
async fn the_sweeper_passes_over_what_it_cannot_read() {
    let mut semel = Cluster::start(Store::Etcd, 1, PLAIN).await;
    semel.acquire(&request("newer")).await;
    let mut etcd = operator(semel.etcd()).await;
    let record = the_entry(&mut etcd, RECORDS).await;
    etcd.put(record.key(), &*spoiled(record.value())[0], None).await.unwrap();
    semel.abandon(&request("abandoned")).await;

    semel.replicas[0].restart().await;
    super::sweeper::counts_abandoned(&semel, 1).await;
    assert_fails(semel.try_reserve(&request("newer")).await, ErrorReason::UnreadableRecord);
}
