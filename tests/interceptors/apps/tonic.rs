//! The scenarios' server in tonic. ../README.md says what it does.
//!
//! `Payments` is written out as `tonic-prost-build` would generate it, which keeps the tests' protos
//! out of Semel's own build. The target `rust-driver` compiles their descriptors.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    fs::{self, OpenOptions},
    io::Write,
    net::Ipv4Addr,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use http::HeaderValue;
use http_body_util::BodyExt;
use prost::Message;
use semel_client::{
    Attempt, Client,
    interceptor::{Interceptor, no_effect},
};
use serde::Deserialize;
use tokio::{task::JoinSet, time::sleep};
use tonic::{Code, Request, Response, Status, body::Body, server::Grpc, transport::Server};
use tonic_prost::ProstCodec;
use tower::service_fn;

const DESCRIPTORS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/drivers/payments.bin");

#[derive(Deserialize)]
struct Entry {
    port: u16,
    options: Options,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    ledger: String,
    scope: String,
    key: Option<String>,
    namespace: String,
    attributes: BTreeMap<String, String>,
    costs: BTreeMap<String, String>,
    free_codes: Option<Vec<i32>>,
    abandon_codes: Option<Vec<i32>>,
    only: Option<Vec<String>>,
    pass_when_down: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Script {
    waits: bool,
    costs: BTreeMap<String, u64>,
    fails: Option<String>,
    code: i32,
    text: String,
    detail: String,
}

#[derive(Clone, Message)]
struct Reply {
    #[prost(string, tag = "1")]
    text: String,
}

pub async fn serve(folder: PathBuf) -> Result<()> {
    let entries: Vec<Entry> = serde_json::from_slice(&fs::read(folder.join("servers.json"))?)?;
    let folder: &'static Path = folder.leak();
    let mut servers = JoinSet::new();
    for Entry { port, options } in entries {
        let server = Server::builder().layer(interceptor(options)?);
        let payments = service_fn(move |request| payments(folder, request));
        servers.spawn(server.serve((Ipv4Addr::LOCALHOST, port).into(), payments));
    }
    while let Some(ended) = servers.join_next().await {
        ended??;
    }
    Ok(())
}

fn interceptor(options: Options) -> Result<Interceptor> {
    let client = Client::new([options.ledger])?.resend_for(Duration::from_secs(1));
    let mut builder = Interceptor::builder(client, &fs::read(DESCRIPTORS)?, &*options.scope)
        .namespace(options.namespace);
    if let Some(key) = options.key {
        builder = builder.key(&*key);
    }
    for (name, sources) in options.attributes {
        builder = builder.attribute(name, &*sources);
    }
    for (name, sources) in options.costs {
        builder = builder.cost(name, &*sources);
    }
    if let Some(codes) = options.free_codes {
        builder = builder.free_codes(codes.into_iter().map(Code::from));
    }
    if let Some(codes) = options.abandon_codes {
        builder = builder.abandon_codes(codes.into_iter().map(Code::from));
    }
    if let Some(only) = options.only {
        builder = builder.only(move |method| only.iter().any(|it| it == method));
    }
    for method in options.pass_when_down {
        builder = builder.pass_when_down(method);
    }
    Ok(builder.build()?)
}

/// Serves every method, since a stream of one reply looks the same on the wire as a unary reply.
async fn payments(
    folder: &'static Path,
    request: http::Request<Body>,
) -> Result<http::Response<Body>, Infallible> {
    let handler = service_fn(move |request| handle(folder, request));
    let mut response = Grpc::new(ProstCodec::default()).unary(handler, request).await;

    // A tonic handler cannot set a trailer on its reply, so this is done around the handler.
    let ran = HeaderValue::from_static("ran");
    if response.headers().contains_key(Status::GRPC_STATUS) {
        response.headers_mut().insert("x-handler", ran);
        return Ok(response);
    }
    Ok(response.map(|body| {
        Body::new(body.map_frame(move |mut frame| {
            if let Some(trailers) = frame.trailers_mut() {
                trailers.insert("x-handler", ran.clone());
            }
            frame
        }))
    }))
}

async fn handle(folder: &Path, request: Request<()>) -> Result<Response<Reply>, Status> {
    let name = request.metadata().get("x-script").unwrap().to_str().unwrap();
    let file = |ending| folder.join(format!("{name}.{ending}"));
    let script: Script = serde_json::from_slice(&fs::read(file("json"))?).unwrap();
    let attempt = request.extensions().get::<Attempt>();

    let number = attempt.map_or(0, |attempt| attempt.reservation().attempt);
    let mut runs = OpenOptions::new().create(true).append(true).open(file("runs"))?;
    runs.write_all(format!("{number}\n").as_bytes())?;
    while script.waits && !file("go").exists() {
        sleep(Duration::from_millis(10)).await;
    }
    for (name, cost) in &script.costs {
        attempt.unwrap().set_cost(name, *cost);
    }
    match (script.fails.as_deref(), script.code) {
        (Some("throws"), _) => Err(Status::unknown("it throws")),
        (Some("no effect"), _) => Err(no_effect(Status::unavailable("it had no effect"))),
        (_, 0) => Ok(Response::new(Reply { text: script.text })),
        (_, code) if script.detail.is_empty() => Err(Status::new(code.into(), script.text)),
        (_, code) => {
            let details = vec![prost_types::Any {
                type_url: "type.googleapis.com/interceptors.Reply".into(),
                value: Reply { text: script.detail }.encode_to_vec(),
            }];
            let status = tonic_types::Status { code, message: script.text.clone(), details };
            Err(Status::with_details(code.into(), script.text, status.encode_to_vec().into()))
        }
    }
}
