//! The bodies of requests and replies, on their way in and out.

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use http_body::{Body, Frame};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::{Instant, timeout};
use tonic::{Status, codegen::StdError};

use super::{
    MAX_MESSAGE_BYTES,
    budgets::{InTransit, SMALL_MESSAGE},
};
use crate::memory::Room;

/// A gRPC message follows a compression flag and a 32-bit length.
pub const PREFIX_BYTES: usize = 5;
/// How long a request may send nothing.
const STALL_PATIENCE: Duration = Duration::from_secs(10);
/// How long a whole request may take to arrive, so that a trickle cannot keep its room for ever.
const WHOLE_PATIENCE: Duration = Duration::from_secs(60);
/// How long a whole request may take while memory is short. Several connections together can fill a
/// budget, and their slow requests must then give way.
const PATIENCE_WHILE_SHORT: Duration = Duration::from_secs(2);
const LOOK_AGAIN: Duration = Duration::from_millis(250);

/// The body of a request, which comes from hyper or from a fuzzer.
pub trait RequestBody: Body<Data = Bytes, Error: Into<StdError>> + Unpin + Send + 'static {}

impl<B: Body<Data = Bytes, Error: Into<StdError>> + Unpin + Send + 'static> RequestBody for B {}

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

pub enum Unreceived {
    NoRoom,
    Failed(Status),
}

impl From<Status> for Unreceived {
    fn from(status: Status) -> Self {
        Self::Failed(status)
    }
}

/// Reads a request's one message, with its prefix. The request takes room for the bytes that have
/// arrived, not for the length that the caller announced.
pub async fn receive(mut body: Incoming, shares: &InTransit) -> Result<Bytes, Unreceived> {
    let began = Instant::now();
    let (mut received, mut room) = (Vec::new(), shares.requests.empty_room());
    while let Some(data) = next_data(&mut body, began, shares).await? {
        let expected = announced(&received).unwrap_or(0);
        append(&mut received, &mut room, &data, expected)?;
        match announced(&received) {
            // tonic refuses such a message by its prefix alone.
            Some(length) if length > PREFIX_BYTES + MAX_MESSAGE_BYTES => break,
            Some(length) if length < received.len() => {
                return Err(Status::internal("the request has more than one message").into());
            }
            _ => {}
        }
    }
    Ok(if room.bytes() == 0 { received.into() } else { room.fill(received) })
}

/// Adds to what has arrived of `expected` bytes. The buffer and its room grow together.
pub fn append(
    received: &mut Vec<u8>,
    room: &mut Room,
    data: &[u8],
    expected: usize,
) -> Result<(), Unreceived> {
    if received.len() + data.len() > received.capacity() {
        let capacity = (2 * received.len()).min(expected).max(received.len() + data.len());
        if capacity > SMALL_MESSAGE && !room.resize(capacity) {
            return Err(Unreceived::NoRoom);
        }
        received.reserve_exact(capacity - received.len());
    }
    received.extend_from_slice(data);
    Ok(())
}

/// The length of the prefix and its message together, once the prefix has arrived.
fn announced(received: &[u8]) -> Option<usize> {
    let &[_, length @ ..] = received.first_chunk::<PREFIX_BYTES>()?;
    Some(PREFIX_BYTES + u32::from_be_bytes(length) as usize)
}

pub async fn next_data(
    body: &mut impl RequestBody,
    began: Instant,
    shares: &InTransit,
) -> Result<Option<Bytes>, Unreceived> {
    let last_data = Instant::now();
    loop {
        if let Ok(frame) = timeout(LOOK_AGAIN, body.frame()).await {
            let frame = frame.transpose().map_err(|error| Status::from_error(error.into()))?;
            // Any frame that is not data holds the trailers, which end the body.
            let Some(Ok(data)) = frame.map(Frame::into_data) else { return Ok(None) };
            return check_pace(began, last_data, shares).map(|()| Some(data));
        }
        check_pace(began, last_data, shares)?;
    }
}

fn check_pace(began: Instant, last_data: Instant, shares: &InTransit) -> Result<(), Unreceived> {
    let now = Instant::now();
    if now > last_data + STALL_PATIENCE || now > began + WHOLE_PATIENCE {
        let problem = format!(
            "the request stalled for {STALL_PATIENCE:?}, or took more than {WHOLE_PATIENCE:?} to \
             arrive; nothing was applied"
        );
        return Err(Status::deadline_exceeded(problem).into());
    }
    if now > began + PATIENCE_WHILE_SHORT && shares.is_short() {
        return Err(Unreceived::NoRoom);
    }
    Ok(())
}
