//! Start-up, probes, reflection and shutdown.

use std::time::Duration;

use rustix::process::Signal;
use semel::proto::{CommitRequest, Outcome, ledger_client::LedgerClient};
use tonic::{Code, transport::Endpoint};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tonic_reflection::pb::{v1, v1alpha};

use super::fixtures::{Files, POLICY, Run, is_serving, metric, on_any_port, semel, serve};
use crate::support::{
    BuildReserve, Cluster, Etcd, Replica, Store, eventually, patiently, request, response,
};

#[tokio::test]
async fn start_up_says_where_it_listens_and_what_to_try() {
    let files = Files::new();
    let launch = semel("serve").env("SEMEL_DATA_DIR", files.path("data"));
    let process = on_any_port(launch).spawn();
    process.prints("semel.v1.Ledger/Reserve\n").await;

    let stdout = process.stdout();
    let after = |start| stdout.lines().find_map(|line| line.strip_prefix(start)).unwrap();
    let address = after("Listening for gRPC on ");
    assert!(after("Listening for ops on ").starts_with("127.0.0.1:"));
    assert!(stdout.contains(&format!("the embedded store in {}", files.path("data").display())));
    assert!(after("Try: grpcurl -plaintext ").contains(address));

    let channel = Endpoint::from_shared(format!("http://{address}")).unwrap().connect_lazy();
    let reserve = || async { LedgerClient::new(channel.clone()).reserve(request("key")).await };
    assert_eq!(patiently(reserve).await.unwrap().outcome(), Outcome::Acquired);
}

#[tokio::test]
async fn a_bad_policy_is_located_by_check_and_stops_start_up() {
    let files = Files::new();
    let good = files.write("good.toml", POLICY);
    assert!(Run::of(semel("check").arg(good)).await.text().contains("is valid"));
    let partly = "max = 1\nperiod = 'day'\nper = ['shop']\nroutes = ['* /shops/{shop}', '* /shop']";
    let partly = files.write("partly.toml", format!("[namespace.a.limit.orders]\n{partly}"));
    let listed = Run::of(semel("check").arg(partly)).await.text();
    assert!(listed.contains("1 a day, UTC  shop (from the path, but an attribute on some routes)"));

    let bad = files.write("bad.toml", "[namespace.default]\nretension = '1h'\n");
    Run::of(semel("check").arg(&bad)).await.fails(1, "bad.toml:2:1: ");
    let launch = semel("serve").flag("--policy", bad).flag("--data-dir", files.path("data"));
    Run::of(on_any_port(launch)).await.fails(1, "bad.toml:2:1: ");
    assert!(!files.path("data").exists());
    Run::of(semel("check").arg(files.path("none.toml"))).await.fails(1, "cannot read");
}

#[tokio::test]
async fn a_port_in_use_is_named() {
    let (first, files) = (serve(POLICY, |launch| launch).await, Files::new());
    let line = format!("serve --listen {} --ops-listen 127.0.0.1:0", first.address);
    let run = Run::of(semel(&line).flag("--data-dir", files.path("data"))).await;
    run.fails(1, &format!("cannot listen for gRPC on {}", first.address));
}

#[tokio::test]
async fn readiness_and_health_follow_the_store_while_liveness_holds() {
    let cluster = Cluster::without_replicas(Some(Etcd::stopped(1, &[])), POLICY);
    let replica = Replica::spawn(cluster.serve());
    let reports = async |ready: bool| {
        eventually(&format!("readiness is {ready}"), async || {
            let status = replica.ops_get("/readyz").await.map(|(status, _)| status);
            status == Some(if ready { 200 } else { 503 })
                && is_serving(replica.channel()).await.ok() == Some(ready)
        })
        .await;
        assert_eq!(replica.ops_get("/livez").await.unwrap().0, 200);
    };
    reports(false).await;
    cluster.etcd().restart(0);
    reports(true).await;
    cluster.etcd().kill(0);
    reports(false).await;
}

#[tokio::test]
async fn both_versions_of_reflection_describe_the_api_and_error_details() {
    let cluster = serve(POLICY, |launch| launch).await;
    macro_rules! describes {
        ($version:ident, $symbol:expr) => {{
            use $version::{server_reflection_request::*, server_reflection_response::*, *};
            let message_request = Some(MessageRequest::FileContainingSymbol($symbol.into()));
            let ask = ServerReflectionRequest { message_request, ..Default::default() };
            let mut client =
                server_reflection_client::ServerReflectionClient::new(cluster.channel());
            let answers = client.server_reflection_info(tokio_stream::once(ask)).await.unwrap();
            let answer = answers.into_inner().message().await.unwrap().unwrap().message_response;
            matches!(answer, Some(MessageResponse::FileDescriptorResponse(_)))
        }};
    }
    for symbol in ["semel.v1.Admin", "google.rpc.ErrorInfo", "grpc.health.v1.Health"] {
        assert!(describes!(v1, symbol) && describes!(v1alpha, symbol), "{symbol}");
    }
}

#[tokio::test]
async fn a_message_over_4_mib_is_refused_and_changes_nothing() {
    let cluster = serve(POLICY, |launch| launch).await;
    let huge = request("key").body("text/plain", vec![b'a'; 4 << 20]);
    assert_eq!(cluster.try_reserve(&huge).await.unwrap_err().code(), Code::OutOfRange);
    cluster.acquire(&request("key")).await;
}

#[tokio::test]
async fn sigterm_answers_a_waiting_call_and_outlasts_no_watch() {
    let mut cluster = Cluster::start(Store::Embedded, 1, POLICY).await;
    cluster.acquire(&request("key").hold_seconds(600)).await;
    let mut health = HealthClient::new(cluster.channel());
    let _watch = health.watch(HealthCheckRequest::default()).await.unwrap();
    let mut ledger = cluster.ledger();
    let waiting =
        tokio::spawn(async move { ledger.reserve(request("key").wait_seconds(60)).await });
    // On the same connection, so the waiting call has arrived once these are answered.
    tokio::task::yield_now().await;
    for _ in 0..3 {
        cluster.get(&request("key")).await.unwrap();
    }

    cluster.process.signal(Signal::TERM);
    assert_eq!(waiting.await.unwrap().unwrap().get_ref().outcome(), Outcome::InProgress);
    assert!(cluster.replicas[0].process.exit().await.success());
    assert!(!cluster.process.stderr().contains("unfinished"));
}

#[tokio::test]
async fn sigterm_finishes_a_commit_that_the_store_has_not_answered() {
    let mut cluster = Cluster::start(Store::Etcd, 1, POLICY).await;
    let token = cluster.acquire(&request("key").hold_seconds(600)).await.token;
    cluster.etcd().freeze(0);
    let commit = CommitRequest { token, response: Some(response("paid")), ..Default::default() };
    let mut ledger = cluster.ledger();
    let commit = tokio::spawn(async move { ledger.commit(commit).await });
    tokio::task::yield_now().await;
    is_serving(cluster.channel()).await.unwrap();

    cluster.process.signal(Signal::TERM);
    cluster.process.prints("stopping").await;
    cluster.etcd().thaw(0);
    commit.await.unwrap().unwrap();
    assert!(cluster.replicas[0].process.exit().await.success());

    cluster.replicas[0].restart().await;
    assert_eq!(cluster.outcome(&request("key")).await, Outcome::Replayed);
}

#[tokio::test]
async fn a_draining_replica_fails_its_probes_and_still_serves() {
    let cluster = serve(POLICY, |launch| launch.flag("--drain-delay", "10m")).await;
    cluster.process.signal(Signal::INT);
    eventually("the probes fail", async || {
        cluster.ops_get("/readyz").await.unwrap().0 == 503
            && !is_serving(cluster.channel()).await.unwrap()
    })
    .await;
    cluster.complete(&request("key"), response("paid")).await;
}

#[tokio::test]
async fn an_old_connection_is_closed_after_its_calls_finish() {
    let cluster = serve(POLICY, |launch| launch.flag("--max-connection-age", "500ms")).await;
    cluster.acquire(&request("key").hold_seconds(600)).await;

    let tcp = tokio::net::TcpStream::connect(cluster.address).await.unwrap();
    let (executor, io) = (hyper_util::rt::TokioExecutor::new(), hyper_util::rt::TokioIo::new(tcp));
    let (_sender, connection) =
        hyper::client::conn::http2::handshake::<_, _, tonic::body::Body>(executor, io)
            .await
            .unwrap();
    let closed = tokio::time::timeout(Duration::from_secs(60), connection);
    let waiting = request("key").wait_seconds(2);
    let (closed, outcome) = tokio::join!(closed, cluster.outcome(&waiting));

    assert!(closed.is_ok());
    assert_eq!(outcome, Outcome::InProgress);
    let reserves = metric(&cluster, "semel_call_duration_seconds_count", &["Reserve"]).await;
    assert_eq!(reserves, Some(2.0));
}
