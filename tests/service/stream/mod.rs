//! `Ledger.Stream`, as a caller with generated stubs meets it, and in the Rust client.

mod bounds;
mod calls;
pub mod client;
mod endings;
mod framing;

use std::collections::VecDeque;

pub use stream_request::{Call, call::Request as Ask};
pub use stream_response::answer::Result as Reply;
use tokio::{sync::mpsc, time::timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Streaming, transport::Channel};

use crate::{ledger::vocabulary::*, operations::fixtures::Client};

pub struct Stream {
    /// `None` once the caller has ended its side.
    requests: Option<mpsc::UnboundedSender<StreamRequest>>,
    responses: Streaming<StreamResponse>,
    answers: VecDeque<stream_response::Answer>,
    is_closing: bool,
}

impl Stream {
    pub async fn open(replica: &Replica) -> Self {
        Self::open_as(replica.channel(), None).await.unwrap()
    }

    async fn open_as(channel: Channel, client: Option<&Client>) -> Result<Self, Status> {
        let (sender, requests) = mpsc::unbounded_channel();
        let requests = UnboundedReceiverStream::new(requests);
        let request = match client {
            Some(client) => client.sends(requests),
            None => tonic::Request::new(requests),
        };
        let mut ledger = ledger_client::LedgerClient::new(channel);
        let mut responses = ledger.stream(request).await?.into_inner();
        assert_eq!(responses.message().await?, Some(StreamResponse::default()));
        Ok(Self { requests: Some(sender), responses, answers: VecDeque::new(), is_closing: false })
    }

    /// Sends the calls in one message.
    pub fn send(&self, calls: impl IntoIterator<Item = Call>) {
        let message = StreamRequest { calls: calls.into_iter().collect() };
        self.requests.as_ref().unwrap().send(message).unwrap();
    }

    /// The next answer, as the id of its call and what a unary call would have got.
    pub async fn next(&mut self) -> (u64, Result<Reply, Status>) {
        while self.answers.is_empty() {
            assert!(self.read().await.unwrap(), "the stream has ended");
        }
        let answer = self.answers.pop_front().unwrap();
        let result = match answer.result.unwrap() {
            Reply::Failure(Failure { code, message, .. }) => {
                Err(Status::with_details(code.into(), message, answer.failure_details))
            }
            reply => Ok(reply),
        };
        (answer.id, result)
    }

    async fn ask(&mut self, request: Ask) -> Result<Reply, Status> {
        self.send([call(0, request)]);
        let (id, result) = self.next().await;
        assert_eq!(id, 0);
        result
    }

    async fn reserve(&mut self, request: ReserveRequest) -> ReserveResponse {
        reserved(self.ask(Ask::Reserve(request)).await)
    }

    /// Returns once the replica has read every call that was sent before.
    async fn catch_up(&mut self) {
        self.ask(Ask::Admit(admit())).await.unwrap();
    }

    async fn is_asked_to_close(&mut self) {
        while !self.is_closing {
            assert!(self.read().await.unwrap(), "the stream has ended");
        }
    }

    /// Reads the rest, and returns how the stream ended.
    async fn end(&mut self) -> Result<(), Status> {
        while self.read().await? {}
        Ok(())
    }

    async fn read(&mut self) -> Result<bool, Status> {
        let message =
            timeout(PATIENCE, self.responses.message()).await.expect("a message comes")?;
        let Some(StreamResponse { answers, closing }) = message else { return Ok(false) };
        self.answers.extend(answers);
        self.is_closing |= closing;
        Ok(true)
    }
}

pub fn call(id: u64, request: Ask) -> Call {
    Call { id, request: Some(request), ..Call::default() }
}

fn commit(token: &str, body: impl AsRef<[u8]>) -> Ask {
    let response = Some(response(body));
    Ask::Commit(CommitRequest { token: token.into(), response, ..Default::default() })
}

#[track_caller]
fn reserved(result: Result<Reply, Status>) -> ReserveResponse {
    let Ok(Reply::Reserve(reply)) = result else { panic!("not a Reserve's reply: {result:?}") };
    reply
}
