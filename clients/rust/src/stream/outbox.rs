//! The calls that a stream has not sent yet, already encoded as `StreamRequest` messages.

use std::{
    collections::VecDeque,
    convert::Infallible,
    mem,
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard},
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use http::HeaderMap;
use http_body::Frame;
use prost::{
    Message,
    encoding::{WireType, encode_key, encode_varint, message},
};

use crate::proto::stream_request::{Call, Cancel};

/// A gRPC message follows a compression flag and a 32-bit length.
const PREFIX_BYTES: usize = 5;
/// The field numbers of `StreamRequest.calls` and `StreamRequest.Call.cancel`.
const CALLS: u32 = 1;
const CANCEL: u32 = 11;
/// A message takes no more calls once it has this many bytes.
const FULL_MESSAGE: usize = 64 << 10;
/// The outbox takes no more calls once this many messages are waiting.
const MAX_MESSAGES: usize = 16;

#[derive(Default)]
pub struct Outbox(Arc<Mutex<Queue>>);

#[derive(Default)]
struct Queue {
    /// Each message starts with room for its prefix.
    messages: VecDeque<Vec<u8>>,
    /// Other calls were in flight when the latest call was added, so more are likely to follow.
    expects_more: bool,
    is_closed: bool,
    writer: Option<Waker>,
}

impl Outbox {
    /// The body of the stream's HTTP/2 request.
    pub fn body(&self) -> Writer {
        Writer { outbox: Self(self.0.clone()), has_yielded: false }
    }

    /// Adds a call whose `request` has this field number. Returns false if the outbox is closed or
    /// full.
    pub fn add(
        &self,
        id: u64,
        field: u32,
        request: &impl Message,
        trace: &HeaderMap,
        expects_more: bool,
    ) -> bool {
        let text = |name| trace.get(name).and_then(|it| it.to_str().ok()).unwrap_or("").to_owned();
        let mut head = Call { id, ..Call::default() };
        if !trace.is_empty() {
            (head.traceparent, head.tracestate) = (text("traceparent"), text("tracestate"));
        }
        let length = head.encoded_len() + message::encoded_len(field, request);

        let mut queue = self.queue();
        if queue.is_closed || queue.messages.len() >= MAX_MESSAGES {
            return false;
        }
        queue.expects_more = expects_more;
        let message = queue.open_message(length);
        encode_key(CALLS, WireType::LengthDelimited, message);
        encode_varint(length as u64, message);
        head.encode_raw(message);
        message::encode(field, request, message);
        wake_writer(queue);
        true
    }

    pub fn cancel(&self, id: u64) {
        self.add(id, CANCEL, &Cancel {}, &HeaderMap::new(), false);
    }

    /// The request's body ends after the calls that are waiting.
    pub fn close(&self) {
        let mut queue = self.queue();
        queue.is_closed = true;
        wake_writer(queue);
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.0.lock().expect("never poisoned")
    }
}

impl Queue {
    fn open_message(&mut self, call_bytes: usize) -> &mut Vec<u8> {
        if self.messages.back().is_none_or(|last| last.len() >= FULL_MESSAGE) {
            let mut message = Vec::with_capacity(2 * (PREFIX_BYTES + call_bytes));
            message.resize(PREFIX_BYTES, 0);
            self.messages.push_back(message);
        }
        self.messages.back_mut().expect("there is a message")
    }
}

fn wake_writer(mut queue: MutexGuard<Queue>) {
    let writer = queue.writer.take();
    drop(queue);
    if let Some(writer) = writer {
        writer.wake();
    }
}

pub struct Writer {
    outbox: Outbox,
    has_yielded: bool,
}

impl http_body::Body for Writer {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let Self { outbox, has_yielded } = self.get_mut();
        let mut queue = outbox.queue();
        // Tokio runs a task right after the task that woke it, so each call would go out alone.
        // Yielding once lets every caller that is ready to run add its call first.
        if queue.expects_more && queue.messages.len() == 1 && !mem::replace(has_yielded, true) {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        *has_yielded = false;
        match queue.messages.pop_front() {
            Some(mut message) => {
                let length = (message.len() - PREFIX_BYTES) as u32;
                message[1..PREFIX_BYTES].copy_from_slice(&length.to_be_bytes());
                Poll::Ready(Some(Ok(Frame::data(message.into()))))
            }
            None if queue.is_closed => Poll::Ready(None),
            None => {
                queue.writer = Some(context.waker().clone());
                Poll::Pending
            }
        }
    }
}
