//! Traces, metrics and logs.

use opentelemetry_proto::tonic::{common::v1::any_value::Value, trace::v1::Span};
use rustix::process::Signal;
use semel::proto::*;
use tokio::net::TcpListener;
use tonic::Request;

use super::{
    collector::Collector,
    fixtures::{Client, Files, POLICY, contains, log, metric, serve},
};
use crate::support::{
    BuildReserve, Cluster, Etcd, Replica, eventually, pairs, patiently, request, response,
};

const RULES: &str = "
[namespace.default.limit.writes]
max = 1
window = '1h'
per = ['card']

[namespace.default.limit.trial]
max = 0
window = '1h'
shadow = true
";

/// A Reserve from the span `[trace; 8]` of the trace `[trace; 16]`.
async fn reserve_in_trace(replica: &Replica, trace: u8, flags: &str) -> ReserveResponse {
    let header = format!("00-{}-{}-{flags}", hex::encode([trace; 16]), hex::encode([trace; 8]));
    let reserve = || async {
        let mut call = Request::new(request("key").attempt_id(&trace.to_string()));
        call.metadata_mut().insert("traceparent", header.parse().unwrap());
        replica.ledger().reserve(call).await
    };
    patiently(reserve).await.unwrap()
}

fn attribute<'a>(span: &'a Span, name: &str) -> Option<&'a str> {
    match span.attributes.iter().find(|pair| pair.key == name)?.value.as_ref()?.value.as_ref()? {
        Value::StringValue(text) => Some(text),
        _ => None,
    }
}

/// Stopping sends whatever is still buffered.
async fn stop(cluster: &mut Cluster) {
    cluster.process.signal(Signal::TERM);
    assert!(cluster.replicas[0].process.exit().await.success());
}

async fn exports_linked_spans_and_metrics(protocol: &'static str) {
    let collector = Collector::start(protocol).await;
    let mut cluster = serve(POLICY, |launch| collector.receive_from(launch)).await;
    let token = reserve_in_trace(&cluster, 1, "01").await.reservation.unwrap().token;
    cluster.commit(&token, response("paid")).await.unwrap();
    reserve_in_trace(&cluster, 2, "01").await;
    reserve_in_trace(&cluster, 3, "00").await;
    stop(&mut cluster).await;

    let spans = collector.spans();
    let in_trace = |trace| spans.iter().rfind(|span| span.trace_id == [trace; 16]);
    let (first, replay) = (in_trace(1).unwrap(), in_trace(2).unwrap());
    assert_eq!((&*first.name, &*first.parent_span_id), ("semel.v1.Ledger/Reserve", &[1; 8][..]));
    assert_eq!(attribute(first, "semel.namespace"), Some("default"));
    assert_eq!(attribute(first, "semel.outcome"), Some("ACQUIRED"));
    assert_eq!(attribute(replay, "semel.outcome"), Some("REPLAYED"));
    assert_eq!(in_trace(3), None, "its caller did not sample it");

    let links = |from: &Span, to: &Span| from.links.iter().any(|link| link.span_id == to.span_id);
    assert!(spans.iter().any(|span| span.name == "store batch" && links(first, span)));
    assert!(links(replay, first));
    for name in ["semel.calls", "semel.call.duration", "semel.store.batch.calls"] {
        assert!(collector.metric_names().contains(&name.to_owned()), "{name}");
    }
}

#[tokio::test]
async fn otlp_over_grpc() {
    exports_linked_spans_and_metrics("grpc").await;
}

#[tokio::test]
async fn otlp_over_http() {
    exports_linked_spans_and_metrics("http/protobuf").await;
}

#[tokio::test]
async fn the_standard_variables_name_the_service_and_turn_a_signal_off() {
    let collector = Collector::start("grpc").await;
    let mut cluster = serve(POLICY, |launch| {
        let launch = collector.receive_from(launch).env("OTEL_SERVICE_NAME", "payments-ledger");
        launch.env("OTEL_TRACES_EXPORTER", "none")
    })
    .await;
    reserve_in_trace(&cluster, 1, "01").await;
    // The record names its caller's trace even so.
    assert_eq!(cluster.get(&request("key")).await.unwrap().trace_id, hex::encode([1; 16]));
    stop(&mut cluster).await;
    assert!(collector.spans().is_empty());
    assert!(contains(&collector.everything(), "payments-ledger"));
}

#[tokio::test]
async fn the_standard_variables_are_read_in_any_case_and_unknown_values_are_ignored() {
    // The variables, whether a span is exported, and what is warned of.
    let cases = [
        ("TRACES_EXPORTER=OTLP EXPORTER_OTLP_PROTOCOL=GRPC", true, None),
        ("TRACES_EXPORTER=None", false, None),
        ("TRACES_SAMPLER=ALWAYS_OFF", false, None),
        ("TRACES_SAMPLER=TraceIdRatio TRACES_SAMPLER_ARG=0", false, None),
        ("TRACES_EXPORTER=console SDK_DISABLED=TRUE", false, None),
        ("TRACES_EXPORTER=console", true, Some("OTEL_TRACES_EXPORTER")),
        ("METRICS_EXPORTER=console,otlp", true, Some("OTEL_METRICS_EXPORTER")),
        ("TRACES_SAMPLER=xray", true, Some("OTEL_TRACES_SAMPLER")),
        ("EXPORTER_OTLP_TRACES_PROTOCOL=pigeon", true, Some("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL")),
    ];
    for (variables, is_exported, warned_of) in cases {
        let collector = Collector::start("grpc").await;
        let mut cluster = serve(POLICY, |launch| {
            let pairs = variables.split(' ').map(|pair| pair.split_once('=').unwrap());
            pairs.fold(collector.receive_from(launch), |launch, (name, value)| {
                launch.env(&format!("OTEL_{name}"), value)
            })
        })
        .await;
        reserve_in_trace(&cluster, 1, "01").await;
        stop(&mut cluster).await;
        assert_eq!(!collector.spans().is_empty(), is_exported, "{variables}");
        let log = cluster.process.stderr();
        assert!(warned_of.map_or(!log.contains("OTEL_"), |name| log.contains(name)), "{log}");
    }
}

#[tokio::test]
async fn a_collector_that_never_answers_holds_up_no_call_and_no_exit() {
    for protocol in ["grpc", "http/protobuf"] {
        let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut cluster = serve(POLICY, |launch| {
            // An export would outlast the test, and the queue is full after a few calls.
            launch
                .env(
                    "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
                    format!("http://{}", silent.local_addr().unwrap()),
                )
                .env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
                .env("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000")
                .env("OTEL_BSP_MAX_QUEUE_SIZE", "2")
                .env("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "1")
                .env("NO_PROXY", "127.0.0.1")
        })
        .await;
        cluster.acquire(&request("first")).await;
        let _export = silent.accept().await.unwrap();
        for key in 0..10 {
            cluster.complete(&request(&key.to_string()), response("paid")).await;
        }
        stop(&mut cluster).await;
    }
}

#[tokio::test]
async fn prometheus_sees_calls_refusals_and_the_store() {
    let mut cluster = Cluster::without_replicas(Some(Etcd::start()), RULES);
    cluster.add(cluster.serve().flag("--etcd-quota-bytes", "2147483648")).await;
    let call = |key| request(key).attribute("card", "1");
    cluster.complete(&call("first"), response("paid")).await;
    assert_eq!(cluster.outcome(&call("first")).await, Outcome::Replayed);
    assert_eq!(cluster.outcome(&call("second")).await, Outcome::RateLimited);

    let default = r#"namespace="default""#;
    for (name, labels, expected) in [
        ("semel_calls_total", [default, r#"outcome="ACQUIRED""#], 1.0),
        ("semel_calls_total", [default, r#"outcome="REPLAYED""#], 1.0),
        ("semel_calls_total", [r#"method="Commit""#, r#"outcome="OK""#], 1.0),
        ("semel_refusals_total", [r#"rule="writes""#, r#"shadow="false""#], 1.0),
        ("semel_reloads_total", [r#"file="policy""#, r#"result="applied""#], 0.0),
        ("semel_store_quota_bytes", ["", ""], 2_147_483_648.0),
    ] {
        assert_eq!(metric(&cluster, name, &labels).await, Some(expected), "{name} {labels:?}");
    }
    for (name, label) in [
        ("semel_refusals_total", r#"rule="trial",shadow="true""#),
        ("semel_call_duration_seconds_sum", r#"method="Reserve""#),
        ("semel_store_batch_calls_sum", ""),
        ("semel_store_used_bytes", ""),
    ] {
        assert!(metric(&cluster, name, &[label]).await > Some(0.0), "{name} {label}");
    }
    let scanned = async || metric(&cluster, "semel_records_abandoned", &[]).await == Some(0.0);
    eventually("abandoned records are counted", scanned).await;
}

#[tokio::test]
async fn nothing_that_a_caller_sends_reaches_a_log_a_trace_or_a_metric() {
    const SECRET: &str = "s3cr3t";
    let (collector, files) = (Collector::start("grpc").await, Files::new());
    let staff = Client::new("staff -n * --admin").await;
    let mut cluster = Cluster::without_replicas(Some(Etcd::start()), RULES);
    let launch = cluster.serve().flag("--clients", files.write("clients.toml", &staff.entry));
    let launch = launch.env("SEMEL_LOG", "trace").env("RUST_LOG", "trace");
    cluster.add(collector.receive_from(launch)).await;

    let call = request(SECRET).scope(SECRET).route(&format!("{SECRET} /{SECRET}?{SECRET}"));
    let call = call.attribute("card", SECRET).label(SECRET, SECRET).attempt_id(SECRET);
    let call = call.body(SECRET, SECRET);
    let reserve = async |call: ReserveRequest| {
        patiently(|| async { cluster.ledger().reserve(staff.sends(call.clone())).await }).await
    };
    let Reservation { token, record_id, .. } =
        reserve(call.clone()).await.unwrap().reservation.unwrap();
    let response = Some(response(SECRET));
    let commit = CommitRequest { token: token.clone(), response, ..Default::default() };
    patiently(|| async { cluster.ledger().commit(staff.sends(commit.clone())).await })
        .await
        .unwrap();
    reserve(call.clone()).await.unwrap();
    reserve(call.clone().json(SECRET)).await.unwrap();
    reserve(call.clone().scope(&SECRET.repeat(2))).await.unwrap();
    reserve(call.clone().scope(&SECRET.repeat(100))).await.unwrap_err();
    reserve(call.clone().namespace(SECRET)).await.unwrap_err();

    let stranger = Client { token: SECRET.into(), entry: String::new() };
    let (mut ledger, mut admin) = (cluster.ledger(), cluster.admin());
    ledger.reserve(stranger.sends(call)).await.unwrap_err();
    admin.redact(staff.sends(RedactRequest { record_id: SECRET.into() })).await.unwrap_err();
    admin.redact(staff.sends(RedactRequest { record_id })).await.unwrap();
    let raised = Override {
        rule: "writes".into(),
        subject: pairs(&[("card", SECRET)]),
        max: Some(5),
        ..Default::default()
    };
    let raise = SetOverrideRequest { r#override: Some(raised), ..Default::default() };
    admin.set_override(staff.sends(raise)).await.unwrap();

    let (_, metrics) = cluster.ops_get("/metrics").await.unwrap();
    stop(&mut cluster).await;
    let audit = log(&cluster).into_iter().filter(|line| line["target"] == "audit");
    assert_eq!(
        audit.map(|line| line["message"].clone()).collect::<Vec<_>>(),
        ["Redact", "SetOverride"]
    );
    assert!(collector.spans().len() >= 11);
    for output in [cluster.process.output().into(), metrics.into(), collector.everything()] {
        for secret in [SECRET, &SECRET.to_uppercase(), &staff.token, &token] {
            assert!(!contains(&output, secret), "{}", String::from_utf8_lossy(&output));
        }
    }
}
