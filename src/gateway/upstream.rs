//! Sends requests on, and knows of each failure whether the request can have arrived.

use std::{error::Error, iter, pin::pin, sync::Arc, time::Duration};

use anyhow::Context;
use http::{
    HeaderValue, Request, Response, StatusCode, Uri, Version,
    header::{CONTENT_LENGTH, TRANSFER_ENCODING},
    request::Parts,
    uri::{PathAndQuery, Scheme},
};
use http_body::Body as _;
use http_body_util::BodyExt;
use hyper::{body::Incoming, upgrade::OnUpgrade};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{
        Client,
        connect::{HttpConnector, capture_connection},
    },
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use rustls::{ClientConfig, RootCertStore, crypto::CryptoProvider};
use tokio::{io::copy_bidirectional, sync::Notify, time::sleep};
use tokio_util::sync::CancellationToken;
use tracing::Span;

use super::{Body, buffer::MAX_FRAME_BYTES, costs, error::GatewayError, headers};
use crate::telemetry::inject_trace;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// A request written just as the upstream closes an idle connection cannot be told from one that
/// crashed it, and is abandoned. So ours go first: Gunicorn waits 2 seconds, Node and Uvicorn 5.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);

type Cause = Box<dyn Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum UpstreamError {
    #[error("no connection was made")]
    NeverSent(#[source] Cause),
    #[error("the exchange broke off")]
    Broken(#[source] Cause),
    #[error("no answer came in time")]
    TimedOut,
}

impl UpstreamError {
    /// Logs it, and says what to tell the client.
    pub fn report(self) -> GatewayError {
        tracing::warn!(error = self.causes(), "the upstream did not answer");
        match self {
            Self::NeverSent(_) => GatewayError::upstream_unreachable(),
            Self::Broken(_) => GatewayError::upstream_broken(),
            Self::TimedOut => GatewayError::upstream_timeout(),
        }
    }

    pub fn causes(&self) -> String {
        let causes = iter::successors(Some(self as &dyn Error), |error| (*error).source());
        causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
    }
}

/// Comes with a response that has joined the client's connection to the upstream's.
#[derive(Clone)]
pub struct Tunnel(CancellationToken);

impl Tunnel {
    pub async fn closed(self) {
        self.0.cancelled().await;
    }
}

pub struct Upstream {
    origin: Uri,
    timeout: Duration,
    /// Of itself it sends a request again only when no byte of it was written, which is safe.
    client: Client<HttpsConnector<HttpConnector>, Body>,
}

impl Upstream {
    pub fn new(origin: &Uri, timeout: Duration) -> anyhow::Result<Self> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let crypto = CryptoProvider::get_default().context("no TLS provider is installed")?;
        let tls = if origin.scheme() == Some(&Scheme::HTTPS) {
            HttpsConnectorBuilder::new()
                .with_provider_and_native_roots(crypto.clone())
                .with_context(|| format!("cannot load the authorities to check {origin} by"))?
        } else {
            let unused = ClientConfig::builder_with_provider(crypto.clone())
                .with_safe_default_protocol_versions()?
                .with_root_certificates(RootCertStore::empty());
            HttpsConnectorBuilder::new().with_tls_config(unused.with_no_client_auth())
        };
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .http1_max_buf_size(MAX_FRAME_BYTES)
            .build(tls.https_or_http().enable_http1().wrap_connector(tcp));
        Ok(Self { origin: origin.clone(), timeout, client })
    }

    /// Returns at the response's head, which has lost its hop-by-hop headers.
    pub async fn send(&self, head: Parts, body: Body) -> Result<Response<Incoming>, UpstreamError> {
        let response = self.exchange(head, body).await?;
        if response.status().is_informational() {
            return Err(UpstreamError::Broken("it switched protocols unasked".into()));
        }
        Ok(response)
    }

    /// Sends a request of which no record is kept, and which may therefore become a WebSocket.
    pub async fn pass(
        &self,
        head: Parts,
        body: Body,
        is_websocket: bool,
    ) -> Result<Response<Body>, UpstreamError> {
        let response =
            if is_websocket { self.tunnel(head, body).await } else { self.send(head, body).await };
        Ok(response?.map(BodyExt::boxed_unsync))
    }

    /// Asks for a WebSocket and, if the upstream agrees, joins the two connections.
    async fn tunnel(
        &self,
        mut head: Parts,
        body: Body,
    ) -> Result<Response<Incoming>, UpstreamError> {
        let Some(client) = head.extensions.remove::<OnUpgrade>() else {
            return self.send(head, body).await;
        };
        headers::add_websocket_upgrade(&mut head.headers);
        let mut response = self.exchange(head, body).await?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            headers::add_websocket_upgrade(response.headers_mut());
            let upstream = hyper::upgrade::on(&mut response);
            let closed = CancellationToken::new();
            response.extensions_mut().insert(Tunnel(closed.clone()));
            tokio::spawn(async move {
                let _open = closed.drop_guard();
                if let Ok((client, upstream)) = tokio::try_join!(client, upstream) {
                    let (mut client, mut upstream) = (TokioIo::new(client), TokioIo::new(upstream));
                    let _ = copy_bidirectional(&mut client, &mut upstream).await;
                }
            });
        }
        Ok(response)
    }

    async fn exchange(&self, head: Parts, body: Body) -> Result<Response<Incoming>, UpstreamError> {
        let head = self.readdress(head, &body);
        // The timeout starts again with each part of the body, so that a long upload can finish.
        let progress = Arc::new(Notify::new());
        let reporter = progress.clone();
        let body = body.map_frame(move |frame| {
            reporter.notify_one();
            frame
        });
        let mut request = Request::from_parts(head, body.boxed_unsync());
        let connection = capture_connection(&mut request);

        let mut response = pin!(self.client.request(request));
        let mut response = loop {
            tokio::select! {
                response = &mut response => match response {
                    Ok(response) => break response,
                    Err(error) if error.is_connect() => {
                        return Err(UpstreamError::NeverSent(error.into()));
                    }
                    Err(error) => return Err(UpstreamError::Broken(error.into())),
                },
                () = progress.notified() => {}
                () = sleep(self.timeout) => return Err(match *connection.connection_metadata() {
                    Some(_) => UpstreamError::TimedOut,
                    None => UpstreamError::NeverSent("connecting timed out".into()),
                }),
            }
        };
        // Transfer-Encoding overrides Content-Length, so the one cannot go without the other.
        if response.headers().contains_key(TRANSFER_ENCODING) {
            response.headers_mut().remove(CONTENT_LENGTH);
        }
        if costs::announces_cost(response.headers()) {
            response.extensions_mut().insert(costs::CostComesLast);
        }
        headers::remove_hop_by_hop(response.headers_mut());
        *response.version_mut() = Version::HTTP_11;
        Ok(response)
    }

    /// The path and Host stay as the client sent them. The framing is ours alone.
    fn readdress(&self, mut head: Parts, body: &Body) -> Parts {
        let mut uri = self.origin.clone().into_parts();
        uri.path_and_query =
            Some(head.uri.path_and_query().cloned().unwrap_or(PathAndQuery::from_static("/")));
        head.uri = Uri::from_parts(uri).expect("the origin has a scheme and a host");
        head.version = Version::HTTP_11;
        head.extensions.clear();

        let had_length = head.headers.remove(CONTENT_LENGTH).is_some();
        match body.size_hint().exact() {
            Some(0) if !had_length => None,
            Some(length) => head.headers.insert(CONTENT_LENGTH, length.into()),
            None => head.headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked")),
        };
        inject_trace(&Span::current(), &mut head.headers);
        head
    }
}
