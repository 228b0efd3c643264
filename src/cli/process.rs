//! What every long-running command needs: listening sockets, and the signal to stop.

use std::{io, net::SocketAddr};

use anyhow::Context;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};

/// Binds the address, and prints `Listening for PURPOSE on ADDRESS` with the port that it got.
pub async fn listen(purpose: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    let listener = TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen for {purpose} on {address}"))?;
    println!("Listening for {purpose} on {}", listener.local_addr()?);
    Ok(listener)
}

/// Resolves on SIGTERM or SIGINT. Both are caught from this call on, so make it before listening.
pub fn shutdown_signal() -> io::Result<impl Future<Output = ()> + Send + 'static> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
