//! The faults that a history is recorded under.

mod etcd;
mod postgres;

use std::{fmt::Debug, time::Duration};

use rand::random_range;
use rustix::process::Signal;
use tokio::time::sleep;

pub use self::postgres::PostgresSite;
use crate::faults::{
    network::{Network, Node},
    site::members,
};
use crate::support::Cluster;

/// Replicas and a store, and what can be done to them.
pub trait Nemesis {
    type Fault: Copy + Debug + 'static;
    const FAULTS: &[Self::Fault];

    fn cluster(&self) -> &Cluster;

    /// Makes the fault, lets it last for a while, and repairs it.
    async fn inflict(&mut self, fault: Self::Fault);
}

#[derive(Clone, Copy, Debug)]
pub enum ReplicaFault {
    Killed,
    Frozen,
    /// Its writes arrive when the link heals, long after it gave up on them.
    CutOff,
    /// Its writes apply, and it hears nothing of them.
    Deafened,
}

impl ReplicaFault {
    async fn inflict(self, cluster: &mut Cluster, network: &Network) {
        let number = random_range(0..cluster.replicas.len());
        let (replica, node) = (&mut cluster.replicas[number], Node::Replica(number));
        match self {
            Self::Killed => replica.process.kill(),
            Self::Frozen => replica.process.signal(Signal::STOP),
            Self::CutOff => network.separate(node, members()),
            Self::Deafened => members().for_each(|member| network.cut(member, node)),
        }
        a_while().await;
        match self {
            Self::Killed => replica.restart().await,
            Self::Frozen => replica.process.signal(Signal::CONT),
            Self::CutOff | Self::Deafened => network.heal(),
        }
    }
}

async fn a_while() {
    sleep(Duration::from_millis(random_range(500..5000))).await;
}
