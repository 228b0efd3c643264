//! A client's connection, which ends when the client stops reading.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    sync::OwnedSemaphorePermit,
    time::{Instant, Sleep, sleep},
};

use super::response_budget::ResponseBudget;

/// How long a write may stall while other responses need its room. A response that was committed
/// is not lost with the connection, since a retry replays it.
const PATIENCE_WHILE_SHORT: Duration = Duration::from_secs(2);

/// Hyper has no timeout for writes, and an unread response keeps its room in the budget.
pub struct ClientSocket {
    stream: TcpStream,
    patience: Duration,
    budget: ResponseBudget,
    /// Since when the write has stalled, and when to look at it next.
    stalled: Option<(Instant, Pin<Box<Sleep>>)>,
    _place: OwnedSemaphorePermit,
}

impl ClientSocket {
    pub fn new(
        stream: TcpStream,
        patience: Duration,
        budget: ResponseBudget,
        place: OwnedSemaphorePermit,
    ) -> Self {
        // It fails only on a connection that is already gone.
        let _ = stream.set_nodelay(true);
        Self { stream, patience, budget, stalled: None, _place: place }
    }
}

impl AsyncRead for ClientSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for ClientSocket {
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        if written.is_ready() {
            self.stalled = None;
            return written;
        }
        let Self { patience, budget, stalled, .. } = &mut *self;
        let period = PATIENCE_WHILE_SHORT.min(*patience);
        let (since, next_look) =
            stalled.get_or_insert_with(|| (Instant::now(), Box::pin(sleep(period))));
        loop {
            ready!(next_look.as_mut().poll(context));
            if budget.is_short() || since.elapsed() >= *patience {
                return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            }
            next_look.as_mut().reset((Instant::now() + period).min(*since + *patience));
        }
    }

    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
