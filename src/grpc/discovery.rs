//! Health and reflection, which need no credential: they tell nothing that is not published.

use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_service_server;
use tokio::sync::watch;
use tonic::service::Routes;
use tonic_health::{ServingStatus, server::HealthReporter};
use tonic_reflection::server::Builder;

use super::budgets::SMALL_MESSAGE;
use crate::proto::{admin_server, ledger_server};

pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The empty name stands for the whole server.
const SERVICES: [&str; 4] = [
    "",
    ledger_server::SERVICE_NAME,
    admin_server::SERVICE_NAME,
    rate_limit_service_server::SERVICE_NAME,
];

/// Health follows `ready`.
pub async fn routes(mut ready: watch::Receiver<bool>) -> anyhow::Result<Routes> {
    let (reporter, health) = tonic_health::server::health_reporter();
    // Health would otherwise start as SERVING.
    report(&reporter, false).await;
    ready.mark_changed();
    tokio::spawn(async move {
        while ready.changed().await.is_ok() {
            let is_ready = *ready.borrow_and_update();
            report(&reporter, is_ready).await;
        }
    });

    let reflection = || {
        Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
            // Lets grpcurl show the details of an error.
            .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
    };
    Ok(Routes::new(health.max_decoding_message_size(SMALL_MESSAGE))
        .add_service(reflection().build_v1()?.max_decoding_message_size(SMALL_MESSAGE))
        .add_service(reflection().build_v1alpha()?.max_decoding_message_size(SMALL_MESSAGE))
        .prepare())
}

async fn report(reporter: &HealthReporter, ready: bool) {
    let status = if ready { ServingStatus::Serving } else { ServingStatus::NotServing };
    for service in SERVICES {
        reporter.set_service_status(service, status).await;
    }
}
