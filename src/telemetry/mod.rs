//! Logs, traces and metrics, for the ledger and the gateway alike.

mod logs;
mod ops;
mod otlp;
mod propagation;

use std::time::Duration;

use opentelemetry::{KeyValue, global, trace::TracerProvider};
use opentelemetry_sdk::{
    Resource,
    metrics::{Instrument, SdkMeterProvider, Stream},
    trace::SdkTracerProvider,
};
use tokio::{net::TcpListener, sync::watch};
use tracing::{Metadata, Subscriber, level_filters::LevelFilter, subscriber::with_default};
use tracing_subscriber::{Layer, filter::filter_fn, layer::SubscriberExt, util::SubscriberInitExt};

pub use propagation::continue_trace;
pub use semel_client::internal::inject_trace;

/// Bucket bounds, in seconds, for a histogram of latencies.
pub const LATENCY_BUCKETS: [f64; 15] =
    [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0];

/// The most series of a metric that is labelled by namespace. The SDK adds any more to one series
/// labelled `otel_metric_overflow`, so the totals stay right.
const MAX_SERIES: usize = 50_000;

/// How long an exit waits for a collector to take the last spans.
const FLUSH_PATIENCE: Duration = Duration::from_secs(2);

/// Keeps telemetry running. Dropping it sends what is still buffered.
pub struct Telemetry {
    registry: prometheus::Registry,
    meters: SdkMeterProvider,
    tracers: Option<SdkTracerProvider>,
}

/// Sets up the process's logs, its global meter and, where `OTEL_*` variables ask, OTLP export.
///
/// Call it once, inside the runtime, before any instrument is made. Without a trace exporter every
/// span is disabled at its call site.
pub fn init(service_name: &'static str) -> anyhow::Result<Telemetry> {
    let (resource, level) = (resource(service_name), logs::level()?);
    // The lasting subscriber needs the exporters, so their warnings go to a passing one.
    let (metric_exporter, span_exporter) = with_default(subscriber(level, None), || {
        anyhow::Ok((
            otlp::metric_exporter()?,
            otlp::span_exporter()?.map(|it| (it, otlp::sampler())),
        ))
    })?;

    let registry = prometheus::Registry::new();
    let prometheus = opentelemetry_prometheus::exporter()
        .with_registry(registry.clone())
        .scope_info_enabled(false)
        .build()?;
    let mut meters = SdkMeterProvider::builder()
        .with_resource(resource.clone())
        .with_reader(prometheus)
        .with_view(room_for_namespaces);
    if let Some(exporter) = metric_exporter {
        meters = meters.with_periodic_exporter(exporter);
    }
    let meters = meters.build();
    global::set_meter_provider(meters.clone());

    let tracers = span_exporter.map(|(exporter, sampler)| {
        let tracers = SdkTracerProvider::builder().with_resource(resource).with_sampler(sampler);
        tracers.with_batch_exporter(exporter).build()
    });
    subscriber(level, tracers.as_ref()).try_init()?;

    Ok(Telemetry { registry, meters, tracers })
}

/// The SDK's default of 2,000 series is too few for a policy with many namespaces.
fn room_for_namespaces(instrument: &Instrument) -> Option<Stream> {
    let is_by_namespace = matches!(instrument.name(), "semel.calls" | "semel.refusals");
    is_by_namespace.then(|| Stream::builder().with_cardinality_limit(MAX_SERIES).build().ok())?
}

fn subscriber(level: LevelFilter, tracers: Option<&SdkTracerProvider>) -> impl Subscriber + use<> {
    let traces = tracers.map(|tracers| {
        tracing_opentelemetry::layer()
            .with_tracer(tracers.tracer("semel"))
            .with_location(false)
            .with_threads(false)
            .with_target(false)
            .with_tracked_inactivity(false)
            .with_filter(filter_fn(is_own_span))
    });
    // With only the layers' own filters, every span would still be built, including the span that
    // the HTTP/2 library makes for each frame.
    let exports = traces.is_some();
    let wanted = filter_fn(move |metadata| {
        logs::is_logged(metadata, level) || (exports && is_own_span(metadata))
    });
    tracing_subscriber::registry().with(logs::layer(level)).with(traces).with(wanted)
}

impl Telemetry {
    /// Serves `/livez`, `/readyz` and `/metrics` until the process ends.
    pub fn serve_ops(&self, listener: TcpListener, ready: watch::Receiver<bool>) {
        let routes = ops::routes(self.registry.clone(), ready);
        tokio::spawn(axum::serve(listener, routes).into_future());
    }
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        // The SDK logs its own failures.
        if let Some(tracers) = &self.tracers {
            let _ = tracers.shutdown_with_timeout(FLUSH_PATIENCE);
        }
        let _ = self.meters.shutdown_with_timeout(FLUSH_PATIENCE);
    }
}

fn resource(service_name: &'static str) -> Resource {
    let resource = Resource::builder()
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
    let named_by_user = otlp::variable("OTEL_SERVICE_NAME").is_some()
        || otlp::variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|v| v.contains("service.name="));
    if named_by_user { resource } else { resource.with_service_name(service_name) }.build()
}

/// Libraries' spans are left out. They may hold what callers sent, and exporting the exporter's own
/// spans would make yet more spans.
fn is_own_span(metadata: &Metadata) -> bool {
    metadata.is_span() && metadata.target().starts_with("semel")
}

#[cfg(test)]
mod tests {
    use tracing::info_span;

    use super::*;

    #[test]
    fn only_spans_that_are_exported_are_built() {
        let tracers = SdkTracerProvider::builder().build();
        for tracers in [None, Some(&tracers)] {
            with_default(subscriber(LevelFilter::DEBUG, tracers), || {
                assert_eq!(info_span!("call").id().is_some(), tracers.is_some());
                assert_eq!(info_span!(target: "h2", "frame").id(), None);
            });
        }
    }
}
