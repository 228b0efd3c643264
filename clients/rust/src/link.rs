//! Sends a call once to one replica, on a stream or as a unary call.
//!
//! No call ever waits for a stream to open. While there is no open stream, calls are unary, and a
//! stream is opened in the background. That one rule covers a ledger without `Stream`, a proxy that
//! cannot carry it, and a replica that is draining.

use std::sync::{Arc, Mutex, MutexGuard};

use http::{HeaderMap, HeaderValue, header::AUTHORIZATION};
use tokio::runtime::Handle;
use tonic::{Extensions, Request, Status, metadata::MetadataMap, transport::Channel};
use tracing::Span;

use crate::{SetupError, call::Call, stream::Stream, trace::inject_trace};

/// A larger request would hold up the calls behind it on the stream, so it is sent as a unary call.
const MAX_STREAMED_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    /// The stream if it is open and can carry the call, and otherwise a unary call.
    Stream,
    Unary,
}

/// One replica's address, with the credential to show there.
pub struct Link {
    channel: Channel,
    authorization: Option<HeaderValue>,
    /// Streams are read on the runtime that made the link, where its channel runs too. A caller's
    /// own runtime may stop while other callers still use the stream.
    runtime: Option<Handle>,
    stream: Mutex<Option<Arc<Stream>>>,
}

impl Link {
    pub fn new(channel: Channel) -> Self {
        let runtime = Handle::try_current().ok();
        Self { channel, authorization: None, runtime, stream: Mutex::default() }
    }

    /// A stream keeps the token that it was opened with, so the new link has a stream of its own.
    pub fn with_token(&self, token: &str) -> Result<Self, SetupError> {
        let token = token.trim_start_matches('\u{feff}').trim();
        let mut authorization =
            HeaderValue::try_from(format!("Bearer {token}")).map_err(|_| SetupError::Token)?;
        authorization.set_sensitive(true);
        let (channel, authorization) = (self.channel.clone(), Some(authorization));
        Ok(Self { channel, authorization, runtime: self.runtime.clone(), stream: Mutex::default() })
    }

    pub async fn send<C: Call>(&self, call: &C, transport: Transport) -> Result<C::Reply, Status> {
        let mut trace = HeaderMap::new();
        inject_trace(&Span::current(), &mut trace);
        if let (Transport::Stream, Some(field)) = (transport, C::STREAM_FIELD)
            && call.encoded_len() <= MAX_STREAMED_BYTES
            && let Some(sent) = self.stream().send(field, call, &trace)
        {
            let reply = C::streamed_reply(sent.result().await?);
            return reply.ok_or_else(|| Status::internal("the answer is of another kind of call"));
        }
        let metadata = MetadataMap::from_headers(self.with_authorization(trace));
        let request = Request::from_parts(metadata, Extensions::new(), call.clone());
        C::send_unary(self.channel.clone(), request).await
    }

    /// Whether a stream is open. If none is, this starts to open one.
    pub fn is_streaming(&self) -> bool {
        self.stream().is_open()
    }

    /// Sends no more calls on the current stream. The calls that are on it still get their answers.
    pub(super) fn close_stream(&self) {
        if let Some(stream) = &*self.current_stream() {
            stream.close();
        }
    }

    fn stream(&self) -> Arc<Stream> {
        let mut current = self.current_stream();
        current.take_if(|stream| stream.may_be_replaced());
        let open = || {
            let runtime = self.runtime.clone().unwrap_or_else(Handle::current);
            Stream::open(&runtime, self.channel.clone(), self.with_authorization(HeaderMap::new()))
        };
        current.get_or_insert_with(open).clone()
    }

    fn current_stream(&self) -> MutexGuard<'_, Option<Arc<Stream>>> {
        self.stream.lock().expect("never poisoned")
    }

    fn with_authorization(&self, mut headers: HeaderMap) -> HeaderMap {
        if let Some(authorization) = &self.authorization {
            headers.insert(AUTHORIZATION, authorization.clone());
        }
        headers
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.close_stream();
    }
}
