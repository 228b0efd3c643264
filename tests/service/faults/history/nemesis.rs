//! The faults that a history is recorded under.

use std::time::Duration;

use rand::random_range;
use rustix::process::Signal;
use tokio::time::sleep;

use crate::faults::{
    network::Node,
    site::{MEMBERS, Outage, Site, members},
};

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    KillReplica,
    FreezeReplica,
    /// Its Txns arrive when the link heals, long after it gave up on them.
    CutOffReplica,
    /// Its Txns apply, and it hears nothing of them.
    DeafenReplica,
    Leader(Outage),
    Follower(Outage),
    KillTwoMembers,
    KillEverything,
}

pub const FAULTS: [Fault; 12] = [
    Fault::KillReplica,
    Fault::Leader(Outage::Frozen),
    Fault::DeafenReplica,
    Fault::Follower(Outage::Killed),
    Fault::Leader(Outage::CutOff),
    Fault::FreezeReplica,
    Fault::KillTwoMembers,
    Fault::Follower(Outage::Frozen),
    Fault::CutOffReplica,
    Fault::Leader(Outage::Killed),
    Fault::Follower(Outage::CutOff),
    Fault::KillEverything,
];

impl Fault {
    /// Makes the fault, lets it last from half a second to five, and repairs it.
    pub async fn inflict(self, site: &mut Site) {
        let Site { cluster, network } = site;
        let lasts = || sleep(Duration::from_millis(random_range(500..5000)));
        let replica = random_range(0..cluster.replicas.len());
        let leader = cluster.etcd().leader();
        let follower = (leader + random_range(1..MEMBERS)) % MEMBERS;
        match self {
            Self::KillReplica => {
                cluster.replicas[replica].process.kill();
                lasts().await;
                cluster.replicas[replica].restart().await;
            }
            Self::FreezeReplica => {
                cluster.replicas[replica].process.signal(Signal::STOP);
                lasts().await;
                cluster.replicas[replica].process.signal(Signal::CONT);
            }
            Self::CutOffReplica => {
                network.separate(Node::Replica(replica), members());
                lasts().await;
            }
            Self::DeafenReplica => {
                members().for_each(|member| network.cut(member, Node::Replica(replica)));
                lasts().await;
            }
            Self::Leader(outage) | Self::Follower(outage) => {
                let member = if matches!(self, Self::Leader(_)) { leader } else { follower };
                site.begin(outage, member);
                lasts().await;
                site.end(outage, member);
            }
            Self::KillTwoMembers => {
                let survivor = random_range(0..MEMBERS);
                let victims = || (0..MEMBERS).filter(|member| *member != survivor);
                victims().for_each(|member| cluster.etcd().kill(member));
                lasts().await;
                victims().for_each(|member| cluster.etcd().restart(member));
            }
            Self::KillEverything => {
                (0..MEMBERS).for_each(|member| cluster.etcd().kill(member));
                cluster.replicas.iter_mut().for_each(|replica| replica.process.kill());
                cluster.etcd().restart_all();
                for replica in &mut cluster.replicas {
                    replica.restart().await;
                }
            }
        }
        site.network.heal();
    }
}
