//! What the ledger is told of a request, and how much of its body that takes.

use bytes::Bytes;
use http::{header::CONTENT_TYPE, request::Parts};
use hyper::body::Incoming;
use sha2::{Digest, Sha256};

use super::{
    Gateway, Sources,
    buffer::{Buffer, Buffered, MAX_FRAME_BYTES, ReadError},
    error::GatewayError,
    headers, json, replay,
    sources::Facts,
};
use crate::proto::{self, Payload, ReserveRequest, payload::Content};

/// A 4 MiB Reserve has this much room beside the longest head. A larger body goes as a digest.
const MAX_SENT_BODY_BYTES: usize = (4 << 20) - 2 * MAX_FRAME_BYTES;

/// What a request with a key counts for against the budget, however small its body.
const MIN_KEYED_BYTES: usize = 16 << 10;

/// Stands in for the key of a body that is over the limit. No policy accepts it, so the request
/// passes only on an exempt route, where no key is looked at; sending no key would also let it pass
/// where keys are optional.
const UNACCEPTABLE_KEY: &str = "body\u{1}too large";

impl Gateway {
    /// Reads no more than the Reserve needs, so a request without a key can stream: whether it is
    /// exempt never depends on its body.
    pub(super) async fn read_body(
        &self,
        body: Incoming,
        has_key: bool,
    ) -> Result<Buffered, GatewayError> {
        let limit = self.settings.max_body_bytes;
        let room = self.request_budget.room(if has_key { MIN_KEYED_BYTES } else { 0 });
        let mut body = Buffer::new(body, room.ok_or_else(GatewayError::overloaded)?);

        let mut has_attributes = false;
        if self.settings.all_sources().any(Sources::reads_body) {
            while json::may_have_members(body.read()).is_none()
                && body.read().len() < json::MAX_LEADING_BYTES
                && body.read_more().await?
            {}
            has_attributes = json::may_have_members(body.read()) != Some(false);
        }
        if has_key || has_attributes {
            body.read_up_to(limit).await?;
        }
        let body = body.freeze();
        if has_attributes && body.whole().is_none() {
            return Err(GatewayError::body_too_large(limit));
        }
        Ok(body)
    }

    pub(super) fn describe(
        &self,
        head: &Parts,
        path: String,
        key: Option<String>,
        facts: &Facts<'_>,
        body: &Buffered,
    ) -> Result<ReserveRequest, GatewayError> {
        let scope = self.settings.scope.find(facts)?.ok_or_else(GatewayError::no_scope)?;
        let mut request = ReserveRequest::default();
        for (name, sources) in &self.settings.attributes {
            request.attributes.extend(sources.find(facts)?.map(|value| (name.clone(), value)));
        }
        let value = match (key, body.whole()) {
            (None, _) => String::new(),
            (Some(_), None) => UNACCEPTABLE_KEY.into(),
            (Some(key), Some(body)) => {
                request.payload = Some(payload(head, body)?);
                key
            }
        };
        let (namespace, method) = (self.settings.namespace.clone(), head.method.to_string());
        request.key = Some(proto::Key { namespace, scope, value, method, path });
        Ok(request)
    }
}

fn payload(head: &Parts, body: &Bytes) -> Result<Payload, GatewayError> {
    let content_type = headers::single(&head.headers, &CONTENT_TYPE)?.unwrap_or_default();
    let content = if body.len() <= MAX_SENT_BODY_BYTES {
        Content::Body(body.clone())
    } else {
        Content::Digest(Bytes::copy_from_slice(&Sha256::digest(body)))
    };
    Ok(Payload { content_type: replay::from_latin1(content_type), content: Some(content) })
}

impl From<ReadError> for GatewayError {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::NoRoom => Self::overloaded(),
            ReadError::Broken(_) => Self::bad_request("The request's body broke off."),
        }
    }
}
