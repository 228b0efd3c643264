//! One `semel serve` on loopback ports of its own.

use std::net::{Ipv4Addr, SocketAddr};

use rustix::process::Signal;
use semel::proto::{admin_client::AdminClient, ledger_client::LedgerClient};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tonic::transport::{Channel, Endpoint};

use super::{Launch, Process, eventually, free_port};

pub struct Replica {
    pub process: Process,
    /// Where it serves gRPC.
    pub address: SocketAddr,
    pub ops_address: SocketAddr,
    launch: Launch,
    channel: Channel,
}

impl Replica {
    /// Starts `launch`, a `serve` without its listening flags, and waits until it is ready.
    pub async fn start(launch: Launch) -> Self {
        let mut replica = Self::spawn(launch);
        replica.ready().await;
        replica
    }

    /// Like [`Self::start`], without the wait.
    pub fn spawn(launch: Launch) -> Self {
        let [address, ops_address] =
            [free_port(), free_port()].map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
        let launch = launch
            .flag("--listen", address.to_string())
            .flag("--ops-listen", ops_address.to_string());
        Self { process: launch.spawn(), address, ops_address, launch, channel: connect(address) }
    }

    /// Waits for `/readyz`.
    pub async fn ready(&mut self) {
        eventually("the replica is ready", async || {
            assert!(!self.process.has_exited(), "the replica has exited");
            matches!(self.ops_get("/readyz").await, Some((200, _)))
        })
        .await;
    }

    /// Sends SIGKILL if the process still runs, starts it on the same ports and waits until it is
    /// ready.
    pub async fn restart(&mut self) {
        self.process.kill();
        self.process = self.launch.spawn();
        self.channel = connect(self.address);
        self.ready().await;
    }

    /// Stops the process as an operator would, and starts a changed command on the same ports.
    pub async fn replace(&mut self, change: impl FnOnce(Launch) -> Launch) {
        self.process.signal(Signal::TERM);
        assert!(self.process.exit().await.success());
        self.launch = change(self.launch.clone());
        self.restart().await;
    }

    pub fn channel(&self) -> Channel {
        self.channel.clone()
    }

    pub fn ledger(&self) -> LedgerClient<Channel> {
        LedgerClient::new(self.channel())
    }

    pub fn admin(&self) -> AdminClient<Channel> {
        AdminClient::new(self.channel())
    }

    /// The status and body of a GET on the ops port, or `None` if nothing answers.
    pub async fn ops_get(&self, path: &str) -> Option<(u16, String)> {
        let mut stream = TcpStream::connect(self.ops_address).await.ok()?;
        // HTTP/1.0 has no chunks, and ends its answer by closing the connection.
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.ok()?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer).await.ok()?;
        let (head, body) = answer.split_once("\r\n\r\n")?;
        Some((head.split(' ').nth(1)?.parse().ok()?, body.to_owned()))
    }
}

fn connect(address: SocketAddr) -> Channel {
    Endpoint::from_shared(format!("http://{address}")).unwrap().connect_lazy()
}
