//! Replicas and three etcd members, on a network that can be partitioned.

use super::network::{Network, Node};
use crate::support::{Cluster, Etcd, request};

pub const MEMBERS: usize = 3;

/// Its proxies are tasks, so a test needs the multi-threaded runtime: waiting for etcd blocks.
pub struct Site {
    pub cluster: Cluster,
    pub network: Network,
}

/// What can happen to one member.
#[derive(Clone, Copy, Debug)]
pub enum Outage {
    Killed,
    Frozen,
    /// From its peers. Replicas still reach it.
    CutOff,
}

impl Outage {
    pub const ALL: [Self; 3] = [Self::Killed, Self::Frozen, Self::CutOff];
}

impl Site {
    pub async fn start(replicas: usize, policy: &str) -> Self {
        let network = Network::default();
        let flags = ["--snapshot-count=5000", "--auto-compaction-retention=1m"];
        let mut etcd = Etcd::stopped(MEMBERS, &flags);
        for member in 0..MEMBERS {
            etcd.put_behind(member, |url| network.peer_link(Node::Member(member), url));
        }
        etcd.restart_all();

        let urls = etcd.urls();
        let mut cluster = Cluster::without_replicas(Some(etcd), policy);
        for replica in (0..replicas).map(Node::Replica) {
            let link = |(member, url): (Node, &String)| network.link(replica, member, url);
            let links: Vec<_> = members().zip(&urls).map(link).collect();
            cluster.add(cluster.serve_through(&links)).await;
        }
        Self { cluster, network }
    }

    /// Hides the other members from a replica until it uses this one.
    pub async fn steer(&self, replica: usize, member: usize) {
        let others = members().filter(|other| *other != Node::Member(member));
        self.network.separate(Node::Replica(replica), others);
        self.cluster.replica(replica).acquire(&request(&rand::random::<u64>().to_string())).await;
        self.network.heal();
    }

    pub fn begin(&self, outage: Outage, member: usize) {
        match outage {
            Outage::Killed => self.cluster.etcd().kill(member),
            Outage::Frozen => self.cluster.etcd().freeze(member),
            Outage::CutOff => self.network.separate(Node::Member(member), members()),
        }
    }

    pub fn end(&self, outage: Outage, member: usize) {
        match outage {
            Outage::Killed => self.cluster.etcd().restart(member),
            Outage::Frozen => self.cluster.etcd().thaw(member),
            Outage::CutOff => self.network.heal(),
        }
    }
}

pub fn members() -> impl Iterator<Item = Node> {
    (0..MEMBERS).map(Node::Member)
}
