//! An API to put behind the gateway. It notes each request, and does as its `X-` headers say.
//!
//! Headers are no part of a fingerprint, so a retry can ask for another behaviour.

use std::{
    convert::Infallible,
    error::Error,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, HeaderValue, Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{io, net::TcpSocket, sync::watch, time::sleep};

use crate::support::eventually;

type Failure = Box<dyn Error + Send + Sync>;
type Body = UnsyncBoxBody<Bytes, Failure>;

#[derive(Clone)]
pub struct Api {
    pub address: SocketAddr,
    seen: Arc<Mutex<Vec<Request<Bytes>>>>,
    gate: watch::Sender<bool>,
}

impl Api {
    pub async fn start() -> Self {
        Self::start_on(0).await
    }

    pub async fn start_on(port: u16) -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(([127, 0, 0, 1], port).into()).unwrap();
        // A burst must not overflow the queue of connections.
        let listener = socket.listen(8192).unwrap();
        let address = listener.local_addr().unwrap();
        let api = Self { address, seen: Arc::default(), gate: watch::Sender::new(false) };
        let served = api.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let api = served.clone();
                let service = service_fn(move |request| api.clone().answer(request));
                let serving = http1::Builder::new().serve_connection(TokioIo::new(stream), service);
                tokio::spawn(serving.with_upgrades());
            }
        });
        api
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn runs(&self) -> usize {
        self.seen.lock().unwrap().len()
    }

    pub fn last(&self) -> Request<Bytes> {
        self.seen.lock().unwrap().last().expect("a request has arrived").clone()
    }

    pub async fn has_begun(&self, runs: usize) {
        eventually("the API has the request", async || self.runs() >= runs).await;
    }

    /// Lets the requests with `X-Wait` answer, and paused bodies end.
    pub fn proceed(&self) {
        self.gate.send_replace(true);
    }

    async fn answer(self, mut request: Request<Incoming>) -> Result<Response<Body>, Failure> {
        if let Some(protocol) = request.headers().get("upgrade").cloned() {
            tokio::spawn(echo_after_upgrade(hyper::upgrade::on(&mut request)));
            let switching = Response::builder().status(101).header("connection", "upgrade");
            return Ok(switching.header("upgrade", protocol).body(whole(Bytes::new()))?);
        }
        let (head, body) = request.into_parts();
        let order = |name| head.headers.get(name).map(|value| value.to_str().unwrap());
        if order("x-echo").is_some() {
            return Ok(Response::new(body.map_err(Failure::from).boxed_unsync()));
        }

        let request = Request::from_parts(head.clone(), body.collect().await?.to_bytes());
        let run = {
            let mut seen = self.seen.lock().unwrap();
            seen.push(request);
            seen.len()
        };
        if order("x-wait").is_some() {
            self.gate.subscribe().wait_for(|open| *open).await?;
        }
        if let Some(delay) = order("x-delay-ms") {
            sleep(Duration::from_millis(delay.parse()?)).await;
        }

        let content = match order("x-size") {
            Some(size) => pattern(size.parse()?),
            None => format!("run {run}").into(),
        };
        let first = stream::iter([Ok(Frame::data(content.clone()))]);
        let body = match order("x-body") {
            None => whole(content),
            Some("chunked") => StreamBody::new(first).boxed_unsync(),
            Some("broken") => {
                StreamBody::new(first.chain(stream::once(break_off()))).boxed_unsync()
            }
            Some("endless") => StreamBody::new(first.chain(stream::pending())).boxed_unsync(),
            Some("paused") => {
                let trailer = self.cost_trailer(head.headers["x-cost"].clone());
                StreamBody::new(first.chain(stream::once(trailer))).boxed_unsync()
            }
            Some(_) => return Err("hanging up without an answer".into()),
        };
        let mut response = Response::builder()
            .status(order("x-status").unwrap_or("201"))
            .header("link", "</a>")
            .header("link", "</b>")
            .header("x-file-name", HeaderValue::from_bytes(b"caf\xe9\t\xe2\x82\xac")?)
            .header("set-cookie", "session=secret")
            .header("connection", "x-hop")
            .header("x-hop", "1");
        if order("x-cost").is_some() {
            response = response.header("trailer", "semel-cost");
        }
        // As an auth service, it says that the credential `NAME.anything` is NAME's.
        if let Some((merchant, _)) = order("authorization").and_then(|it| it.split_once('.')) {
            response = response.header("x-merchant", merchant);
        }
        Ok(response.body(body)?)
    }

    async fn cost_trailer(self, cost: HeaderValue) -> Result<Frame<Bytes>, Failure> {
        self.gate.subscribe().wait_for(|open| *open).await?;
        Ok(Frame::trailers(HeaderMap::from_iter([("semel-cost".parse()?, cost)])))
    }
}

/// Bytes in which a loss or a change of order shows.
pub fn pattern(size: usize) -> Bytes {
    let mut bytes = Vec::from_iter(0..251).repeat(size / 251 + 1);
    bytes.truncate(size);
    bytes.into()
}

fn whole(content: Bytes) -> Body {
    Full::new(content).map_err(|never: Infallible| match never {}).boxed_unsync()
}

async fn break_off() -> Result<Frame<Bytes>, Failure> {
    // Lets hyper send the head and the first part.
    tokio::task::yield_now().await;
    Err("breaking off".into())
}

async fn echo_after_upgrade(upgrade: hyper::upgrade::OnUpgrade) {
    let (mut from, mut to) = io::split(TokioIo::new(upgrade.await.unwrap()));
    let _ = io::copy(&mut from, &mut to).await;
}
