//! A gateway with its ledger and its API, and a client that sends exactly the bytes it is given.

use std::net::{Ipv4Addr, SocketAddr};

use http::{HeaderMap, HeaderName, HeaderValue};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use super::api::Api;
use crate::support::{Cluster, Launch, PATIENCE, Process, Store, eventually};

pub const DEFAULT_POLICY: &str = "[namespace.default]";

pub struct Rig {
    pub gateway: Gateway,
    pub api: Api,
    pub ledger: Cluster,
}

impl Rig {
    /// The scope is `X-Account`, unless the flags say otherwise.
    pub async fn start(policy: &str, flags: &str) -> Self {
        Self::on(Cluster::start(Store::Embedded, 1, policy).await, flags).await
    }

    pub async fn on(ledger: Cluster, flags: &str) -> Self {
        let api = Api::start().await;
        Self { gateway: Gateway::start(launch(&ledger, &api.url(), flags)).await, api, ledger }
    }

    pub async fn another_gateway(&self, flags: &str) -> Gateway {
        Gateway::start(launch(&self.ledger, &self.api.url(), flags)).await
    }

    pub async fn send(&self, call: &Call) -> Reply {
        self.gateway.send(call).await
    }
}

pub fn launch(ledger: &Cluster, upstream: &str, flags: &str) -> Launch {
    let replicas = ledger.replicas.iter().map(|replica| format!("http://{}", replica.address));
    let launch = Launch::new("gateway")
        .env("SEMEL_LEDGER", replicas.collect::<Vec<_>>().join(","))
        .env("SEMEL_SCOPE", "header:X-Account")
        .flag("--upstream", upstream);
    flags.split_whitespace().fold(launch, Launch::arg)
}

pub struct Gateway {
    pub process: Process,
    pub address: SocketAddr,
    pub ops_address: SocketAddr,
}

impl Gateway {
    pub async fn start(launch: Launch) -> Self {
        let any_port = SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).to_string();
        let mut process =
            launch.flag("--listen", &any_port).flag("--ops-listen", &any_port).spawn();
        eventually("the gateway listens", async || {
            assert!(!process.has_exited(), "the gateway has exited");
            process.stdout().matches('\n').count() == 2
        })
        .await;
        let [address, ops_address] = ["HTTP", "ops"].map(|purpose| {
            let (stdout, start) = (process.stdout(), format!("Listening for {purpose} on "));
            stdout.lines().find_map(|line| line.strip_prefix(&start)).unwrap().parse().unwrap()
        });
        Self { process, address, ops_address }
    }

    pub async fn send(&self, call: &Call) -> Reply {
        Reply::read(self.begin(call).await).await
    }

    /// Sends the request, and leaves the answer to the caller.
    pub async fn begin(&self, call: &Call) -> TcpStream {
        connect(self.address, &call.bytes()).await
    }

    pub async fn ops(&self, path: &str) -> Reply {
        Reply::read(connect(self.ops_address, &get(path).bytes()).await).await
    }
}

pub async fn connect(address: SocketAddr, first_bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(first_bytes).await.unwrap();
    stream
}

/// Reads no further than the end of `text`, and returns all that was read.
pub async fn read_through(stream: &mut TcpStream, text: &str) -> String {
    let mut read = Vec::new();
    while !read.ends_with(text.as_bytes()) {
        let byte = timeout(PATIENCE, stream.read_u8()).await.expect("more arrives");
        read.push(byte.unwrap_or_else(|_| panic!("no {text:?} in {}", read.escape_ascii())));
    }
    String::from_utf8_lossy(&read).into_owned()
}

#[derive(Clone)]
pub struct Call {
    line: String,
    headers: Vec<(String, String)>,
    body: Vec<u8>,
}

/// `POST /payouts` with this key and the JSON body `{}`, from the account `acme`.
pub fn post(key: &str) -> Call {
    call("POST /payouts").with("Idempotency-Key", key).json("{}")
}

pub fn get(path: &str) -> Call {
    call(&format!("GET {path}"))
}

pub fn call(line: &str) -> Call {
    let bare = Call { line: line.into(), headers: Vec::new(), body: Vec::new() };
    bare.with("Host", "api.example").with("Connection", "close").with("X-Account", "acme")
}

impl Call {
    pub fn to(self, line: &str) -> Self {
        Self { line: line.into(), ..self }
    }

    pub fn with(self, name: &str, value: impl ToString) -> Self {
        self.without(name).and(name, value)
    }

    /// One more line, where the header may have one already.
    pub fn and(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.push((name.into(), value.to_string()));
        self
    }

    pub fn without(mut self, name: &str) -> Self {
        self.headers.retain(|(other, _)| other != name);
        self
    }

    pub fn json(self, body: &str) -> Self {
        self.body("application/json", body)
    }

    pub fn body(mut self, content_type: &str, body: impl AsRef<[u8]>) -> Self {
        self.body = body.as_ref().into();
        self.with("Content-Type", content_type).with("Content-Length", body.as_ref().len())
    }

    /// Sends the body as one chunk, and the end of the body only if `complete`.
    pub fn chunked(mut self, complete: bool) -> Self {
        let (size, end) =
            (format!("{:x}\r\n", self.body.len()), if complete { "0\r\n\r\n" } else { "" });
        self.body = [size.as_bytes(), &self.body, b"\r\n", end.as_bytes()].concat();
        self.without("Content-Length").with("Transfer-Encoding", "chunked")
    }

    fn bytes(&self) -> Vec<u8> {
        let headers = self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n"));
        let head = format!("{} HTTP/1.1\r\n{}\r\n", self.line, headers.collect::<String>());
        [head.as_bytes(), &self.body].concat()
    }
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Reply {
    /// Reads to the end of the connection.
    pub async fn read(mut stream: TcpStream) -> Self {
        let mut bytes = Vec::new();
        // Closing a connection whose request was not all read resets it, after the answer.
        let _ = timeout(PATIENCE, stream.read_to_end(&mut bytes)).await.expect("an answer");
        let mut lines = [httparse::EMPTY_HEADER; 64];
        let mut head = httparse::Response::new(&mut lines);
        let body = &bytes[head.parse(&bytes).unwrap().unwrap()..];
        let header = |line: &httparse::Header| {
            (line.name.parse::<HeaderName>().unwrap(), HeaderValue::from_bytes(line.value).unwrap())
        };
        let headers: HeaderMap = head.headers.iter().map(header).collect();
        let body =
            if headers.contains_key("transfer-encoding") { unchunk(body) } else { body.into() };
        Self { status: head.code.unwrap(), headers, body }
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    /// The status, then the error's code or else the body, then `replayed` if it was.
    pub fn summary(&self) -> String {
        let json = serde_json::from_slice::<serde_json::Value>(&self.body).unwrap_or_default();
        let code = json["error"]["code"].as_str().or(json["code"].as_str());
        let replayed = self.headers.get("idempotent-replayed").map_or("", |_| " replayed");
        format!("{} {}{replayed}", self.status, code.unwrap_or_else(|| self.text()))
    }
}

fn unchunk(mut chunks: &[u8]) -> Vec<u8> {
    let mut body = Vec::new();
    loop {
        let (start, size) = httparse::parse_chunk_size(chunks).unwrap().unwrap();
        if size == 0 {
            return body;
        }
        let (chunk, rest) = chunks[start..].split_at(size as usize);
        body.extend(chunk);
        chunks = &rest[2..];
    }
}

/// Sends each call to the rig or gateway in turn, and compares its [`Reply::summary`].
macro_rules! exchange {
    ($gateway:expr; $($call:expr => $summary:expr),+ $(,)?) => {{
        $(assert_eq!($gateway.send(&$call).await.summary(), $summary, "{}", stringify!($call));)+
    }};
}
pub(super) use exchange;
