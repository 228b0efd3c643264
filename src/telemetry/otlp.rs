//! OTLP exporters, set up by the standard `OTEL_*` variables.

use std::env;

use anyhow::Context;
use opentelemetry_otlp::{MetricExporter, SpanExporter, WithTonicConfig};
use opentelemetry_sdk::trace::Sampler;
use tonic::transport::ClientTlsConfig;

pub fn span_exporter() -> anyhow::Result<Option<SpanExporter>> {
    let builder = SpanExporter::builder();
    let exporter = match transport("TRACES") {
        None => return Ok(None),
        Some(Transport::Plain) => builder.build(),
        Some(Transport::GrpcOverTls) => builder.with_tonic().with_tls_config(roots()).build(),
    };
    exporter.map(Some).context("cannot export traces")
}

pub fn metric_exporter() -> anyhow::Result<Option<MetricExporter>> {
    let builder = MetricExporter::builder();
    let exporter = match transport("METRICS") {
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
fn transport(signal: &str) -> Option<Transport> {
    if variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return None;
    }
    let settings = |name| {
        [format!("OTEL_EXPORTER_OTLP_{signal}_{name}"), format!("OTEL_EXPORTER_OTLP_{name}")]
            .into_iter()
            .filter_map(|name| variable(&name))
    };
    let endpoint = settings("ENDPOINT").next();
    let exporters = choices(&format!("OTEL_{signal}_EXPORTER"), &["otlp", "none", "prometheus"]);
    let wanted =
        if exporters.is_empty() { endpoint.is_some() } else { exporters.contains(&"otlp") };
    // The library warns of an unknown protocol.
    let protocol = settings("PROTOCOL").find_map(|it| one_of(&it, &["grpc", "http/protobuf"]));
    let tls = endpoint.is_some_and(|endpoint| endpoint.starts_with("https://"));
    wanted.then_some(if protocol == Some("grpc") && tls {
        Transport::GrpcOverTls
    } else {
        Transport::Plain
    })
}

/// The library reads the sampler's name only in lower case.
pub fn sampler() -> Sampler {
    const SAMPLERS: [&str; 6] = [
        "always_on",
        "always_off",
        "traceidratio",
        "parentbased_always_on",
        "parentbased_always_off",
        "parentbased_traceidratio",
    ];
    let name = choices("OTEL_TRACES_SAMPLER", &SAMPLERS).pop().unwrap_or("parentbased_always_on");
    let root = match name.trim_start_matches("parentbased_") {
        "always_on" => Sampler::AlwaysOn,
        "always_off" => Sampler::AlwaysOff,
        _ => Sampler::TraceIdRatioBased(ratio().unwrap_or(1.0)),
    };
    if name.starts_with("parentbased_") { Sampler::ParentBased(Box::new(root)) } else { root }
}

fn ratio() -> Option<f64> {
    let value = variable("OTEL_TRACES_SAMPLER_ARG")?;
    let warn =
        |_: &_| tracing::warn!(value, "OTEL_TRACES_SAMPLER_ARG is no number, and is ignored");
    value.parse().inspect_err(warn).ok()
}

/// The known values that a variable lists. As OpenTelemetry specifies, they may be in any letter
/// case, and any other value is ignored with a warning.
fn choices(name: &str, known: &[&'static str]) -> Vec<&'static str> {
    let list = variable(name);
    let choice = |value: &str| {
        let choice = one_of(value.trim(), known);
        if choice.is_none() {
            tracing::warn!(value, "{name} has a value that is ignored: use {}", known.join(" or "));
        }
        choice
    };
    list.iter().flat_map(|list| list.split(',')).filter_map(choice).collect()
}

fn one_of(value: &str, known: &[&'static str]) -> Option<&'static str> {
    known.iter().copied().find(|known| known.eq_ignore_ascii_case(value))
}

fn roots() -> ClientTlsConfig {
    ClientTlsConfig::new().with_native_roots()
}

/// An empty variable counts as unset, as OpenTelemetry specifies.
pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
