//! Operating a ledger on PostgreSQL.

use serde_json::Value;
use test_servers::postgres::{PASSWORD, url_of};

use super::fixtures::{Run, metric, semel};
use crate::ledger::vocabulary::*;
use crate::support::{Postgres, Schema, free_port, noise};

/// The exit code of `semel doctor`, and each subject that is not ok with its level.
async fn troubles(cluster: &Cluster) -> (i32, Vec<String>) {
    let run =
        Run::of(cluster.store_flags(semel("doctor --json --postgres-quota-bytes 999999"))).await;
    let report: Value = serde_json::from_str(&run.stdout).unwrap();
    let findings = report["findings"].as_array().unwrap().iter();
    let text = |finding: &Value, field: &str| finding[field].as_str().unwrap().to_owned();
    let troubles = findings.filter(|it| it["level"] != "ok");
    (
        run.code,
        troubles.map(|it| format!("{} {}", text(it, "level"), text(it, "subject"))).collect(),
    )
}

async fn assert_durable(replica: &Replica, expected: f64) {
    let durable = async || metric(replica, "semel_postgres_durable", &[]).await;
    eventually("the gauge changes", async || durable().await == Some(expected)).await;
}

#[tokio::test]
async fn the_doctor_and_a_gauge_name_what_would_lose_keys() {
    let primary = Postgres::start();
    let set =
        |setting| primary.sql(&format!("alter system set {setting}; select pg_reload_conf()"));
    let cluster = Cluster::in_schema(Schema::on(&primary), PLAIN);
    assert_eq!(troubles(&cluster).await, (0, vec!["warn standbys".into(), "warn schema".into()]));
    assert_eq!(primary.sql("select count(*) from pg_namespace where nspname like 'ledger%'"), "0");

    let cluster = cluster.with_replicas(1).await;
    assert_durable(&cluster, 1.).await;
    assert!(metric(&cluster, "semel_postgres_unpurged_leases", &[]).await.is_some());

    let _standby = primary.start_standby();
    assert_durable(&cluster, 0.).await;
    assert_eq!(troubles(&cluster).await, (1, vec!["fail standbys".into()]));

    set("synchronous_standby_names = '*'");
    assert_durable(&cluster, 1.).await;
    assert_eq!(troubles(&cluster).await, (0, vec![]));

    set("fsync = off");
    assert_durable(&cluster, 0.).await;
    assert_eq!(troubles(&cluster).await, (1, vec!["fail durability".into()]));
}

#[tokio::test]
async fn new_keys_stop_near_the_quota_until_records_expire() {
    let policy = "[namespace.default]\nretention = '10s'\nmax_response_bytes = 120_000";
    let mut semel = Cluster::on(Store::Postgres, policy);
    semel.add(semel.serve().flag("--postgres-quota-bytes", "3000000")).await;
    let held = semel.acquire(&request("held")).await;

    let adds_a_record = async || {
        let seed = rand::random::<u64>();
        match semel.ledger().reserve(request(&seed.to_string())).await {
            Ok(answer) => {
                let large = Response { body: noise(seed, 100_000).into(), ..response("") };
                let token = answer.into_inner().reservation.unwrap().token;
                semel.commit(&token, large).await.is_ok()
            }
            Err(status) => {
                assert_eq!(reason(&status), ErrorReason::LedgerFull);
                false
            }
        }
    };
    let used = async || metric(&semel, "semel_store_used_bytes", &[]).await.unwrap();
    let is_full = async || !adds_a_record().await && used().await > 1_500_000.;
    eventually("the ledger is full", is_full).await;
    assert!(used().await < 3_000_000.);
    semel.commit(&held.token, response("paid")).await.unwrap();

    eventually("the records are removed", async || used().await < 100_000.).await;
    eventually("the ledger has room", adds_a_record).await;
}

#[tokio::test]
async fn a_replica_exits_on_a_newer_schema() {
    let mut cluster = Cluster::start(Store::Postgres, 1, PLAIN).await;
    cluster.replicas.clear();
    cluster.schema().sql("insert into semel_format values (99)");
    let mut replica = Replica::spawn(cluster.serve());
    assert!(!replica.process.exit().await.success());
    replica.process.prints("format 99, from a newer Semel").await;
}

#[tokio::test]
async fn the_password_is_never_shown() {
    let nowhere = Schema { url: url_of(&[free_port()]), ..Schema::shared() };
    let cluster = Cluster::in_schema(nowhere.clone(), PLAIN);
    let replica = Replica::spawn(cluster.serve().env("SEMEL_LOG", "debug"));
    replica.process.prints("not ready, until the store answers").await;
    let mut shown = replica.process.output();

    let wrong = format!("{}?sslmode=never", nowhere.url);
    for launch in [
        cluster.store_flags(semel("doctor")),
        cluster.store_flags(semel("serve --help")),
        cluster.store_flags(semel("serve --data-dir data")),
        semel("serve").flag("--postgres", wrong),
    ] {
        let mut process = launch.spawn();
        process.exit().await;
        shown += &process.output();
    }
    assert!(shown.contains("127.0.0.1") && shown.contains("sslmode"), "{shown}");
    assert!(!shown.contains(PASSWORD), "{shown}");
}
