//! Cuts a stream's bytes into calls.
//!
//! A call is handed on as soon as it has arrived, without waiting for the rest of its message. So
//! no message is ever kept whole, and each call takes room by its own size and priority.

use std::{mem, sync::LazyLock};

use bytes::{Buf, Bytes};
use http_body::Frame;
use http_body_util::BodyExt;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use tokio::{task::coop::consume_budget, time::Instant};
use tonic::Status;

use crate::grpc::{
    MAX_MESSAGE_BYTES,
    body::{self, PREFIX_BYTES, RequestBody, Unreceived},
    budgets::{Budgets, InTransit, SMALL_MESSAGE, STREAMED_CALL_BYTES},
    method::Method,
};

/// Field numbers of `StreamRequest` and `StreamRequest.Call`.
const CALLS: u64 = 1;
const ID: u32 = 1;
const CANCEL: u32 = 11;
static REQUESTS: LazyLock<[(u32, &Method); 6]> = LazyLock::new(|| {
    let names = [
        (5, "Reserve"),
        (6, "Commit"),
        (7, "Extend"),
        (8, "Release"),
        (9, "Admit"),
        (10, "Settle"),
    ];
    let method = |name| Method::at(&format!("/semel.v1.Ledger/{name}")).expect("it is listed");
    names.map(|(field, name)| (field, method(name)))
});
static STREAM: LazyLock<&Method> = LazyLock::new(super::method);

pub struct Arrival {
    pub id: u64,
    /// `None` for a Cancel. A call without a request counts as a call of Stream itself.
    pub method: Option<&'static Method>,
    /// An encoded `StreamRequest.Call`.
    pub content: Result<Bytes, Unreceived>,
}

pub struct Arrivals<B> {
    body: B,
    /// Bytes that have arrived and are not yet read.
    unread: Bytes,
    /// What is left of the current message, after the current field.
    left_in_message: usize,
    /// What is left of a field that is unknown, or of a call that was refused.
    to_skip: usize,
}

impl<B: RequestBody> Arrivals<B> {
    pub fn new(body: B) -> Self {
        Self { body, unread: Bytes::new(), left_in_message: 0, to_skip: 0 }
    }

    /// Returns `None` once the caller has ended its side of the stream.
    pub async fn next(&mut self, shares: &Budgets) -> Result<Option<Arrival>, Status> {
        loop {
            // A caller that always has more to send must not keep the thread.
            consume_budget().await;
            while self.to_skip > 0 {
                self.to_skip -= self.read_up_to(self.to_skip).await?.len();
            }
            if self.left_in_message == 0 {
                if !self.has_more().await? {
                    return Ok(None);
                }
                self.left_in_message = announced(self.read(PREFIX_BYTES).await?)?;
                continue;
            }

            let key = self.read_varint().await?;
            let wire_type = WireType::try_from(key & 7).map_err(|_| malformed())?;
            let length = match wire_type {
                WireType::Varint => self.read_varint().await.map(|_| 0)?,
                WireType::ThirtyTwoBit => 4,
                WireType::SixtyFourBit => 8,
                WireType::LengthDelimited => self.read_varint().await?,
                WireType::StartGroup | WireType::EndGroup => return Err(malformed()),
            };
            let length = self.take_from_message(length)?;
            if (key >> 3, wire_type) == (CALLS, WireType::LengthDelimited) {
                return self.read_call(length, shares).await.map(Some);
            }
            self.to_skip = length;
        }
    }

    async fn read_call(&mut self, length: usize, shares: &Budgets) -> Result<Arrival, Status> {
        let start = self.read(length.min(SMALL_MESSAGE)).await?;
        let (id, method) = identify(&start);
        self.to_skip = length - start.len();
        if self.to_skip == 0 {
            return Ok(Arrival { id, method, content: Ok(start) });
        }
        // The start of a large call says which room it takes, and who is told if there is none.
        let guess = method.unwrap_or(*STREAM);
        let content = self.read_large_call(start, shares.in_transit(guess.priority)).await;
        // Protobuf lets fields come in any order, and lets a later field replace an earlier one.
        let (id, method) = content.as_deref().map_or((id, Some(guess)), identify);
        Ok(Arrival { id, method, content })
    }

    /// The call needs room, and must keep up the pace that a unary request must.
    async fn read_large_call(
        &mut self,
        start: Bytes,
        shares: &InTransit,
    ) -> Result<Bytes, Unreceived> {
        // This keeps a replica that is shutting down from finding itself idle.
        let _call = shares.calls.count(STREAMED_CALL_BYTES);
        let (began, length) = (Instant::now(), start.len() + self.to_skip);
        let (mut received, mut room) = (Vec::from(start), shares.requests.empty_room());
        while self.to_skip > 0 {
            if self.unread.is_empty() {
                let data = body::next_data(&mut self.body, began, shares).await?;
                self.unread = data.ok_or_else(cut_short)?;
            }
            let data = self.unread.split_to(self.to_skip.min(self.unread.len()));
            self.to_skip -= data.len();
            body::append(&mut received, &mut room, &data, length)?;
        }
        Ok(room.fill(received))
    }

    fn take_from_message(&mut self, length: u64) -> Result<usize, Status> {
        let length = usize::try_from(length).map_err(|_| malformed())?;
        self.left_in_message = self.left_in_message.checked_sub(length).ok_or_else(malformed)?;
        Ok(length)
    }

    async fn read_varint(&mut self) -> Result<u64, Status> {
        let mut value = 0;
        for shift in (0..u64::BITS).step_by(7) {
            self.take_from_message(1)?;
            if self.unread.is_empty() && !self.has_more().await? {
                return Err(cut_short());
            }
            let byte = self.unread.get_u8();
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(malformed())
    }

    /// The bytes are copied only if they straddle two frames.
    async fn read(&mut self, length: usize) -> Result<Bytes, Status> {
        if self.unread.len() >= length {
            return Ok(self.unread.split_to(length));
        }
        let mut joined = Vec::with_capacity(length);
        while joined.len() < length {
            joined.extend_from_slice(&self.read_up_to(length - joined.len()).await?);
        }
        Ok(joined.into())
    }

    async fn read_up_to(&mut self, most: usize) -> Result<Bytes, Status> {
        if !self.has_more().await? {
            return Err(cut_short());
        }
        Ok(self.unread.split_to(most.min(self.unread.len())))
    }

    async fn has_more(&mut self) -> Result<bool, Status> {
        while self.unread.is_empty() {
            // An empty slice would still keep its buffer while the stream is idle.
            drop(mem::take(&mut self.unread));
            let frame = self.body.frame().await.transpose();
            let frame = frame.map_err(|error| Status::from_error(error.into()))?;
            let Some(Ok(data)) = frame.map(Frame::into_data) else { return Ok(false) };
            self.unread = data;
        }
        Ok(true)
    }
}

/// The length of the message that follows this prefix.
fn announced(mut prefix: Bytes) -> Result<usize, Status> {
    match (prefix.get_u8(), prefix.get_u32() as usize) {
        (0, length @ ..=MAX_MESSAGE_BYTES) => Ok(length),
        (0, length) => Err(Status::out_of_range(format!(
            "a message has {length} bytes; the limit is {MAX_MESSAGE_BYTES}"
        ))),
        _ => Err(Status::unimplemented("compressed messages are not supported")),
    }
}

/// Finds a call's id and method without decoding the call, and so without spending memory on it.
/// `start` is the whole call, or its first part.
fn identify(mut start: &[u8]) -> (u64, Option<&'static Method>) {
    let (mut id, mut method) = (0, Some(*STREAM));
    while !start.is_empty()
        && let Ok((field, wire_type)) = decode_key(&mut start)
    {
        if (field, wire_type) == (ID, WireType::Varint) {
            id = decode_varint(&mut start).unwrap_or(id);
            continue;
        }
        if let Some((_, named)) = REQUESTS.iter().find(|(number, _)| *number == field) {
            method = Some(named);
        } else if field == CANCEL {
            method = None;
        }
        if skip_field(wire_type, field, &mut start, DecodeContext::default()).is_err() {
            break;
        }
    }
    (id, method)
}

fn malformed() -> Status {
    Status::internal("a message on the stream is not a valid protobuf message")
}

fn cut_short() -> Status {
    Status::internal("the stream ended in the middle of a message")
}
