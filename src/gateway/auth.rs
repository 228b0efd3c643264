//! Asks the API's own auth service about a request, before the ledger can replay anything.

use std::time::Duration;

use http::{
    HeaderMap, HeaderName, HeaderValue, Request, Uri,
    header::{CONTENT_LENGTH, HOST},
    request,
};
use http_body_util::{BodyExt, Limited};
use tokio::time::timeout;

use super::{
    Response, buffer::MAX_FRAME_BYTES, error::GatewayError, headers::DESCRIBING_HEADERS,
    upstream::Upstream, whole_body,
};

const X_FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");

pub struct AuthService {
    url: Uri,
    service: Upstream,
}

pub enum Permission {
    /// With the reply's headers, which `auth:` sources read.
    Allowed(HeaderMap),
    /// With the reply, which goes to the client.
    Denied(Response),
}

impl AuthService {
    pub fn new(url: &Uri, timeout: Duration) -> anyhow::Result<Self> {
        Ok(Self { url: url.clone(), service: Upstream::new(url, timeout)? })
    }

    pub async fn ask(&self, about: &request::Parts) -> Result<Permission, GatewayError> {
        let (mut head, ()) = Request::new(()).into_parts();
        head.uri = self.url.clone();
        head.headers = describe(about);
        let reply = self.service.send(head, whole_body("")).await.map_err(|error| {
            tracing::warn!(error = error.causes(), "the auth service did not answer");
            GatewayError::auth_unavailable()
        })?;

        let status = reply.status();
        if status.is_redirection() || status.is_client_error() {
            Ok(Permission::Denied(reply.map(BodyExt::boxed_unsync)))
        } else if status.is_success() {
            let (head, body) = reply.into_parts();
            // Only a connection whose reply was read can be used again.
            let rest = Limited::new(body, MAX_FRAME_BYTES).collect();
            let _ = timeout(Duration::from_secs(1), rest).await;
            Ok(Permission::Allowed(head.headers))
        } else {
            tracing::warn!(status = status.as_u16(), "the auth service failed");
            Err(GatewayError::auth_unavailable())
        }
    }
}

fn describe(request: &request::Parts) -> HeaderMap {
    let mut headers = request.headers.clone();
    headers.remove(CONTENT_LENGTH);
    if let Some(host) = headers.remove(HOST) {
        headers.insert(X_FORWARDED_HOST, host);
    }
    let target = request.uri.path_and_query().map_or("/", |target| target.as_str());
    for (name, value) in DESCRIBING_HEADERS.into_iter().zip([request.method.as_str(), target]) {
        headers.extend(HeaderValue::from_bytes(value.as_bytes()).map(|value| (name, value)));
    }
    headers
}
