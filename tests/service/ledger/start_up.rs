//! `semel check`, and what `semel serve` says and refuses when it starts.

use std::{fs, net::TcpListener};

use tempfile::TempDir;

use super::vocabulary::*;

on_every_store!(start_up_says_where_it_listens_and_what_to_try);

/// All that a command printed, once it has exited with this code.
async fn exits_with(code: i32, launch: &Launch) -> String {
    let mut process = launch.spawn();
    assert_eq!(process.exit().await.code(), Some(code));
    assert!(!process.output().contains("panicked"));
    process.output()
}

fn on_any_ports(serve: Launch) -> Launch {
    serve.env("SEMEL_LISTEN", "127.0.0.1:0").env("SEMEL_OPS_LISTEN", "127.0.0.1:0")
}

async fn start_up_says_where_it_listens_and_what_to_try(store: Store) {
    let semel = Cluster::start(store, 1, PLAIN).await;
    semel.process.prints(&format!("Listening for gRPC on {}", semel.address)).await;
    semel.process.prints(&format!("Listening for ops on {}", semel.ops_address)).await;
    semel.process.prints("grpcurl -plaintext").await;
    let place = match store {
        Store::Etcd => semel.etcd().urls().remove(0),
        Store::Postgres => format!("schema {}", semel.schema().name),
        Store::Embedded => semel.policy_file().with_file_name("data").display().to_string(),
    };
    semel.process.prints(&place).await;
}

#[tokio::test]
async fn check_accepts_the_examples_however_they_were_saved() {
    let folder = TempDir::new().unwrap();
    let examples = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/policies")).unwrap();
    for example in examples.map(|entry| entry.unwrap().path()) {
        exits_with(0, &Launch::new("check").arg(&example)).await;

        let from_windows = folder.path().join("policy.toml");
        let text = fs::read_to_string(example).unwrap().replace('\n', "\r\n");
        fs::write(&from_windows, format!("\u{feff}{text}")).unwrap();
        exits_with(0, &Launch::new("check").arg(from_windows)).await;
    }
}

#[tokio::test]
async fn a_bad_policy_is_refused_with_its_line_column_and_cause() {
    let cluster = Cluster::without_replicas(None, "");
    let check = Launch::new("check").arg(cluster.policy_file());
    for (setting, column, cause) in [
        ("retension = '1h'", 1, "retension"),
        ("hold = '2h'", 8, "1h"),
        ("fingerprint = 'sha1'", 15, "content"),
        ("resume = 'yes'", 10, "true or false"),
        ("wait = 5s", 8, "quote"),
    ] {
        cluster.write_policy(&format!("# A comment.\n[namespace.default]\n{setting}\n"));
        for command in [&check, &on_any_ports(cluster.serve())] {
            let said = exits_with(1, command).await;
            let places = [format!("line 3, column {column}"), format!(":3:{column}")];
            assert!(places.iter().any(|place| said.contains(place)), "{said}");
            assert!(said.contains("policy.toml") && said.contains(cause), "{said}");
        }
    }

    fs::write(cluster.policy_file(), b"\xff\xfe[\0n\0").unwrap();
    assert!(exits_with(1, &check).await.contains("UTF-8"));

    fs::remove_file(cluster.policy_file()).unwrap();
    for command in [&check, &on_any_ports(cluster.serve())] {
        let said = exits_with(1, command).await;
        assert!(said.contains("policy.toml") && said.contains("No such file"), "{said}");
    }
}

#[tokio::test]
async fn only_a_service_without_a_policy_file_has_a_default_namespace_unasked() {
    let folder = TempDir::new().unwrap();
    let serve = Launch::new("serve").env("SEMEL_DATA_DIR", folder.path().join("new/folder"));
    let bare = Replica::start(serve).await;
    let held = bare.acquire(&request("k")).await;
    assert_eq!(duration(held.hold).as_secs() / 10, 3, "the default hold is 30 s");
    assert!(folder.path().join("new/folder").is_dir());

    let declared = Cluster::start(Store::Embedded, 1, "[namespace.shop]").await;
    assert_fails(declared.try_reserve(&request("k")).await, ErrorReason::UnknownNamespace);
}

#[tokio::test]
async fn a_second_process_on_one_data_folder_is_refused() {
    let first = Cluster::start(Store::Embedded, 1, PLAIN).await;
    first.complete(&request("k"), response("paid")).await;

    let said = exits_with(1, &on_any_ports(first.serve())).await;
    let folder = first.policy_file().with_file_name("data");
    assert!(said.contains(folder.to_str().unwrap()), "{said}");
    assert!(said.to_lowercase().contains("another"), "{said}");
    assert_eq!(replayed(&first.reserve(&request("k")).await), "paid");
}

#[tokio::test]
async fn an_address_in_use_is_named() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let cluster = Cluster::without_replicas(None, PLAIN);
    for flag in ["--listen", "--ops-listen"] {
        let said = exits_with(1, &on_any_ports(cluster.serve()).flag(flag, &address)).await;
        assert!(said.contains(&address) && said.contains("in use"), "{said}");
    }
}

#[tokio::test]
async fn ledgers_under_different_prefixes_share_nothing() {
    let mut cluster = Cluster::without_replicas(Some(Etcd::start()), PLAIN);
    for prefix in ["/semel", "/semel2"] {
        cluster.add(cluster.serve().flag("--etcd-prefix", prefix)).await;
        cluster.replicas.last().unwrap().complete(&request("k"), response(prefix)).await;
    }
    cluster.add(cluster.serve()).await;
    assert_eq!(replayed(&cluster.replica(2).reserve(&request("k")).await), "/semel");
}
