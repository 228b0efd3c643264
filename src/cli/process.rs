//! What every long-running command needs: listening sockets, open files, and the signal to stop.

use std::{io, net::SocketAddr};

use anyhow::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    net::{TcpListener, TcpSocket},
    signal::unix::{SignalKind, signal},
};

/// Binds the address, and prints `Listening for PURPOSE on ADDRESS` with the port that it got.
pub fn listen(purpose: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    let listener =
        bind(address).with_context(|| format!("cannot listen for {purpose} on {address}"))?;
    println!("Listening for {purpose} on {}", listener.local_addr()?);
    Ok(listener)
}

/// `TcpListener::bind` queues only 128 connections, and a burst of more has some of them reset.
fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    const BACKLOG: u32 = 8192;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// The usual soft limit of 1,024 open files is far below the connections that we accept.
pub fn raise_open_files_limit(connections: usize, files_for_each: usize) {
    /// For the store, the ops port and the files that are read.
    const OTHER_FILES: u64 = 256;
    let needed = (connections * files_for_each) as u64 + OTHER_FILES;
    let Rlimit { current: Some(soft), maximum } = getrlimit(Resource::Nofile) else { return };
    let raised = maximum.unwrap_or(needed).max(soft);
    let is_raised = setrlimit(Resource::Nofile, Rlimit { current: Some(raised), maximum }).is_ok();
    let limit = if is_raised { raised } else { soft };
    if limit < needed {
        tracing::warn!(
            "this process may open only {limit} files, and {connections} connections need \
             {needed}: raise the hard limit (ulimit -Hn)"
        );
    }
}

/// Resolves on SIGTERM or SIGINT. The signals are caught from the moment that this function is
/// called, so call it before listening.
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
