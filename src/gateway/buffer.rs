//! Bodies read into memory, within a budget that all requests share.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The most that a connection reads ahead. It bounds a message's head, and one frame of its body.
pub const MAX_FRAME_BYTES: usize = 64 << 10;

/// So many bytes of memory.
pub struct Budget(Arc<Semaphore>);

/// A part of a budget, given back on drop.
pub struct Room(OwnedSemaphorePermit);

pub enum ReadError {
    NoRoom,
    Broken(hyper::Error),
}

impl Budget {
    pub fn new(bytes: usize) -> Self {
        Self(Arc::new(Semaphore::new(bytes.min(Semaphore::MAX_PERMITS))))
    }

    pub fn no_room(&self) -> Room {
        self.room(0).expect("nothing always fits")
    }

    pub fn room(&self, bytes: usize) -> Option<Room> {
        take(&self.0, bytes).map(Room)
    }
}

impl Room {
    /// Ties the room to the bytes: it is given back when the last copy of them has been sent.
    pub fn fill<Content: AsRef<[u8]> + Send + 'static>(self, content: Content) -> Bytes {
        struct Filled<Content> {
            content: Content,
            _room: Room,
        }
        impl<Content: AsRef<[u8]>> AsRef<[u8]> for Filled<Content> {
            fn as_ref(&self) -> &[u8] {
                self.content.as_ref()
            }
        }
        Bytes::from_owner(Filled { content, _room: self })
    }

    fn grow_to(&mut self, bytes: usize) -> Result<(), ReadError> {
        let more = bytes.saturating_sub(self.0.num_permits());
        self.0.merge(take(self.0.semaphore(), more).ok_or(ReadError::NoRoom)?);
        Ok(())
    }

    fn shrink_to(&mut self, bytes: usize) {
        drop(self.0.split(self.0.num_permits().saturating_sub(bytes)));
    }
}

fn take(budget: &Arc<Semaphore>, bytes: usize) -> Option<OwnedSemaphorePermit> {
    budget.clone().try_acquire_many_owned(bytes.try_into().ok()?).ok()
}

/// A body that is being read. It takes room as bytes arrive, not as they are announced.
pub struct Buffer {
    read: Vec<u8>,
    rest: Option<Incoming>,
    room: Room,
    least_room: usize,
}

impl Buffer {
    /// The room given is kept, however small the body turns out.
    pub fn new(body: Incoming, room: Room) -> Self {
        let rest = (!body.is_end_stream()).then_some(body);
        Self { read: Vec::new(), rest, least_room: room.0.num_permits(), room }
    }

    pub fn read(&self) -> &[u8] {
        &self.read
    }

    /// The whole body's length, where that is known.
    pub fn length(&self) -> Option<usize> {
        size_hint(&self.read, self.rest.as_ref()).exact()?.try_into().ok()
    }

    pub async fn wait_for_room(&mut self, bytes: usize) {
        let budget = self.room.0.semaphore().clone();
        let more = budget.acquire_many_owned(bytes.try_into().unwrap_or(u32::MAX)).await;
        self.room.0.merge(more.expect("a budget is never closed"));
    }

    /// Reads the whole body, or stops as soon as it is known to be over the limit.
    pub async fn read_up_to(&mut self, limit: usize) -> Result<(), ReadError> {
        while self.length().unwrap_or(self.read.len()) <= limit && self.read_more().await? {}
        Ok(())
    }

    /// Reads one frame, which is kept even where there is no room. False at the end of the body.
    pub async fn read_more(&mut self) -> Result<bool, ReadError> {
        let Some(rest) = &mut self.rest else { return Ok(false) };
        match rest.frame().await.transpose().map_err(ReadError::Broken)?.map(Frame::into_data) {
            Some(Ok(data)) => {
                self.read.extend_from_slice(&data);
                self.room.grow_to(self.read.len())?;
            }
            Some(Err(_trailers)) => {}
            None => self.rest = None,
        }
        Ok(self.rest.is_some())
    }

    pub fn freeze(mut self) -> Buffered {
        self.read.shrink_to_fit();
        self.room.shrink_to(self.read.len().max(self.least_room));
        Buffered { read: self.room.fill(self.read), rest: self.rest }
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
