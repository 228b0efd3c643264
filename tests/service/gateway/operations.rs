//! Flags, telemetry, and reaching a ledger that is locked.

use super::{
    api::Api,
    rig::{DEFAULT_POLICY, Gateway, Rig, exchange, get, launch, post},
};
use crate::support::{Cluster, Launch, request};

#[tokio::test]
async fn flags_that_cannot_work_are_named() {
    for (flags, complaint) in [
        ("", "--scope <SOURCES>"),
        ("--scope auth:X-Merchant", "needs --auth-url"),
        ("--scope address --attribute amount", "NAME=SOURCES"),
        ("--scope address --attribute a=address --attribute a=address", "given twice"),
        ("--scope address --upstream http://127.0.0.1:1/v1", "give no path"),
        ("--scope address --upstream 127.0.0.1:1", "http://"),
        ("--scope address --free-statuses 200", "from 300 to 599"),
        ("--scope address --max-buffered-bytes 1000", "at least"),
    ] {
        let launch = Launch::new("gateway").env("SEMEL_UPSTREAM", "http://127.0.0.1:1");
        let mut process = flags.split_whitespace().fold(launch, Launch::arg).spawn();
        assert!(!process.exit().await.success());
        assert!(process.stderr().contains(complaint), "{flags}");
    }
}

#[tokio::test]
async fn outcomes_are_counted_and_nothing_of_a_request_is_logged() {
    let mut rig = Rig::start(DEFAULT_POLICY, "").await;
    rig.gateway =
        Gateway::start(launch(&rig.ledger, &rig.api.url(), "").env("SEMEL_LOG", "trace")).await;
    let secret = |key| post(key).with("X-Account", "secret").json(r#""secret""#);
    exchange!(rig;
        secret("a") => "201 run 1",
        secret("a") => "201 run 1 replayed",
        secret("b").with("X-Body", "none") => "502 upstream_broken",
        get("/secret") => "201 run 3",
    );

    assert_eq!(rig.gateway.ops("/livez").await.status, 200);
    assert_eq!(rig.gateway.ops("/readyz").await.status, 200);
    let metrics = rig.gateway.ops("/metrics").await;
    for line in [
        r#"semel_gateway_request_duration_seconds_count{outcome="acquired",status="201"} 1"#,
        r#"semel_gateway_request_duration_seconds_count{outcome="replayed",status="201"} 1"#,
        r#"semel_gateway_request_duration_seconds_count{outcome="exempt",status="201"} 1"#,
        r#"semel_gateway_attempts_total{ending="committed"} 1"#,
        r#"semel_gateway_attempts_total{ending="abandoned"} 1"#,
    ] {
        assert!(metrics.text().contains(line), "{line} in {}", metrics.text());
    }
    assert!(!(rig.gateway.process.output() + metrics.text()).contains("secret"));
}

#[tokio::test]
async fn one_trace_runs_from_the_client_to_the_ledger_and_the_upstream() {
    const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
    let (api, collector) = (Api::start().await, Api::start().await);
    let traced = |launch: Launch| {
        launch
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url())
            .env("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf")
    };
    let mut ledger = Cluster::without_replicas(None, DEFAULT_POLICY);
    ledger.add(traced(ledger.serve())).await;
    let gateway = Gateway::start(traced(launch(&ledger, &api.url(), ""))).await;

    let parent = format!("00-{TRACE}-00f067aa0ba902b7-01");
    exchange!(gateway; post("k").to("POST /payments").with("traceparent", &parent) => "201 run 1");
    let passed_on = api.last().headers()["traceparent"].to_str().unwrap().to_owned();
    assert!(passed_on.contains(TRACE) && passed_on != parent, "{passed_on}");
    assert_eq!(ledger.get(&request("k")).await.unwrap().trace_id, TRACE);
}
