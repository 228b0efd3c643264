//! A call's whole answer: as the handler gives it, as the ledger stores it, and as it is sent.

use std::{error::Error, future::ready, sync::Arc};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Response, header::CONTENT_TYPE, response::Parts};
use http_body_util::{BodyExt, Full};
use prost::Message;
use prost_reflect::{DynamicMessage, MessageDescriptor};
use tonic::{Code, Status, body::Body};

use crate::proto::{self, Header};

/// Before each message, gRPC sends a byte that says whether it is compressed, and its length.
pub(super) const FRAME_HEAD_BYTES: usize = 5;

#[derive(Debug, thiserror::Error)]
#[error("the handler had no effect")]
struct NoEffect;

/// Marks a handler's error as one that surely changed nothing, so that the key is freed whatever
/// the status is. The caller gets the status as it is.
pub fn no_effect(mut status: Status) -> Status {
    status.set_source(Arc::new(NoEffect));
    status
}

pub(super) struct Answer {
    head: Parts,
    frame: Bytes,
    /// Absent if the status is in the head, as that of an error usually is.
    trailers: Option<HeaderMap>,
}

impl From<Status> for Answer {
    fn from(status: Status) -> Self {
        let (head, ()) = status.into_http().into_parts();
        Self { head, frame: Bytes::new(), trailers: None }
    }
}

impl Answer {
    pub async fn read(response: Response<Body>) -> Self {
        let (head, body) = response.into_parts();
        match body.collect().await {
            Ok(body) => Self { head, trailers: body.trailers().cloned(), frame: body.to_bytes() },
            Err(status) => status.into(),
        }
    }

    pub fn status(&self) -> Status {
        Status::from_header_map(self.trailers.as_ref().unwrap_or(&self.head.headers))
            .unwrap_or_else(|| Status::unknown("the handler gave no status"))
    }

    pub fn had_no_effect(&self) -> bool {
        let source = self.head.extensions.get::<Status>().and_then(Status::source);
        source.is_some_and(<dyn Error>::is::<NoEffect>)
    }

    pub fn to_stored(&self) -> proto::Response {
        let status = self.status();
        let body = if status.code() == Code::Ok {
            unframe(&self.frame)
        } else {
            let details = tonic_types::Status::decode(status.details()).unwrap_or_default().details;
            let (code, message) = (status.code().into(), status.message().into());
            Some(tonic_types::Status { code, message, details }.encode_to_vec().into())
        };
        proto::Response {
            status: status.code() as u32,
            headers: Vec::new(),
            body_omitted: body.is_none(),
            body: body.unwrap_or_default(),
        }
    }

    /// `None` if the response is not in the stored form.
    pub fn from_stored(stored: &proto::Response, output: MessageDescriptor) -> Option<Self> {
        match stored.status {
            0 => {
                DynamicMessage::decode(output, stored.body.clone()).ok()?;
                let length = u32::try_from(stored.body.len()).ok()?;
                let frame = [&[0][..], &length.to_be_bytes(), &stored.body].concat().into();
                let Self { mut head, .. } = Status::ok("").into();
                let status = head.headers.remove(Status::GRPC_STATUS)?;
                let trailers = HeaderMap::from_iter([(Status::GRPC_STATUS, status)]);
                Some(Self { head, frame, trailers: Some(trailers) })
            }
            code @ 1..=16 => {
                let mut status = tonic_types::Status::decode(stored.body.clone()).ok()?;
                status.code = code.cast_signed();
                let has_details = !status.details.is_empty();
                let details = if has_details { status.encode_to_vec() } else { Vec::new() };
                Some(
                    Status::with_details(status.code.into(), status.message, details.into()).into(),
                )
            }
            _ => None,
        }
    }

    /// Adds the ledger's headers as trailing metadata, as far as gRPC can carry them.
    pub fn with_trailers(mut self, headers: &[Header]) -> Self {
        let trailers = self.trailers.as_mut().unwrap_or(&mut self.head.headers);
        trailers.extend(headers.iter().filter_map(to_metadata).collect::<HeaderMap>());
        self
    }

    pub fn into_response(self) -> Response<Body> {
        let body = match self.trailers {
            Some(trailers) => {
                Body::new(Full::new(self.frame).with_trailers(ready(Some(Ok(trailers)))))
            }
            None => Body::new(Full::new(self.frame)),
        };
        Response::from_parts(self.head, body)
    }
}

/// The message in a body that is exactly one uncompressed frame.
pub(super) fn unframe(frame: &Bytes) -> Option<Bytes> {
    let ([0, length @ ..], message) = frame.split_first_chunk::<FRAME_HEAD_BYTES>()? else {
        return None;
    };
    (u32::from_be_bytes(*length) as usize == message.len()).then(|| frame.slice_ref(message))
}

fn to_metadata(Header { name, value }: &Header) -> Option<(HeaderName, HeaderValue)> {
    let name = HeaderName::try_from(name).ok()?;
    let is_grpcs_own = name == CONTENT_TYPE || name.as_str().starts_with("grpc-");
    let is_text =
        !name.as_str().ends_with("-bin") && value.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    (is_text && !is_grpcs_own).then_some((name, value.try_into().ok()?))
}
