//! Reads a unary call, and describes it to the ledger.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::{Extensions, Request, request::Parts};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use prost::DecodeError;
use prost_reflect::{DynamicMessage, MessageDescriptor};
use sha2::{Digest, Sha256};
use tonic::{Code, Status, body::Body};

use super::{
    answer::{FRAME_HEAD_BYTES, unframe},
    fingerprint::fingerprint,
    options::Options,
    refusal,
    sources::Zero,
};
use crate::{
    Attempt,
    proto::{Key, Payload, ReserveRequest, payload::Content},
};

/// The ledger takes no longer scope or attribute.
const MAX_VALUE_BYTES: usize = 512;

/// A call that has not reached its handler yet.
pub struct Call {
    pub(super) head: Parts,
    pub(super) message: DynamicMessage,
    frame: Bytes,
}

impl Call {
    /// The method's path, such as `/pay.v1.Payments/Pay`.
    pub fn method(&self) -> &str {
        self.head.uri.path()
    }

    /// The first value of this metadata, if that is text.
    pub fn metadata(&self, name: &str) -> Option<&str> {
        self.head.headers.get(name)?.to_str().ok()
    }

    /// What the server and the outer layers have attached to the call.
    pub fn extensions(&self) -> &Extensions {
        &self.head.extensions
    }

    /// Decodes the request.
    pub fn request<Message: prost::Message + Default>(&self) -> Result<Message, DecodeError> {
        Message::decode(self.frame.slice(FRAME_HEAD_BYTES..))
    }

    pub(super) async fn read(
        request: Request<Body>,
        input: MessageDescriptor,
        max_bytes: usize,
    ) -> Result<Self, Status> {
        let (head, body) = request.into_parts();
        let limited = Limited::new(body, max_bytes.saturating_add(FRAME_HEAD_BYTES));
        let frame = match limited.collect().await {
            Ok(collected) => collected.to_bytes(),
            Err(error) if error.is::<LengthLimitError>() => {
                return Err(Status::out_of_range(format!(
                    "The request is over {max_bytes} bytes."
                )));
            }
            Err(error) => return Err(Status::from_error(error)),
        };
        if frame.first() == Some(&1) {
            return Err(Status::unimplemented("This server takes no compressed requests."));
        }
        let bytes = unframe(&frame)
            .ok_or_else(|| refusal::bad_request("A unary call must have exactly one request."))?;
        let message = DynamicMessage::decode(input, bytes).map_err(|error| {
            refusal::bad_request(format!("The request cannot be read: {error}."))
        })?;
        Ok(Self { head, message, frame })
    }

    pub(super) fn describe(&self, options: &Options) -> Result<ReserveRequest, Status> {
        let scope = options.scope.read(self, Zero::IsAbsent)?.ok_or_else(|| {
            let message = "The call does not say whose it is.";
            refusal::own(Code::Unauthenticated, "UNAUTHENTICATED", message)
        })?;
        let key = options.key.read(self, Zero::IsAbsent)?;
        let mut attributes = BTreeMap::new();
        for (name, sources) in &options.attributes {
            if let Some(value) = sources.read(self, Zero::Counts)? {
                attributes.insert(name.clone(), shortened(value));
            }
        }
        let mut costs = BTreeMap::new();
        for (name, sources) in &options.costs {
            if let Some(value) = sources.read(self, Zero::Counts)? {
                costs.insert(name.clone(), count(name, &value)?);
            }
        }
        Ok(ReserveRequest {
            payload: key.as_ref().map(|_| self.payload()).transpose()?,
            key: Some(Key {
                namespace: options.namespace.clone(),
                scope: shortened(scope),
                value: key.unwrap_or_default(),
                method: "POST".into(),
                path: self.method().into(),
            }),
            attributes,
            costs,
            ..ReserveRequest::default()
        })
    }

    fn payload(&self) -> Result<Payload, Status> {
        let digest = fingerprint(&self.message)
            .map_err(|_| refusal::bad_request("The request is nested too deeply."))?;
        Ok(Payload {
            content_type: "application/grpc+proto".into(),
            content: Some(Content::Digest(digest.into())),
        })
    }

    pub(super) fn for_handler(self, attempt: Attempt) -> Request<Body> {
        let mut request = Request::from_parts(self.head, Body::new(Full::new(self.frame)));
        request.extensions_mut().insert(attempt);
        request
    }
}

fn shortened(value: String) -> String {
    if value.len() <= MAX_VALUE_BYTES {
        return value;
    }
    format!("sha256:{}", hex::encode(Sha256::digest(value)))
}

fn count(name: &str, value: &str) -> Result<u64, Status> {
    // `parse` alone would take a plus sign.
    value.parse().ok().filter(|_| !value.starts_with('+')).ok_or_else(|| {
        refusal::bad_request(format!("The estimate of {name} must be a whole number."))
    })
}
