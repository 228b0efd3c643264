//! An OTLP receiver, over gRPC or HTTP.

use std::sync::{Arc, Mutex};

use axum::{Router, body::Bytes, routing::post};
use opentelemetry_proto::tonic::{
    collector::{
        metrics::v1::{metrics_service_server::*, *},
        trace::v1::{trace_service_server::*, *},
    },
    trace::v1::Span,
};
use prost::Message;
use tokio::net::TcpListener;
use tonic::{
    Request, Response, Status,
    transport::{Server, server::TcpIncoming},
};

use crate::support::Launch;

#[derive(Clone, Default)]
pub struct Collector {
    protocol: &'static str,
    url: String,
    traces: Arc<Mutex<ExportTraceServiceRequest>>,
    metrics: Arc<Mutex<ExportMetricsServiceRequest>>,
}

impl Collector {
    pub async fn start(protocol: &'static str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let collector = Self { protocol, url, ..Self::default() };
        if protocol == "grpc" {
            let server = Server::builder()
                .add_service(TraceServiceServer::new(collector.clone()))
                .add_service(MetricsServiceServer::new(collector.clone()));
            tokio::spawn(server.serve_with_incoming(TcpIncoming::from(listener)));
        } else {
            let Self { traces, metrics, .. } = collector.clone();
            let traces = async move |body: Bytes| traces.lock().unwrap().merge(body).unwrap();
            let metrics = async move |body: Bytes| metrics.lock().unwrap().merge(body).unwrap();
            let routes =
                Router::new().route("/v1/traces", post(traces)).route("/v1/metrics", post(metrics));
            tokio::spawn(axum::serve(listener, routes).into_future());
        }
        collector
    }

    pub fn receive_from(&self, launch: Launch) -> Launch {
        launch
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", &self.url)
            .env("OTEL_EXPORTER_OTLP_PROTOCOL", self.protocol)
            .env("NO_PROXY", "127.0.0.1")
    }

    pub fn spans(&self) -> Vec<Span> {
        let resources = self.traces.lock().unwrap().resource_spans.clone();
        resources.into_iter().flat_map(|all| all.scope_spans).flat_map(|all| all.spans).collect()
    }

    pub fn metric_names(&self) -> Vec<String> {
        let resources = self.metrics.lock().unwrap().resource_metrics.clone();
        let scopes = resources.into_iter().flat_map(|all| all.scope_metrics);
        scopes.flat_map(|all| all.metrics).map(|metric| metric.name).collect()
    }

    /// All that was received, as protobuf.
    pub fn everything(&self) -> Vec<u8> {
        let traces = self.traces.lock().unwrap().encode_to_vec();
        [traces, self.metrics.lock().unwrap().encode_to_vec()].concat()
    }
}

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        self.traces.lock().unwrap().resource_spans.extend(request.into_inner().resource_spans);
        Ok(Response::new(Default::default()))
    }
}

#[tonic::async_trait]
impl MetricsService for Collector {
    async fn export(
        &self,
        request: Request<ExportMetricsServiceRequest>,
    ) -> Result<Response<ExportMetricsServiceResponse>, Status> {
        self.metrics.lock().unwrap().resource_metrics.extend(request.into_inner().resource_metrics);
        Ok(Response::new(Default::default()))
    }
}
