//! The connection to one replica.

use std::{
    future::poll_fn,
    task::{Context, Poll},
    time::Duration,
};

use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use tonic::{
    body::Body,
    codegen::{BoxFuture, Service, StdError},
    transport::{Channel, ClientTlsConfig, Endpoint},
};

use crate::SetupError;

/// Connects on first use, and again after a failure.
pub fn channel(url: &str, tls: Option<&ClientTlsConfig>) -> Result<Channel, SetupError> {
    let unusable = |source| SetupError::Url { url: url.to_owned(), source };
    // A Reserve may rightly wait for a minute, so only pings can find a frozen replica soon.
    let endpoint = Endpoint::from_shared(url.to_owned())
        .map_err(unusable)?
        .connect_timeout(Duration::from_secs(2))
        .http2_keep_alive_interval(Duration::from_secs(2))
        .keep_alive_timeout(Duration::from_secs(3))
        // Under overload many calls time out, and their late replies count as errors. With the
        // usual bound that would close the connection, and the Commits on it would fail too.
        .http2_max_local_error_reset_streams(None);
    let endpoint = match (endpoint.uri().scheme_str(), tls) {
        (Some("http"), None) => Ok(endpoint),
        (Some("https"), None) => endpoint.tls_config(ClientTlsConfig::new().with_native_roots()),
        (Some("https"), Some(tls)) => endpoint.tls_config(tls.clone()),
        _ => return Err(SetupError::Scheme(url.to_owned())),
    };
    Ok(endpoint.map_err(unusable)?.connect_lazy())
}

/// A channel that ends each call's stream in the same frame as its message.
///
/// Tonic ends the stream in a frame of its own. The server's HTTP/2 library counts each small frame
/// that is not the last of its stream, and closes the connection when too many of them are waiting.
#[derive(Clone)]
pub(super) struct UnaryChannel(pub Channel);

impl Service<Request<Body>> for UnaryChannel {
    type Response = Response<Body>;
    type Error = StdError;
    type Future = BoxFuture<Self::Response, Self::Error>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let mut channel = self.0.clone();
        Box::pin(async move {
            let (head, body) = request.into_parts();
            let message = Full::new(body.collect().await?.to_bytes());
            poll_fn(|context| channel.poll_ready(context)).await?;
            Ok(channel.call(Request::from_parts(head, Body::new(message))).await?)
        })
    }
}
