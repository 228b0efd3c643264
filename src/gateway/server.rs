//! Accepts connections, and drains them at the end.

use std::{net::IpAddr, pin::pin, sync::Arc};

use axum::serve::Listener;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{net::TcpListener, sync::Semaphore, time::timeout};
use tokio_util::sync::CancellationToken;

use super::{Gateway, buffer::MAX_FRAME_BYTES, socket::ClientSocket};

/// Further clients wait in the listen queue.
pub const MAX_CONNECTIONS: usize = 10_000;

impl Gateway {
    /// Serves until `stop`, then lets what is under way finish and commit.
    pub async fn serve(self, listener: TcpListener, stop: impl Future<Output = ()>) {
        let gateway = Arc::new(self);
        let draining = CancellationToken::new();
        tokio::select! {
            () = gateway.accept(listener, &draining) => {}
            () = stop => {}
        }

        tracing::info!("draining");
        draining.cancel();
        gateway.tasks.close();
        let finished = async {
            gateway.tasks.wait().await;
            gateway.ledger.withdrawn().await;
        };
        if timeout(gateway.settings.drain_timeout, finished).await.is_err() {
            tracing::warn!("--drain-timeout has passed: any attempt still running is abandoned");
        }
    }

    async fn accept(self: &Arc<Self>, mut listener: TcpListener, draining: &CancellationToken) {
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Ok(place) = places.clone().acquire_owned().await {
            let (stream, peer) = Listener::accept(&mut listener).await;
            let socket = ClientSocket::new(
                stream,
                self.settings.client_timeout,
                self.response_budget.clone(),
                place,
            );
            self.tasks.spawn(self.clone().converse(socket, peer.ip(), draining.clone()));
        }
    }

    async fn converse(
        self: Arc<Self>,
        socket: ClientSocket,
        peer: IpAddr,
        draining: CancellationToken,
    ) {
        let service = service_fn(|request| self.clone().handle(request, peer));
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(self.settings.client_timeout)
            .max_header_size(MAX_FRAME_BYTES)
            .max_buf_size(MAX_FRAME_BYTES)
            .serve_connection(TokioIo::new(socket), service)
            .with_upgrades();
        let mut connection = pin!(connection);
        let ended = tokio::select! {
            ended = connection.as_mut() => ended,
            () = draining.cancelled() => {
                connection.as_mut().graceful_shutdown();
                connection.await
            }
        };
        if let Err(error) = ended {
            tracing::debug!(%error, "a client's connection ended early");
        }
    }
}
