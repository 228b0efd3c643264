//! TCP proxies on loopback, whose links can be cut.
//!
//! A cut link holds its bytes back and delivers them when it heals, as TCP does after lost
//! packets. So neither end is told, and a request can arrive long after its sender gave up.

use std::{
    collections::HashSet,
    io,
    net::Ipv4Addr,
    sync::{Arc, Mutex, OnceLock},
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::watch,
};

use crate::support::free_port;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    Replica(usize),
    Member(usize),
}

#[derive(Clone, Default)]
pub struct Network {
    /// Nothing passes from the first of a pair to the second.
    cuts: watch::Sender<HashSet<(Node, Node)>>,
    /// The URLs that members advertise to their peers.
    peers: Arc<Mutex<Vec<(Node, String)>>>,
}

impl Network {
    /// A URL by which one node reaches another's `url`.
    pub fn link(&self, from: Node, to: Node, url: &str) -> String {
        self.proxy(Some(from), to, url)
    }

    /// A URL by which all its peers reach a member.
    pub fn peer_link(&self, member: Node, url: &str) -> String {
        let advertised = self.proxy(None, member, url);
        self.peers.lock().unwrap().push((member, advertised.clone()));
        advertised
    }

    /// Cuts one direction only.
    pub fn cut(&self, from: Node, to: Node) {
        self.cuts.send_modify(|cuts| _ = cuts.insert((from, to)));
    }

    pub fn separate(&self, node: Node, others: impl IntoIterator<Item = Node>) {
        for other in others {
            self.cut(node, other);
            self.cut(other, node);
        }
    }

    pub fn heal(&self) {
        self.cuts.send_modify(HashSet::clear);
    }

    fn proxy(&self, from: Option<Node>, to: Node, url: &str) -> String {
        let (listener, proxy_url) = listen();
        let (network, address) = (self.clone(), url.trim_start_matches("http://").to_owned());
        tokio::spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                tokio::spawn(network.clone().connect(near, from, to, address.clone()));
            }
        });
        proxy_url
    }

    async fn connect(
        self,
        mut near: TcpStream,
        from: Option<Node>,
        to: Node,
        address: String,
    ) -> io::Result<()> {
        let mut far = TcpStream::connect(address).await?;
        near.set_nodelay(true)?;
        far.set_nodelay(true)?;
        let ((near_in, near_out), (far_in, far_out)) = (near.split(), far.split());
        let from = from.map_or_else(OnceLock::new, OnceLock::from);
        let outward = |bytes: &[u8]| {
            if from.get().is_none() {
                from.set(self.sender_of(bytes)?).unwrap();
            }
            Some((*from.get()?, to))
        };
        let homeward = |_: &[u8]| Some((to, *from.get()?));
        tokio::select! {
            ended = self.carry(near_in, far_out, outward) => ended,
            ended = self.carry(far_in, near_out, homeward) => ended,
        }
    }

    /// Every Raft request has its sender's advertised URL in the header `X-PeerURLs`.
    fn sender_of(&self, request: &[u8]) -> Option<Node> {
        let peers = self.peers.lock().unwrap();
        let is_named = |url: &str| memchr::memmem::find(request, url.as_bytes()).is_some();
        peers.iter().find(|(_, url)| is_named(url)).map(|(member, _)| *member)
    }

    async fn carry(
        &self,
        mut source: ReadHalf<'_>,
        mut sink: WriteHalf<'_>,
        direction: impl Fn(&[u8]) -> Option<(Node, Node)>,
    ) -> io::Result<()> {
        let (mut buffer, mut cuts) = (vec![0; 64 << 10], self.cuts.subscribe());
        loop {
            let length = source.read(&mut buffer).await.unwrap_or(0);
            if let Some(direction) = direction(&buffer[..length]) {
                cuts.wait_for(|cuts| !cuts.contains(&direction)).await.unwrap();
            }
            if length == 0 {
                return Ok(());
            }
            sink.write_all(&buffer[..length]).await?;
        }
    }
}

/// A listener on loopback, and its URL.
pub fn listen() -> (TcpListener, String) {
    let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, free_port())).unwrap();
    listener.set_nonblocking(true).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (TcpListener::from_std(listener).unwrap(), url)
}
