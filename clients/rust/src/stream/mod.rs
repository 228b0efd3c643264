//! One call of `Ledger.Stream`, which carries many callers' calls.
//!
//! Callers write their calls straight into the [`outbox`]. One task for each stream reads the
//! answers, and hands each to its caller.

mod outbox;

use std::{
    collections::HashMap,
    future::poll_fn,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use http::{HeaderMap, HeaderValue, Request, header};
use prost::Message;
use tokio::{
    runtime::Handle,
    sync::oneshot,
    time::{Instant, timeout},
};
use tonic::{
    Code, Status, Streaming, body::Body, codec::BufferSettings, codegen::Service,
    metadata::GRPC_CONTENT_TYPE, transport::Channel,
};
use tonic_prost::ProstDecoder;

use self::outbox::Outbox;
use crate::proto::{
    StreamResponse,
    stream_response::{Answer, answer},
};

/// A stream that has brought nothing for this long is closed. It may be stuck, and if it is only
/// idle, a proxy may cut it.
const MAX_SILENCE: Duration = Duration::from_secs(10);
/// How long calls stay unary after a stream has closed.
const REOPEN_PAUSE: Duration = Duration::from_millis(250);
/// The same, where only an upgrade or a change of configuration would let a stream open.
const REFUSED_PAUSE: Duration = Duration::from_secs(5);

pub struct Stream {
    state: Mutex<State>,
    outbox: Outbox,
}

struct State {
    phase: Phase,
    last_id: u64,
    unanswered: HashMap<u64, oneshot::Sender<Result<answer::Result, Status>>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Opening,
    Open,
    /// The stream takes no more calls, but may still bring answers.
    Closed {
        reopen_at: Instant,
    },
}

impl Stream {
    /// Returns at once. The stream takes calls from when the ledger has said that it is open.
    pub fn open(runtime: &Handle, channel: Channel, headers: HeaderMap) -> Arc<Self> {
        let state = State { phase: Phase::Opening, last_id: 0, unanswered: HashMap::new() };
        let stream = Arc::new(Self { state: Mutex::new(state), outbox: Outbox::default() });
        runtime.spawn(stream.clone().run(channel, headers));
        stream
    }

    pub fn is_open(&self) -> bool {
        self.state().phase == Phase::Open
    }

    pub fn may_be_replaced(&self) -> bool {
        matches!(self.state().phase, Phase::Closed { reopen_at } if reopen_at <= Instant::now())
    }

    /// Returns `None`, and sends nothing, if the stream is not open or is far behind.
    pub fn send(
        self: Arc<Self>,
        field: u32,
        request: &impl Message,
        trace: &HeaderMap,
    ) -> Option<Sent> {
        let (sender, result) = oneshot::channel();
        let (id, has_company) = {
            let mut state = self.state();
            if state.phase != Phase::Open {
                return None;
            }
            state.last_id += 1;
            let id = state.last_id;
            state.unanswered.insert(id, sender);
            (id, state.unanswered.len() > 1)
        };
        if !self.outbox.add(id, field, request, trace, has_company) {
            self.state().unanswered.remove(&id);
            return None;
        }
        Some(Sent { stream: self, id, result, is_answered: false })
    }

    pub fn close(&self) {
        self.close_for(REOPEN_PAUSE);
    }

    fn close_for(&self, pause: Duration) {
        let mut state = self.state();
        if !matches!(state.phase, Phase::Closed { .. }) {
            state.phase = Phase::Closed { reopen_at: Instant::now() + pause };
        }
        self.outbox.close();
    }

    async fn run(self: Arc<Self>, channel: Channel, headers: HeaderMap) {
        let why = match self.read_answers(channel, headers).await {
            Ok(()) => Status::ok("no more answers"),
            Err(status) => status,
        };
        tracing::debug!(%why, "a stream to the ledger has ended");
        let is_refused = matches!(
            why.code(),
            Code::Unimplemented | Code::Unauthenticated | Code::PermissionDenied
        );
        self.close_for(if is_refused { REFUSED_PAUSE } else { REOPEN_PAUSE });
        // Whatever ended the stream, it says nothing of any one call, so each may be sent again.
        let broken = Status::unavailable(format!("the stream ended: {}", why.message()));
        for (_, caller) in self.state().unanswered.drain() {
            let _ = caller.send(Err(broken.clone()));
        }
    }

    async fn read_answers(&self, channel: Channel, headers: HeaderMap) -> Result<(), Status> {
        let opening = timeout(MAX_SILENCE, start(channel, headers, Body::new(self.outbox.body())));
        let mut messages = opening.await.map_err(|_| Status::unavailable("it did not open"))??;
        loop {
            match timeout(MAX_SILENCE, messages.message()).await {
                Ok(Ok(Some(message))) => self.deliver(message),
                Ok(ended) => return ended.map(drop),
                Err(_) => {
                    self.close_for(Duration::ZERO);
                    if self.state().unanswered.is_empty() {
                        return Ok(());
                    }
                }
            }
        }
    }

    fn deliver(&self, StreamResponse { answers, closing }: StreamResponse) {
        if closing {
            self.close_for(Duration::ZERO);
        }
        let mut state = self.state();
        if state.phase == Phase::Opening {
            state.phase = Phase::Open;
        }
        // The lock is not held while callers are woken, since each may send its next call at once.
        let callers: Vec<_> = answers.iter().map(|it| state.unanswered.remove(&it.id)).collect();
        drop(state);
        for (caller, answer) in callers.into_iter().zip(answers) {
            if let Some(caller) = caller {
                let _ = caller.send(result_of(answer));
            }
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("never poisoned")
    }
}

/// A call on a stream. Dropping it before its answer has come cancels the call.
pub struct Sent {
    stream: Arc<Stream>,
    id: u64,
    result: oneshot::Receiver<Result<answer::Result, Status>>,
    is_answered: bool,
}

impl Sent {
    pub async fn result(mut self) -> Result<answer::Result, Status> {
        let result = (&mut self.result).await;
        self.is_answered = true;
        result.unwrap_or_else(|_| Err(Status::unavailable("the stream ended")))
    }
}

impl Drop for Sent {
    fn drop(&mut self) {
        if !self.is_answered && self.stream.state().unanswered.remove(&self.id).is_some() {
            self.stream.outbox.cancel(self.id);
        }
    }
}

/// The generated client would take only whole messages, for which each request must be cloned.
async fn start(
    mut channel: Channel,
    mut headers: HeaderMap,
    body: Body,
) -> Result<Streaming<StreamResponse>, Status> {
    headers.insert(header::CONTENT_TYPE, GRPC_CONTENT_TYPE);
    headers.insert(header::TE, HeaderValue::from_static("trailers"));
    let mut request = Request::post("/semel.v1.Ledger/Stream").body(body).expect("a valid path");
    *request.headers_mut() = headers;

    let unreachable = |error: tonic::transport::Error| Status::from_error(error.into());
    poll_fn(|context| channel.poll_ready(context)).await.map_err(unreachable)?;
    let (head, body) = channel.call(request).await.map_err(unreachable)?.into_parts();
    match Status::from_header_map(&head.headers) {
        Some(refusal) => Err(refusal),
        None => {
            let decoder = ProstDecoder::new(BufferSettings::default());
            Ok(Streaming::new_response(decoder, body, head.status, None, None))
        }
    }
}

fn result_of(answer: Answer) -> Result<answer::Result, Status> {
    match answer.result {
        Some(answer::Result::Failure(failure)) => {
            Err(Status::with_details(failure.code.into(), failure.message, answer.failure_details))
        }
        Some(result) => Ok(result),
        None => Err(Status::internal("the answer has no result")),
    }
}
