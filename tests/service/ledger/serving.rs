//! Health, reflection and shutdown.

use rustix::process::Signal;
use tokio::process::Command;
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

use super::vocabulary::*;

on_every_store!(a_ready_replica_says_so_over_grpc_and_http, sigterm_finishes_the_calls_in_flight);

pub async fn health(semel: &Replica, service: &str) -> ServingStatus {
    let call = HealthCheckRequest { service: service.into() };
    HealthClient::new(semel.channel()).check(call).await.unwrap().get_ref().status()
}

/// Both of grpcurl's streams.
pub async fn grpcurl(semel: &Replica, flags: &[&str], verb: &[&str]) -> String {
    let mut command = Command::new("grpcurl");
    command.arg("-plaintext").args(flags).arg(semel.address.to_string()).args(verb);
    let output = command.output().await.expect("grpcurl is on PATH");
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

async fn a_ready_replica_says_so_over_grpc_and_http(store: Store) {
    let semel = Cluster::start(store, 1, PLAIN).await;
    for service in ["", "semel.v1.Ledger"] {
        eventually("it serves", async || health(&semel, service).await == ServingStatus::Serving)
            .await;
    }
    for (path, status) in [("/livez", 200), ("/readyz", 200), ("/unknown", 404)] {
        assert_eq!(semel.ops_get(path).await.unwrap().0, status, "{path}");
    }
}

async fn sigterm_finishes_the_calls_in_flight(store: Store) {
    let mut semel = Cluster::start(store, 1, PLAIN).await;
    let token = semel.acquire(&request("k")).await.token;

    let mut ledger = semel.ledger();
    let (waiter, ()) = tokio::join!(biased; ledger.reserve(request("k").wait_seconds(3)), async {
        // One connection carries both calls, so this answer shows that the first has arrived.
        semel.get(&request("k")).await.unwrap();
        semel.process.signal(Signal::TERM);
    });
    assert_eq!(waiter.unwrap().get_ref().outcome(), InProgress);
    assert!(semel.replicas[0].process.exit().await.success());

    semel.replicas[0].restart().await;
    semel.commit(&token, response("paid")).await.expect("shutting down ends no attempt");
}

#[tokio::test]
async fn grpcurl_finds_the_api_and_reads_error_details() {
    let semel = Cluster::start(Store::Embedded, 1, PLAIN).await;
    let services = grpcurl(&semel, &[], &["list"]).await;
    for service in ["semel.v1.Ledger", "semel.v1.Admin", "grpc.health.v1.Health"] {
        assert!(services.lines().any(|line| line == service), "{services}");
    }
    let health = grpcurl(&semel, &[], &["grpc.health.v1.Health/Check"]).await;
    assert!(health.contains(r#""SERVING""#), "{health}");

    let no_scope = ["-d", r#"{"key": {"value": "k"}}"#];
    let error = grpcurl(&semel, &no_scope, &["semel.v1.Ledger/Reserve"]).await;
    for detail in [r#""reason": "BAD_REQUEST""#, r#""domain": "semel""#, r#""fieldViolations""#] {
        assert!(error.contains(detail), "{error}");
    }
}

/// The two versions have the same shape under different types.
macro_rules! reflection_test {
    ($name:ident, $version:ident) => {
        #[tokio::test]
        async fn $name() {
            use tonic_reflection::pb::$version::{
                ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
                server_reflection_request::MessageRequest::FileContainingSymbol,
                server_reflection_response::MessageResponse::FileDescriptorResponse,
            };
            let semel = Cluster::start(Store::Embedded, 1, PLAIN).await;
            let details = ["google.rpc.ErrorInfo", "google.rpc.BadRequest", "google.rpc.RetryInfo"];
            for symbol in ["semel.v1.Ledger", "semel.v1.Admin"].into_iter().chain(details) {
                let message_request = Some(FileContainingSymbol(symbol.into()));
                let question = ServerReflectionRequest { message_request, ..Default::default() };
                let mut client = ServerReflectionClient::new(semel.channel());
                let answers = client.server_reflection_info(tokio_stream::once(question)).await;
                let answer = answers.unwrap().into_inner().message().await.expect(symbol).unwrap();
                assert!(matches!(answer.message_response, Some(FileDescriptorResponse(_))));
            }
        }
    };
}
reflection_test!(reflection_v1_describes_the_api_and_its_error_details, v1);
reflection_test!(reflection_v1alpha_describes_the_api_and_its_error_details, v1alpha);
