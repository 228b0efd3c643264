//! A server process, with a folder of its own.

use std::{
    fs::{self, File},
    net::TcpListener,
    process::{Child, Command},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use tokio::time::{Instant, sleep};

const PATIENCE: Duration = Duration::from_secs(30);

/// Dropping it stops the process and deletes the folder.
pub struct Server {
    child: Child,
    folder: TempDir,
}

impl Server {
    /// Not in the system's temporary folder, which may be memory, where fsync is free.
    pub fn folder() -> Result<TempDir> {
        Ok(TempDir::with_prefix_in("semel-bench-", "/var/tmp")?)
    }

    /// Runs `command` in `folder`.
    pub fn start(command: &mut Command, folder: TempDir) -> Result<Self> {
        let log = File::create(folder.path().join("log"))?;
        let child = command.current_dir(&folder).stdout(log.try_clone()?).stderr(log).spawn();
        Ok(Self { child: child.with_context(|| format!("cannot start {command:?}"))?, folder })
    }

    /// Tries `connect` until it succeeds.
    pub async fn ready<T>(&mut self, connect: impl AsyncFn() -> Result<T>) -> Result<T> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match connect().await {
                Ok(connection) => return Ok(connection),
                Err(error) => ensure!(
                    Instant::now() < deadline && self.child.try_wait()?.is_none(),
                    "a server did not start: {error:#}\n{}",
                    fs::read_to_string(self.folder.path().join("log"))?
                ),
            }
            sleep(Duration::from_millis(50)).await;
        }
    }

    pub fn resident_mib(&self) -> Result<f64> {
        self.memory("VmRSS:")
    }

    pub fn peak_mib(&self) -> Result<f64> {
        self.memory("VmHWM:")
    }

    fn memory(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let kib = status.split_whitespace().skip_while(|word| *word != field).nth(1);
        Ok(kib.context("the server has exited")?.parse::<f64>()? / 1024.)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // SIGKILL would leave PostgreSQL's children and shared memory behind.
        let _ = Command::new("kill").args(["-INT", &self.child.id().to_string()]).status();
        let _ = self.child.wait();
    }
}

pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

pub async fn get(url: &str) -> Result<String> {
    Ok(reqwest::get(url).await?.error_for_status()?.text().await?)
}
