//! Looks at the start of a request or a reply, to learn its size before paying for the rest.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use http_body::{Body, Frame};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use tonic::Status;

use super::budget::Charge;

/// A gRPC message follows a compression flag and a 32-bit length.
pub const PREFIX_BYTES: usize = 5;

/// A body whose first frame was taken out to be looked at.
pub struct Peeked<B> {
    pub first: Option<Frame<Bytes>>,
    pub rest: B,
}

impl<B> From<B> for Peeked<B> {
    fn from(rest: B) -> Self {
        Self { first: None, rest }
    }
}

impl<B: Body<Data = Bytes> + Unpin> Body for Peeked<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        match self.first.take() {
            Some(frame) => Poll::Ready(Some(Ok(frame))),
            None => Pin::new(&mut self.rest).poll_frame(context),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.first.is_none() && self.rest.is_end_stream()
    }
}

/// Returns the length that a request's one message declares, and a body that yields no more.
pub async fn peek_request(
    mut body: Incoming,
) -> Result<(usize, Peeked<Limited<Incoming>>), Status> {
    let mut start = Bytes::new();
    let length = loop {
        if let Some(&[_, length @ ..]) = start.first_chunk::<PREFIX_BYTES>() {
            break u32::from_be_bytes(length) as usize;
        }
        // tonic says what is wrong with a body that ends this early.
        let Some(frame) = body.frame().await else { break 0 };
        if let Ok(data) = frame.map_err(|error| Status::from_error(error.into()))?.into_data() {
            start = if start.is_empty() { data } else { [start, data].concat().into() };
        }
    };
    let rest = Limited::new(body, (PREFIX_BYTES + length).saturating_sub(start.len()));
    Ok((length, Peeked { first: Some(Frame::data(start)), rest }))
}

/// The same bytes, which keep their charges until HTTP/2 has sent or dropped them.
pub fn charged(bytes: Bytes, call: Charge, reply: Option<Charge>) -> Bytes {
    struct Unsent {
        bytes: Bytes,
        _charges: (Charge, Option<Charge>),
    }

    impl AsRef<[u8]> for Unsent {
        fn as_ref(&self) -> &[u8] {
            &self.bytes
        }
    }

    Bytes::from_owner(Unsent { bytes, _charges: (call, reply) })
}
