//! Opens the stores that each version wrote. See `tests/fixtures/README.md`.

mod backups;
pub mod contents;
pub mod metered;
mod moves;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use etcd_client::{GetOptions, LeaseGrantOptions, PutOptions};
use serde::{Deserialize, Serialize};

use super::operator;
use crate::ledger::vocabulary::*;
use crate::operations::fixtures::{self, Run};
use crate::support::{Postgres, Schema};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
/// Limits and claims count by the time of day, so the replicas' clocks are set.
pub const WRITTEN: &str = "@2026-01-01 12:00:00";
pub const OPENED: &str = "@2026-01-01 12:10:00";
const ENCRYPTION_KEY: [u8; 32] = [7; 32];

const EXPORT: &str = "embedded.export";

/// What one scope's callers were given.
#[derive(Serialize, Deserialize)]
struct Tokens {
    #[serde(flatten)]
    contents: contents::Tokens,
    /// Fixtures from before version 0.2.0 have none.
    metered: Option<metered::Tokens>,
}

on_every_store!(what_each_version_wrote_still_reads, early_claims_are_cleared_only_by_name);

async fn what_each_version_wrote_still_reads(store: Store) {
    for version in versions_with(|version| files(version, store).0) {
        println!("opening {}", version.display());
        let mut semel = empty(store);
        let (data, tokens) = files(&version, store);
        load(&semel, store, &fs::read(data).unwrap()).await;
        serve_and_check(&mut semel, &tokens).await;
    }
}

#[tokio::test]
async fn what_each_version_exported_still_imports() {
    for version in versions_with(|version| version.join(EXPORT)) {
        let mut semel = empty(Store::Embedded);
        moves::import(&semel, &version.join(EXPORT)).await.text();
        serve_and_check(&mut semel, &files(&version, Store::Embedded).1).await;
    }
}

fn versions_with(file: impl Fn(&Path) -> PathBuf) -> Vec<PathBuf> {
    let folders = fs::read_dir(FIXTURES).unwrap().map(|entry| entry.unwrap().path());
    let versions: Vec<_> = folders.filter(|folder| file(folder).exists()).collect();
    assert!(!versions.is_empty());
    versions
}

async fn serve_and_check(semel: &mut Cluster, tokens_file: &Path) {
    semel.add(encrypting(semel).clock(OPENED)).await;
    let tokens: BTreeMap<String, Tokens> =
        serde_json::from_slice(&fs::read(tokens_file).unwrap()).unwrap();
    for scope in ["plain", "sealed"] {
        contents::check(semel, scope, &tokens[scope].contents).await;
        if let Some(tokens) = &tokens[scope].metered {
            metered::check(semel, scope, tokens).await;
        }
    }
}

async fn write(semel: &Replica, scope: &str) -> Tokens {
    let contents = contents::write(semel, scope).await;
    Tokens { contents, metered: Some(metered::write(semel, scope).await) }
}

/// These fixtures are from before a counter named its quota.
async fn early_claims_are_cleared_only_by_name(store: Store) {
    let version = if store == Store::Postgres { "postgres-1" } else { "0.1.0" };
    let (data, _) = files(&Path::new(FIXTURES).join(version), store);
    let mut semel = empty(store);
    load(&semel, store, &fs::read(data).unwrap()).await;
    semel.add(encrypting(&semel).clock(OPENED)).await;
    let clear = async |flags: &str| {
        let line = format!("stranded-claims --apply --json {flags}");
        let output = Run::of(fixtures::operator(&semel, line.trim())).await.json();
        (output["subjects"].as_array().unwrap().len(), output["unidentified"].as_u64().unwrap())
    };
    assert_eq!(clear("").await, (0, 2));
    assert_eq!(clear("projects -s account=sealed").await, (0, 0));

    // Taking a claim again is enough to name its quota.
    assert!(semel.update(Owner::account("plain").take([claim("projects", "kept")])).await.applied);
    change_policy(&semel, PLAIN).await;
    assert_eq!(clear("").await, (1, 1));
    assert_eq!(clear("projects -s account=sealed").await, (1, 0));
    assert_eq!(clear("").await, (0, 0));
}

#[tokio::test]
#[ignore = "adds to tests/fixtures: make fixtures"]
async fn write_this_versions_fixtures() {
    let name = std::env::var("FIXTURES").unwrap_or(env!("CARGO_PKG_VERSION").into());
    let version = Path::new(FIXTURES).join(name);
    fs::create_dir(&version).expect("a version's fixtures are written once");
    for store in [Store::Etcd, Store::Postgres, Store::Embedded] {
        let mut semel = empty(store);
        semel.write_policy(&[contents::POLICY, metered::POLICY, metered::REMOVED].concat());
        semel.add(semel.serve().clock(WRITTEN)).await;
        let plain = write(&semel, "plain").await;
        if store == Store::Embedded {
            settle_the_journal(&semel).await;
        }
        semel.replicas.clear();
        semel.add(encrypting(&semel).clock(WRITTEN)).await;
        let tokens = BTreeMap::from([("plain", plain), ("sealed", write(&semel, "sealed").await)]);
        if store == Store::Embedded {
            moves::export(&semel, &version.join(EXPORT)).await;
        }
        // By SIGKILL, so that opening the embedded store includes its recovery.
        semel.replicas.clear();

        let (data_file, tokens_file) = files(&version, store);
        fs::write(data_file, dump(&semel, store).await).unwrap();
        fs::write(tokens_file, serde_json::to_string_pretty(&tokens).unwrap() + "\n").unwrap();
    }
}

fn empty(store: Store) -> Cluster {
    let policy = [contents::POLICY, metered::POLICY].concat();
    if store != Store::Postgres {
        return Cluster::on(store, &policy);
    }
    // A dump names its schema, so each needs a server of its own.
    Cluster::in_schema(Schema { name: "semel".into(), ..Schema::on(&Postgres::start()) }, &policy)
}

fn encrypting(cluster: &Cluster) -> Launch {
    let keys = cluster.policy_file().with_file_name("keys");
    fs::write(&keys, BASE64_STANDARD.encode(ENCRYPTION_KEY)).unwrap();
    cluster.serve().flag("--encryption-keys", keys)
}

/// The store's contents, and the tokens that were handed out for them.
fn files(version: &Path, store: Store) -> (PathBuf, PathBuf) {
    match store {
        Store::Etcd => (version.join("etcd.txt"), version.join("etcd-tokens.json")),
        Store::Postgres => (version.join("postgres.sql.zst"), version.join("postgres-tokens.json")),
        Store::Embedded => {
            (version.join("embedded.redb.zst"), version.join("embedded-tokens.json"))
        }
    }
}

/// Writes enough zeros to move what came before from the journal to the table.
async fn settle_the_journal(semel: &Replica) {
    let token = semel.acquire(&request("filler")).await.token;
    for step in 0..300 {
        semel.extend(saving(&token, step, &"\0".repeat(64 << 10))).await.unwrap();
    }
    semel.commit(&token, Response::default()).await.unwrap();
}

async fn dump(cluster: &Cluster, store: Store) -> Vec<u8> {
    if store == Store::Embedded {
        let file = fs::File::open(cluster.data_dir().join("ledger.redb")).unwrap();
        return zstd::encode_all(file, 19).unwrap();
    }
    if store == Store::Postgres {
        return zstd::encode_all(cluster.schema().server.dump("semel").as_bytes(), 19).unwrap();
    }
    let everything = Some(GetOptions::new().with_all_keys());
    let entries = operator(cluster.etcd()).await.get("", everything).await.unwrap().take_kvs();
    let lines = entries.iter().map(|entry| {
        let (key, value) = (hex::encode(entry.key()), BASE64_STANDARD.encode(entry.value()));
        format!("{key},{},{value}\n", entry.lease())
    });
    lines.collect::<String>().into()
}

async fn load(cluster: &Cluster, store: Store, dump: &[u8]) {
    if store == Store::Embedded {
        fs::create_dir(cluster.data_dir()).unwrap();
        let file = zstd::decode_all(dump).unwrap();
        return fs::write(cluster.data_dir().join("ledger.redb"), file).unwrap();
    }
    if store == Store::Postgres {
        let script = String::from_utf8(zstd::decode_all(dump).unwrap()).unwrap();
        return drop(cluster.schema().server.sql(&script));
    }
    let (mut etcd, mut leases) = (operator(cluster.etcd()).await, vec![0]);
    for line in str::from_utf8(dump).unwrap().lines() {
        let [key, lease, value] = line.split(',').collect::<Vec<_>>().try_into().unwrap();
        let lease = lease.parse().unwrap();
        if !leases.contains(&lease) {
            leases.push(lease);
            etcd.lease_grant(3600, Some(LeaseGrantOptions::new().with_id(lease))).await.unwrap();
        }
        let (key, value) = (hex::decode(key).unwrap(), BASE64_STANDARD.decode(value).unwrap());
        etcd.put(key, value, Some(PutOptions::new().with_lease(lease))).await.unwrap();
    }
}
