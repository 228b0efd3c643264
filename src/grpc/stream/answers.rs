//! Gathers a stream's answers into messages, and counts those that the caller has not read.

use std::{mem, time::Duration};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use prost::{Message, encoding::message};
use tokio::{
    sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
    time::timeout,
};
use tonic::Status;

use crate::{
    client::reason,
    grpc::{
        body::PREFIX_BYTES,
        budgets::{Budgets, SMALL_MESSAGE, STREAM_WINDOW_BYTES, STREAMED_CALL_BYTES},
        method::{Method, Priority},
    },
    ledger::Error,
    memory::{Budget, Room},
    proto::{
        Failure, StreamResponse,
        stream_response::{Answer, answer},
    },
};

/// The field number of `StreamResponse.answers`.
const ANSWERS: u32 = 1;
/// A message takes no more answers once it has this many bytes.
const FULL_MESSAGE: usize = 64 << 10;
/// The least that a message counts for, which covers its place in the queue too.
const LEAST_MESSAGE: usize = 512;
/// No more calls are read while this many bytes of small answers are unsent.
const MAX_UNSENT: usize = 256 << 10;
/// How long a caller may leave so many answers unread.
const UNREAD_PATIENCE: Duration = Duration::from_secs(10);

pub struct Answered {
    pub answer: Answer,
    pub priority: Priority,
    /// Only a large answer has room of its own.
    pub room: Option<Room>,
}

impl Answered {
    pub fn failure(id: u64, method: &Method, status: &Status) -> Self {
        let (code, reason) = (status.code().into(), reason(status).into());
        let failure = Failure { code, reason, message: status.message().to_owned() };
        let answer = Answer {
            id,
            result: Some(answer::Result::Failure(failure)),
            failure_details: Bytes::copy_from_slice(status.details()),
        };
        Self { answer, priority: method.priority, room: None }
    }
}

/// The queues need no bound of their own, because each message holds room in a budget.
pub struct Answers {
    /// The message that is being filled, from its prefix on. It is empty if there is none.
    message: Vec<u8>,
    /// How much of that message answers calls that finish work.
    finishing_bytes: usize,
    small: UnboundedSender<Bytes>,
    large: UnboundedSender<Bytes>,
    starting: Budget,
    finishing: Budget,
    unsent: Budget,
}

impl Answers {
    /// Also returns the messages to send, of which the first says that the stream is open.
    ///
    /// Large answers take turns with all the small ones that are waiting. So a small answer never
    /// queues behind many large ones.
    pub fn new(shares: &Budgets) -> (Self, impl Stream<Item = Bytes> + Send + use<>) {
        let ((small, all_small), (large, all_large)) = (unbounded_channel(), unbounded_channel());
        let mut answers = Self {
            message: Vec::new(),
            finishing_bytes: 0,
            small,
            large,
            starting: shares.in_transit(Priority::Starting).calls.clone(),
            finishing: shares.in_transit(Priority::Finishing).calls.clone(),
            unsent: Budget::new(MAX_UNSENT),
        };
        answers.open_message();
        let turns = stream::select(turns_of(all_small, usize::MAX), turns_of(all_large, 1));
        (answers, turns.flat_map(stream::iter))
    }

    pub fn backlog(&self) -> Backlog {
        Backlog(self.unsent.clone())
    }

    pub fn add(&mut self, Answered { answer, priority, room }: Answered) {
        if let Some(room) = room {
            let mut alone = new_message(PREFIX_BYTES + message::encoded_len(ANSWERS, &answer));
            message::encode(ANSWERS, &answer, &mut alone);
            // The call counts until its answer is sent, so that a shutdown waits for the answer.
            let calls =
                if priority == Priority::Finishing { &self.finishing } else { &self.starting };
            let alone = calls.count(STREAMED_CALL_BYTES).fill(with_length(alone));
            let _ = self.large.send(room.fill(alone));
            return;
        }
        let before = self.open_message().len();
        message::encode(ANSWERS, &answer, &mut self.message);
        if priority == Priority::Finishing {
            self.finishing_bytes += self.message.len() - before;
        }
        if self.message.len() >= FULL_MESSAGE {
            self.send();
        }
    }

    pub fn announce_closing(&mut self) {
        StreamResponse { closing: true, answers: Vec::new() }.encode_raw(self.open_message());
    }

    /// A small answer is never dropped. If too many are unread, new calls are refused.
    pub fn send(&mut self) {
        if self.message.is_empty() {
            return;
        }
        let (bytes, finishing) = (self.message.capacity(), mem::take(&mut self.finishing_bytes));
        let message = self.unsent.count(bytes).fill(with_length(mem::take(&mut self.message)));
        let message = self.finishing.count(finishing).fill(message);
        let _ = self.small.send(self.starting.count(bytes - finishing).fill(message));
    }

    fn open_message(&mut self) -> &mut Vec<u8> {
        if self.message.is_empty() {
            self.message = new_message(LEAST_MESSAGE);
        }
        &mut self.message
    }
}

/// The small answers that a stream has not sent.
pub struct Backlog(Budget);

impl Backlog {
    /// Returns once more calls may be read. Even a refusal is an answer, so only a pause in reading
    /// bounds the memory of a caller that never reads.
    pub async fn wait_for_caller(&self, shares: &Budgets) -> Result<(), Status> {
        let bound = if shares.refuses_calls() { SMALL_MESSAGE } else { MAX_UNSENT };
        if self.0.used() < bound {
            return Ok(());
        }
        // During the pause, the caller can fill the stream's HTTP/2 window.
        let _window = shares.streams.take(STREAM_WINDOW_BYTES).ok_or(Error::Overloaded)?;
        let caught_up = timeout(UNREAD_PATIENCE, self.0.up_to(bound).wait_for(1)).await;
        caught_up.map(drop).map_err(|_| {
            Status::unavailable(format!("the stream's answers were unread for {UNREAD_PATIENCE:?}"))
        })
    }
}

fn new_message(capacity: usize) -> Vec<u8> {
    let mut message = Vec::with_capacity(capacity);
    message.resize(PREFIX_BYTES, 0);
    message
}

fn with_length(mut message: Vec<u8>) -> Vec<u8> {
    let length = (message.len() - PREFIX_BYTES) as u32;
    message[1..PREFIX_BYTES].copy_from_slice(&length.to_be_bytes());
    message
}

/// Each item is the messages that were waiting, up to `most`.
fn turns_of(mut queue: UnboundedReceiver<Bytes>, most: usize) -> impl Stream<Item = Vec<Bytes>> {
    stream::poll_fn(move |context| {
        let mut turn = Vec::new();
        queue.poll_recv_many(context, &mut turn, most).map(|count| (count > 0).then_some(turn))
    })
}
