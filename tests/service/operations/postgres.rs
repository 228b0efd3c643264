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
    let set = |setting: &str| {
        primary.sql(&format!("alter system set {setting}; select pg_reload_conf()"))
    };
    let cluster = Cluster::in_schema(Schema::on(&primary), PLAIN);
    assert_eq!(troubles(&cluster).await, (0, vec!["warn standbys".into(), "warn schema".into()]));
    assert_eq!(primary.sql("select count(*) from pg_namespace where nspname like 'ledger%'"), "0");

    let cluster = cluster.with_replicas(1).await;
    assert_durable(&cluster, 1.).await;
    assert!(metric(&cluster, "semel_postgres_unpurged_leases", &[]).await.is_some());

    let standby = primary.start_standby();
    assert_durable(&cluster, 0.).await;
    assert_eq!(troubles(&cluster).await, (1, vec!["fail standbys".into()]));

    set(&format!("synchronous_standby_names = 'standby_{}'", standby.port()));
    assert_durable(&cluster, 1.).await;
    assert_eq!(troubles(&cluster).await, (0, vec![]));

    set("fsync = off");
    assert_durable(&cluster, 0.).await;
    assert_eq!(troubles(&cluster).await, (1, vec!["fail durability".into()]));
}

#[tokio::test]
async fn the_doctor_and_a_gauge_notice_a_subscriber_that_confirms_commits() {
    let primary = Postgres::start_with(&["wal_level = logical"]);
    let wait_for = |names: &str| {
        let setting = format!("synchronous_standby_names = 'ANY 1 ({names})'");
        primary.sql(&format!("alter system set {setting}; select pg_reload_conf()"));
    };
    let (standby, subscriber) = (primary.start_standby(), Postgres::start());
    primary.sql("create publication orders");
    let source = format!("host=127.0.0.1 port={} user=postgres dbname=semel", primary.port());
    subscriber.sql(&format!("create subscription audit connection '{source}' publication orders"));
    let cluster = Cluster::in_schema(Schema::on(&primary), PLAIN).with_replicas(1).await;

    wait_for("*");
    primary.await_sql("select count(*) = 2 from pg_stat_replication where sync_state = 'quorum'");
    assert_eq!(troubles(&cluster).await, (0, vec!["warn standbys".into()]));
    assert_durable(&cluster, 1.).await;

    primary.sql("grant pg_monitor to semel");
    assert_eq!(troubles(&cluster).await, (1, vec!["fail standbys".into()]));
    assert_durable(&cluster, 0.).await;

    wait_for(&format!("standby_{}", standby.port()));
    assert_durable(&cluster, 1.).await;
    assert_eq!(troubles(&cluster).await, (0, vec![]));
}

#[tokio::test]
async fn leases_end_in_a_database_that_publishes_all_its_tables() {
    let server = Postgres::start_with(&["wal_level = logical"]);
    server.sql("create publication everything for all tables");
    let cluster = Cluster::in_schema(Schema::on(&server), PLAIN).with_replicas(1).await;
    let schema = cluster.schema();
    schema.sql("call grant_lease(7, 1); insert into sizes values (1), (-1)");
    schema.server.await_sql(&format!(
        "select not exists (select from {0}.leases where id = 7)
            and not exists (select from {0}.sizes where bytes = -1)",
        schema.name
    ));
}

#[tokio::test]
async fn new_keys_stop_near_the_quota_until_records_expire() {
    let policy = "[namespace.default]\nretention = '10s'\nmax_response_bytes = 120_000";
    let mut semel = Cluster::on(Store::Postgres, policy);
    semel.add(semel.serve().flag("--postgres-quota-bytes", "3000000")).await;
    let held = semel.acquire(&request("held")).await;

    let adds_a_record = async || {
        let seed = rand::random::<u64>();
        match semel.try_reserve(&request(&seed.to_string())).await {
            Ok(answer) => {
                let large = Response { body: noise(seed, 100_000).into(), ..response("") };
                let token = answer.reservation.unwrap().token;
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
