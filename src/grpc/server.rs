//! Accepts connections, and closes them without losing calls.
//!
//! This drives hyper itself because tonic's server can neither reload a certificate nor bound its
//! connections.

use std::{convert::Infallible, future, io, pin::pin, sync::Arc, time::Duration};

use axum::serve::Listener;
use hyper::{Request, body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::{
    io::{AsyncRead, AsyncWrite, copy, sink},
    net::{TcpListener, TcpStream},
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    Access, Tls,
    api::Api,
    budgets::STREAM_WINDOW_BYTES,
    discovery,
    service::{Connection, Services},
    stream,
    tls::Peer,
};
use crate::engine::Engine;

pub const MAX_CONNECTIONS: usize = 4096;
/// Past this many calls on one connection, its client queues the rest.
const MAX_STREAMS: u32 = 2048;
/// The most bytes that a client can send on a connection before the service has read them. h2
/// counts each unread small frame as 256 bytes, and ends the connection when those frames exceed
/// half of this window. This size allows four such frames on every stream.
const CONNECTION_WINDOW_BYTES: u32 = 2 * 256 * 4 * MAX_STREAMS;
const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(10);
/// A client that vanishes is noticed after twice this long, and its calls' memory is then freed.
const KEEP_ALIVE: Duration = Duration::from_secs(20);
/// Fits within the 30 s that Kubernetes allows by default, after a short `--drain-delay`.
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(20);
/// Time for calls already on the wire to arrive.
const SHUTDOWN_QUIET: Duration = Duration::from_secs(1);

pub struct Settings {
    pub access: Access,
    pub tls: Option<watch::Receiver<Tls>>,
    /// What gRPC health reports.
    pub ready: watch::Receiver<bool>,
    pub max_connection_age: Option<Duration>,
}

/// Serves until `shutdown`, then finishes the calls in flight.
pub async fn serve(
    mut listener: TcpListener,
    engine: Engine,
    settings: Settings,
    shutdown: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let discovery = discovery::routes(settings.ready).await?;
    let server = Arc::new(Server {
        services: Arc::new(Services::new(Api::new(engine), discovery, settings.access)?),
        tls: settings.tls,
        max_connection_age: settings.max_connection_age,
        closing: CancellationToken::new(),
    });

    let connections = TaskTracker::new();
    let mut shutdown = pin!(shutdown);
    let mut was_full = false;
    loop {
        let (tcp, address) = tokio::select! {
            accepted = Listener::accept(&mut listener) => accepted,
            () = &mut shutdown => break,
        };
        let is_full = connections.len() >= MAX_CONNECTIONS;
        if !is_full {
            let connection = server.clone().connect(tcp);
            connections.spawn(async move {
                if let Err(error) = connection.await {
                    tracing::debug!(%address, %error, "a connection failed");
                }
            });
        } else if !was_full {
            tracing::warn!("closing new connections while {MAX_CONNECTIONS} are open");
        }
        was_full = is_full;
    }

    drop(listener);
    server.closing.cancel();
    connections.close();
    // A watch on health, or a client that ignores GOAWAY, keeps a connection open without a call.
    let finished = async {
        while timeout(SHUTDOWN_QUIET, connections.wait()).await.is_err()
            && !server.services.is_idle()
        {}
    };
    if timeout(SHUTDOWN_PATIENCE, finished).await.is_err() {
        tracing::warn!("stopping with calls unfinished after {SHUTDOWN_PATIENCE:?}");
    }
    Ok(())
}

struct Server {
    services: Arc<Services>,
    tls: Option<watch::Receiver<Tls>>,
    max_connection_age: Option<Duration>,
    closing: CancellationToken,
}

impl Server {
    async fn connect(self: Arc<Self>, tcp: TcpStream) -> io::Result<()> {
        tcp.set_nodelay(true)?;
        match self.tls.as_ref().map(|tls| tls.borrow().clone()) {
            Some(tls) => {
                let (stream, peer) = timeout(HANDSHAKE_PATIENCE, tls.accept(tcp)).await??;
                self.converse(stream, peer).await
            }
            None => {
                timeout(HANDSHAKE_PATIENCE, tcp.peek(&mut [0])).await??;
                self.converse(tcp, Peer::default()).await
            }
        }
    }

    async fn converse(
        self: Arc<Self>,
        mut stream: impl AsyncRead + AsyncWrite + Unpin,
        peer: Peer,
    ) -> io::Result<()> {
        let connection = Arc::new(Connection::new(self.services.clone(), peer));
        let retiring = connection.retiring.clone();
        let service = service_fn(move |request: Request<Incoming>| {
            let connection = connection.clone();
            async move {
                Ok::<_, Infallible>(match request.uri().path() {
                    stream::PATH => stream::open(connection, request),
                    _ => connection.answer(request).await,
                })
            }
        });
        let mut conversation =
            Box::pin(http2().serve_connection(TokioIo::new(&mut stream), service));
        tokio::select! {
            result = &mut conversation => return result.map_err(io::Error::other),
            () = self.retirement() => conversation.as_mut().graceful_shutdown(),
        }
        retiring.cancel();
        conversation.await.map_err(io::Error::other)?;
        // Closing while the client still sends would reset the connection, and the client could
        // lose the last replies.
        let _ = timeout(SHUTDOWN_QUIET, copy(&mut stream, &mut sink())).await;
        Ok(())
    }

    /// Resolves when a connection that opens now should be asked to go away.
    async fn retirement(&self) {
        let old = async {
            match self.max_connection_age {
                // Connections made together must not all reconnect together.
                Some(age) => sleep(age.mul_f64(rand::random_range(0.9..1.0))).await,
                None => future::pending().await,
            }
        };
        // This future is polled whenever the connection is. A child token has a lock of its own, so
        // connections do not contend for the parent's lock.
        self.closing.child_token().run_until_cancelled(old).await;
    }
}

fn http2() -> http2::Builder<TokioExecutor> {
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder
        .timer(TokioTimer::new())
        .auto_date_header(false)
        .max_concurrent_streams(MAX_STREAMS)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .initial_stream_window_size(STREAM_WINDOW_BYTES as u32)
        .keep_alive_interval(KEEP_ALIVE)
        .keep_alive_timeout(KEEP_ALIVE)
        // Under overload, deadlines and early refusals reset many streams. With the usual bounds
        // that would close the connection, and lose the Commits on it.
        .max_pending_accept_reset_streams(MAX_STREAMS as usize)
        .max_local_error_reset_streams(None);
    builder
}
