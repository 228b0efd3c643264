//! What the ledger is told of a request, and how much of its body that takes.

use bytes::Bytes;
use http::{header::CONTENT_TYPE, request::Parts};
use hyper::body::Incoming;
use sha2::{Digest, Sha256};

use super::{
    Gateway, Sources,
    buffer::{Buffered, MAX_FRAME_BYTES},
    costs,
    error::GatewayError,
    headers, json, replay,
    response_budget::SMALL_RESPONSE_BYTES,
    sources::Facts,
    upload::Upload,
};
use crate::proto::{self, Payload, ReserveRequest, payload::Content};

/// A 4 MiB Reserve has this much room beside the longest head. A larger body goes as a digest.
const MAX_SENT_BODY_BYTES: usize = (4 << 20) - 2 * MAX_FRAME_BYTES;

/// No policy accepts a longer key. A key from the body could be too large for a Reserve.
const MAX_SENT_KEY_BYTES: usize = 4 << 10;

/// Stands in for a key that is too long, or whose body is over the limit. No policy accepts it, so
/// the request passes only on an exempt route, where no key is looked at. Sending no key would also
/// let the request pass where keys are optional.
const UNACCEPTABLE_KEY: &str = "too\u{1}large";

impl Gateway {
    /// Reads no more than the Reserve needs. A request without a key can stream, because whether
    /// it is exempt never depends on its body.
    pub(super) async fn read_body(
        &self,
        body: Incoming,
        facts: &Facts<'_>,
    ) -> Result<(Buffered, Option<String>), GatewayError> {
        let settings = &self.settings;
        let limit = settings.max_body_bytes;
        let mut upload = Upload::new(body, &self.request_budget);

        if settings.all_sources().any(Sources::reads_body) {
            let is_blank = |start: &[u8]| {
                json::may_have_members(start).is_none() && start.len() < json::MAX_LEADING_BYTES
            };
            upload.read_while(|body| is_blank(body.read())).await?;
            if json::may_have_members(upload.read()) != Some(false) {
                upload.read_while(|body| body.has_more_within(limit)).await?;
                if upload.whole().is_none() {
                    return Err(GatewayError::body_too_large(limit));
                }
            }
        }

        let key =
            settings.key.find(&Facts { body: upload.whole().unwrap_or_default(), ..*facts })?;
        if key.is_none() {
            return Ok((upload.finish(0).await?, None));
        }
        upload.read_while(|body| body.has_more_within(limit)).await?;
        Ok((upload.finish(SMALL_RESPONSE_BYTES).await?, key))
    }

    pub(super) fn describe(
        &self,
        head: &Parts,
        path: String,
        key: Option<String>,
        facts: &Facts<'_>,
        body: &Buffered,
    ) -> Result<ReserveRequest, GatewayError> {
        let facts = &Facts { body: body.whole().map_or(&[], |whole| whole), ..*facts };
        let scope = self.settings.scope.find(facts)?.ok_or_else(GatewayError::no_scope)?;
        let mut request = ReserveRequest::default();
        for (name, sources) in &self.settings.attributes {
            request.attributes.extend(sources.find(facts)?.map(|value| (name.clone(), value)));
        }
        for (name, sources) in &self.settings.costs {
            if let Some(text) = sources.find(facts)? {
                request.costs.insert(name.clone(), costs::estimate(name, &text)?);
            }
        }
        let value = match (key, body.whole()) {
            (None, _) => String::new(),
            (Some(key), Some(body)) if key.len() <= MAX_SENT_KEY_BYTES => {
                request.payload = Some(payload(head, body)?);
                key
            }
            (Some(_), _) => UNACCEPTABLE_KEY.into(),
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
