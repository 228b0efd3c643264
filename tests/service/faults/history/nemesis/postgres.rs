//! The faults of a ledger on a PostgreSQL primary and its synchronous standby.

use std::{sync::Arc, time::Duration};

use test_servers::postgres::url_of;
use tokio::time::sleep;

use super::{Nemesis, ReplicaFault, a_while};
use crate::faults::{
    network::{Network, Node},
    site::Outage,
};
use crate::support::{Cluster, Postgres, Schema};

const REPLICAS: usize = 3;
/// Long enough for replicas to give up on the old primary and find the new one.
const FAILOVER: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Replica(ReplicaFault),
    /// If it is cut off, then from the replicas.
    Primary(Outage),
    Standby(Outage),
    /// The standby is promoted while this lasts. A primary that is cut off from its standby runs
    /// on, and the replicas still reach it.
    Failover(Outage),
    KillEverything,
}

pub struct PostgresSite {
    cluster: Cluster,
    network: Network,
    /// Each is the network's member of that number.
    servers: [Arc<Postgres>; 2],
    primary: usize,
}

impl PostgresSite {
    pub async fn start(policy: &str) -> Self {
        let first = Postgres::start_with(&[
            "synchronous_commit = off",
            "wal_keep_size = 512MB",
            "wal_retrieve_retry_interval = 200ms",
        ]);
        let cluster = Cluster::in_schema(Schema::on(&first), policy);
        let servers = [first, Arc::new(Postgres::without_data())];
        let mut site = Self { cluster, network: Network::default(), servers, primary: 0 };
        site.make_standby();
        for replica in (0..REPLICAS).map(Node::Replica) {
            let url = url_of(&[0, 1].map(|server| site.link(replica, server)));
            site.cluster.add(site.cluster.serve().env("SEMEL_POSTGRES", url)).await;
        }
        site
    }

    /// A port by which a node reaches a server.
    fn link(&self, from: Node, server: usize) -> u16 {
        let address = format!("127.0.0.1:{}", self.servers[server].port());
        let url = self.network.link(from, Node::Member(server), &address);
        url.rsplit(':').next().unwrap().parse().unwrap()
    }

    fn standby(&self) -> usize {
        1 - self.primary
    }

    /// Makes the other server a synchronous standby, which has everything once this returns.
    fn make_standby(&self) {
        let (primary, port) =
            (&self.servers[self.primary], self.link(Node::Member(self.standby()), self.primary));
        self.servers[self.standby()].follow(primary, port);
        wait_for_standbys(primary, "*");
        primary.await_sql("select bool_or(sync_state = 'sync') from pg_stat_replication");
        primary.sql("set synchronous_commit = on; select pg_logical_emit_message(true, '', '')");
    }

    fn begin(&self, outage: Outage, server: usize, cut_from: impl IntoIterator<Item = Node>) {
        match outage {
            Outage::Killed => self.servers[server].kill(),
            Outage::Frozen => self.servers[server].freeze(),
            Outage::CutOff => self.network.separate(Node::Member(server), cut_from),
        }
    }

    fn end(&self, outage: Outage, server: usize) {
        match outage {
            Outage::Killed => self.servers[server].restart(),
            Outage::Frozen => self.servers[server].thaw(),
            Outage::CutOff => self.network.heal(),
        }
    }

    async fn fail_over(&mut self, outage: Outage) {
        let (old, new) = (self.primary, self.standby());
        // The standby falls behind first, so that the old primary has writes which it never gets.
        self.network.separate(Node::Member(old), [Node::Member(new)]);
        a_while().await;
        self.begin(outage, old, []);
        wait_for_standbys(&self.servers[new], "");
        self.servers[new].promote();
        self.primary = new;
        sleep(FAILOVER).await;

        // The old primary comes back, with those writes, before anyone has told it.
        self.end(outage, old);
        self.network.heal();
        a_while().await;
        self.make_standby();
    }
}

impl Nemesis for PostgresSite {
    type Fault = Fault;
    const FAULTS: &[Fault] = &[
        Fault::Replica(ReplicaFault::Killed),
        Fault::Primary(Outage::Killed),
        Fault::Failover(Outage::CutOff),
        Fault::Replica(ReplicaFault::Deafened),
        Fault::Standby(Outage::Frozen),
        Fault::Primary(Outage::Frozen),
        Fault::Failover(Outage::Killed),
        Fault::Replica(ReplicaFault::Frozen),
        Fault::Standby(Outage::Killed),
        Fault::Primary(Outage::CutOff),
        Fault::Failover(Outage::Frozen),
        Fault::Replica(ReplicaFault::CutOff),
        Fault::Standby(Outage::CutOff),
        Fault::KillEverything,
    ];

    fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    async fn inflict(&mut self, fault: Fault) {
        match fault {
            Fault::Replica(fault) => fault.inflict(&mut self.cluster, &self.network).await,
            Fault::Primary(outage) => {
                self.begin(outage, self.primary, (0..REPLICAS).map(Node::Replica));
                a_while().await;
                self.end(outage, self.primary);
            }
            Fault::Standby(outage) => {
                self.begin(outage, self.standby(), [Node::Member(self.primary)]);
                a_while().await;
                self.end(outage, self.standby());
            }
            Fault::Failover(outage) => self.fail_over(outage).await,
            Fault::KillEverything => {
                self.servers.iter().for_each(|server| server.kill());
                self.cluster.replicas.iter_mut().for_each(|replica| replica.process.kill());
                self.servers.iter().for_each(|server| server.restart());
                for replica in &mut self.cluster.replicas {
                    replica.restart().await;
                }
            }
        }
    }
}

fn wait_for_standbys(server: &Postgres, names: &str) {
    server.sql(&format!(
        "alter system set synchronous_standby_names = '{names}'; select pg_reload_conf()"
    ));
}
