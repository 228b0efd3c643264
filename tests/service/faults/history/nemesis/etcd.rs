//! The faults of a ledger on etcd.

use rand::random_range;

use super::{Nemesis, ReplicaFault, a_while};
use crate::faults::site::{MEMBERS, Outage, Site};
use crate::support::Cluster;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Replica(ReplicaFault),
    Leader(Outage),
    Follower(Outage),
    KillTwoMembers,
    KillEverything,
}

const FAULTS: [Fault; 12] = [
    Fault::Replica(ReplicaFault::Killed),
    Fault::Leader(Outage::Frozen),
    Fault::Replica(ReplicaFault::Deafened),
    Fault::Follower(Outage::Killed),
    Fault::Leader(Outage::CutOff),
    Fault::Replica(ReplicaFault::Frozen),
    Fault::KillTwoMembers,
    Fault::Follower(Outage::Frozen),
    Fault::Replica(ReplicaFault::CutOff),
    Fault::Leader(Outage::Killed),
    Fault::Follower(Outage::CutOff),
    Fault::KillEverything,
];

impl Nemesis for Site {
    type Fault = Fault;
    const FAULTS: &[Fault] = &FAULTS;

    fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    async fn inflict(&mut self, fault: Fault) {
        let Site { cluster, network } = self;
        let leader = cluster.etcd().leader();
        let follower = (leader + random_range(1..MEMBERS)) % MEMBERS;
        match fault {
            Fault::Replica(fault) => fault.inflict(cluster, network).await,
            Fault::Leader(outage) | Fault::Follower(outage) => {
                let member = if matches!(fault, Fault::Leader(_)) { leader } else { follower };
                self.begin(outage, member);
                a_while().await;
                self.end(outage, member);
            }
            Fault::KillTwoMembers => {
                let survivor = random_range(0..MEMBERS);
                let victims = || (0..MEMBERS).filter(|member| *member != survivor);
                victims().for_each(|member| cluster.etcd().kill(member));
                a_while().await;
                victims().for_each(|member| cluster.etcd().restart(member));
            }
            Fault::KillEverything => {
                (0..MEMBERS).for_each(|member| cluster.etcd().kill(member));
                cluster.replicas.iter_mut().for_each(|replica| replica.process.kill());
                cluster.etcd().restart_all();
                for replica in &mut cluster.replicas {
                    replica.restart().await;
                }
            }
        }
        self.network.heal();
    }
}
