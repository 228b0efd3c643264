//! Flags, telemetry, and reaching a ledger that is locked.

use super::{
    api::Api,
    rig::{DEFAULT_POLICY, Gateway, Reply, Rig, exchange, get, launch, post},
};
use crate::{
    operations::fixtures::{Authority, Client, Files, contains, reloads, serve},
    support::{Cluster, Launch, eventually, request},
};

#[tokio::test]
async fn flags_that_cannot_work_are_named() {
    for (flags, complaint) in [
        ("", "--scope <SOURCES>"),
        ("--scope auth:X-Merchant", "needs --auth-url"),
        ("--scope address --attribute amount", "NAME=SOURCES"),
        ("--scope address --attribute a=address --attribute a=address", "given twice"),
        ("--scope address --cost a=const:1;a=const:2", "--cost a is given twice"),
        ("--scope address --cost t/s=const:1", "such as tokens=json:/max_tokens"),
        ("--scope address --cost a=auth:X-Tokens", "needs --auth-url"),
        ("--scope address --upstream http://127.0.0.1:1/v1", "give no path"),
        ("--scope address --upstream 127.0.0.1:1", "http://"),
        ("--scope address --free-statuses 200", "from 300 to 599"),
        ("--scope address --key auth:X-Key", "needs --auth-url"),
        ("--scope address --key const:k", "different requests one key"),
        ("--scope address --key json:/id --key-header Id", "cannot be used with"),
        ("--scope address --cors-origins https://shop.example/", "with no path"),
        ("--scope address --cors-origins shop.example", "https://shop.example"),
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
        post("c").to("CONNECT /secret") => "400 ambiguous_request",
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
    let ledgers_collector = Api::start().await;
    let traced = |launch: Launch, collector: &Api| {
        launch
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url())
            .env("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf")
            .env("OTEL_BSP_SCHEDULE_DELAY", "100")
    };
    let mut ledger = Cluster::without_replicas(None, DEFAULT_POLICY);
    ledger.add(traced(ledger.serve(), &ledgers_collector)).await;
    let gateway = Gateway::start(traced(launch(&ledger, &api.url(), ""), &collector)).await;

    let parent = format!("00-{TRACE}-00f067aa0ba902b7-01");
    exchange!(gateway; post("k").to("POST /payments").with("traceparent", &parent) => "201 run 1");
    let passed_on = api.last().headers()["traceparent"].to_str().unwrap().to_owned();
    assert!(passed_on.contains(TRACE) && passed_on != parent, "{passed_on}");
    assert_eq!(ledger.get(&request("k")).await.unwrap().trace_id, TRACE);

    eventually("the gateway's span is exported", async || {
        collector.runs() > 0 && contains(collector.last().body(), "http.request.method")
    })
    .await;
    assert!(!contains(collector.last().body(), "/payments"));
}

#[tokio::test]
async fn it_reaches_a_locked_ledger_and_commits_through_a_botched_rotation() {
    let (files, authority, api) = (Files::new(), Authority::new(), Api::start().await);
    let (client, other) = (Client::new("gateway").await, Client::new("other").await);
    let server = authority.issue("semel", &["127.0.0.1"]);
    let ledger = serve(DEFAULT_POLICY, |launch| {
        launch
            .flag("--tls-cert", files.write("server.pem", server.certificate))
            .flag("--tls-key", files.write("server-key.pem", server.key))
            .flag("--clients", files.write("clients.toml", &client.entry))
    })
    .await;
    let launch = launch(&ledger, &api.url(), "")
        .flag("--ledger", format!("https://{}", ledger.address))
        .flag("--ledger-ca", files.write("ca.pem", authority.pem()));
    let gateway = Gateway::start(launch.env("SEMEL_TOKEN", &client.token)).await;

    let waiting = gateway.begin(&post("k").with("X-Wait", 1)).await;
    api.has_begun(1).await;
    files.write("clients.toml", &other.entry);
    reloads(&ledger, "clients", "applied", 1).await;
    api.proceed();
    assert_eq!(Reply::read(waiting).await.summary(), "201 run 1");

    files.write("clients.toml", &client.entry);
    eventually("the Commit arrives", async || {
        gateway.send(&post("k")).await.summary() == "201 run 1 replayed"
    })
    .await;
}
