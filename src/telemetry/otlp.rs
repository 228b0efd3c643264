//! OTLP exporters, set up by the standard `OTEL_*` variables.

use std::env;

use anyhow::{Context, bail};
use opentelemetry_otlp::{MetricExporter, SpanExporter, WithTonicConfig};
use tonic::transport::ClientTlsConfig;

pub fn span_exporter() -> anyhow::Result<Option<SpanExporter>> {
    let builder = SpanExporter::builder();
    let exporter = match transport("TRACES")? {
        None => return Ok(None),
        Some(Transport::Plain) => builder.build(),
        Some(Transport::GrpcOverTls) => builder.with_tonic().with_tls_config(roots()).build(),
    };
    exporter.map(Some).context("cannot export traces")
}

pub fn metric_exporter() -> anyhow::Result<Option<MetricExporter>> {
    let builder = MetricExporter::builder();
    let exporter = match transport("METRICS")? {
        None => return Ok(None),
        Some(Transport::Plain) => builder.build(),
        Some(Transport::GrpcOverTls) => builder.with_tonic().with_tls_config(roots()).build(),
    };
    exporter.map(Some).context("cannot export metrics")
}

enum Transport {
    /// The library's defaults work.
    Plain,
    /// Left to itself, the library would trust no certificate authority.
    GrpcOverTls,
}

/// A signal is exported once it has an endpoint, or its exporter is named as `otlp`.
fn transport(signal: &str) -> anyhow::Result<Option<Transport>> {
    let setting = |name: &str| {
        variable(&format!("OTEL_EXPORTER_OTLP_{signal}_{name}"))
            .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
    };
    let endpoint = setting("ENDPOINT");
    let wanted = match variable(&format!("OTEL_{signal}_EXPORTER")).as_deref() {
        None => endpoint.is_some(),
        Some("otlp") => true,
        Some("none" | "prometheus") => false,
        Some(other) => bail!("OTEL_{signal}_EXPORTER is {other:?}: use \"otlp\" or \"none\""),
    };
    let disabled = variable("OTEL_SDK_DISABLED").is_some_and(|v| v.eq_ignore_ascii_case("true"));
    if disabled || !wanted {
        return Ok(None);
    }
    let grpc = setting("PROTOCOL").is_some_and(|protocol| protocol == "grpc");
    let tls = endpoint.is_some_and(|endpoint| endpoint.starts_with("https://"));
    Ok(Some(if grpc && tls { Transport::GrpcOverTls } else { Transport::Plain }))
}

fn roots() -> ClientTlsConfig {
    ClientTlsConfig::new().with_native_roots()
}

/// An empty variable counts as unset, as OpenTelemetry specifies.
pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
