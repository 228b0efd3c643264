//! A body that is read into memory, wholly or in part, before it is sent on.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;

use crate::memory::Room;

/// The most that a connection reads ahead. It bounds a message's head, and one frame of its body.
pub const MAX_FRAME_BYTES: usize = 64 << 10;

/// A body that is being read. Its reader takes room for each frame that arrives.
pub struct Buffer {
    read: Vec<u8>,
    rest: Option<Incoming>,
    trailers: Option<HeaderMap>,
}

impl Buffer {
    pub fn new(body: Incoming) -> Self {
        Self { read: Vec::new(), rest: (!body.is_end_stream()).then_some(body), trailers: None }
    }

    pub fn read(&self) -> &[u8] {
        &self.read
    }

    pub fn trailers(&self) -> Option<&HeaderMap> {
        self.trailers.as_ref()
    }

    pub fn has_ended(&self) -> bool {
        self.rest.is_none()
    }

    /// The whole body's length, where that is known.
    pub fn length(&self) -> Option<usize> {
        size_hint(&self.read, self.rest.as_ref()).exact()?.try_into().ok()
    }

    /// Whether there is more to read of a body that may still end within the limit.
    pub fn has_more_within(&self, limit: usize) -> bool {
        !self.has_ended() && self.length().unwrap_or(self.read.len()) <= limit
    }

    /// Nothing is lost if this is cancelled.
    pub async fn read_frame(&mut self) -> hyper::Result<()> {
        let Some(rest) = &mut self.rest else { return Ok(()) };
        match rest.frame().await.transpose()?.map(Frame::into_data) {
            Some(Ok(data)) => self.read.extend_from_slice(&data),
            Some(Err(trailers)) => self.trailers = trailers.into_trailers().ok(),
            None => self.rest = None,
        }
        Ok(())
    }

    /// The room is given back when the last copy of what was read has been sent or dropped.
    pub fn freeze(mut self, room: Room) -> Buffered {
        self.read.shrink_to_fit();
        Buffered { read: room.fill(self.read), rest: self.rest }
    }
}

/// A body to send on: what was read of it, then the rest as it arrives.
pub struct Buffered {
    read: Bytes,
    rest: Option<Incoming>,
}

impl Buffered {
    pub fn read(&self) -> &Bytes {
        &self.read
    }

    pub fn whole(&self) -> Option<&Bytes> {
        self.rest.is_none().then_some(&self.read)
    }
}

impl Body for Buffered {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        if !self.read.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.read)))));
        }
        self.rest.as_mut().map_or(Poll::Ready(None), |rest| Pin::new(rest).poll_frame(context))
    }

    fn is_end_stream(&self) -> bool {
        self.read.is_empty() && self.rest.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        size_hint(&self.read, self.rest.as_ref())
    }
}

fn size_hint(read: &[u8], rest: Option<&Incoming>) -> SizeHint {
    let rest = rest.map_or(Some(0), |rest| rest.size_hint().exact());
    let length = rest.and_then(|rest| rest.checked_add(read.len() as u64));
    length.map(SizeHint::with_exact).unwrap_or_default()
}
