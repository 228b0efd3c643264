//! Exports an embedded store that a replica has open.
//!
//! Only one process can open the file, so the replica makes the export and sends it over a local
//! socket: first its estimated size, then the export itself. The socket is in Linux's abstract
//! namespace, which leaves nothing in the data folder to get in the way of copying it. Such a
//! socket has no permissions, so each end checks who the other is.

use std::{
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
};

use crate::{store::Store, transfer};

const ROOT: u32 = 0;
/// The pause after a failed accept, as happens while the process may open no more files.
const ACCEPT_PAUSE: Duration = Duration::from_secs(1);

/// Serves exports one at a time, for as long as the process runs.
pub fn offer(folder: &Path, store: Arc<dyn Store>) {
    let listener = match socket_of(folder).and_then(UnixListener::bind) {
        Ok(listener) => listener,
        Err(error) => {
            return tracing::info!(%error, "this store can be exported only while it is stopped");
        }
    };
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => match send(&*store, stream).await {
                    Ok(records) => tracing::info!(target: "audit", records, "exported the ledger"),
                    Err(error) => tracing::warn!(error = format!("{error:#}"), "an export failed"),
                },
                Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
            }
        }
    });
}

async fn send(store: &dyn Store, mut stream: UnixStream) -> Result<u64> {
    let user = stream.peer_cred()?.uid();
    ensure!([own_user(), ROOT].contains(&user), "the user {user} may not read this ledger");
    stream.write_u64(store.fullness().await?.used).await?;
    Ok(transfer::export(store, stream, &drop).await?.records)
}

/// The export and its estimated size, or `None` if no replica offers one.
pub async fn request(folder: &Path) -> Result<Option<(UnixStream, u64)>> {
    let Ok(mut stream) = UnixStream::connect(socket_of(folder)?).await else { return Ok(None) };
    let user = stream.peer_cred()?.uid();
    let owner = folder.join("ledger.lock").metadata()?.uid();
    ensure!([own_user(), owner, ROOT].contains(&user), "the user {user} poses as its replica");
    let size = stream.read_u64().await;
    let size =
        size.context("its replica refused; run this as the replica's user, and see its log")?;
    Ok(Some((stream, size)))
}

fn socket_of(folder: &Path) -> io::Result<PathBuf> {
    let folder = folder.metadata()?;
    Ok(format!("\0semel-export-{}-{}", folder.dev(), folder.ino()).into())
}

fn own_user() -> u32 {
    rustix::process::geteuid().as_raw()
}
