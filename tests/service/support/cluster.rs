//! Replicas that share one store and one policy file.

use std::{fs, ops::Deref, path::PathBuf};

use tempfile::TempDir;
use tonic::transport::Channel;

use super::{Etcd, Launch, Replica, Schema};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Store {
    Etcd,
    Postgres,
    Embedded,
}

/// Where a cluster's ledger is.
enum Place {
    Etcd(Etcd),
    Postgres(Schema),
    Embedded,
}

/// Dereferences to its first replica.
pub struct Cluster {
    // Fields drop in order: the replicas go before their store and their files.
    pub replicas: Vec<Replica>,
    place: Place,
    folder: TempDir,
}

impl Cluster {
    /// Starts so many replicas on a new ledger, or one if it is in the embedded store.
    pub async fn start(store: Store, replicas: usize, policy: &str) -> Self {
        let replicas = if store == Store::Embedded { 1 } else { replicas };
        Self::on(store, policy).with_replicas(replicas).await
    }

    /// A new ledger without replicas, for those that need flags of their own: see [`Self::add`].
    pub fn on(store: Store, policy: &str) -> Self {
        match store {
            Store::Etcd => Self::at(Place::Etcd(Etcd::start()), policy),
            Store::Postgres => Self::in_schema(Schema::shared(), policy),
            Store::Embedded => Self::at(Place::Embedded, policy),
        }
    }

    /// Like [`Self::on`], in this etcd. No etcd means the embedded store.
    pub fn without_replicas(etcd: Option<Etcd>, policy: &str) -> Self {
        Self::at(etcd.map_or(Place::Embedded, Place::Etcd), policy)
    }

    /// Like [`Self::on`], in this schema.
    pub fn in_schema(schema: Schema, policy: &str) -> Self {
        Self::at(Place::Postgres(schema), policy)
    }

    fn at(place: Place, policy: &str) -> Self {
        let cluster = Self { replicas: Vec::new(), place, folder: TempDir::new().unwrap() };
        cluster.write_policy(policy);
        cluster
    }

    /// Starts so many replicas at once.
    pub async fn with_replicas(mut self, replicas: usize) -> Self {
        self.replicas = (0..replicas).map(|_| Replica::spawn(self.serve())).collect();
        for replica in &mut self.replicas {
            replica.ready().await;
        }
        self
    }

    /// `semel serve` with this cluster's store and policy.
    pub fn serve(&self) -> Launch {
        self.store_flags(self.serve_policy())
    }

    /// Adds the flags that name this cluster's store to any command.
    pub fn store_flags(&self, launch: Launch) -> Launch {
        match &self.place {
            Place::Etcd(etcd) => launch.flag("--etcd", etcd.urls().join(",")),
            Place::Postgres(Schema { url, name, .. }) => {
                launch.env("SEMEL_POSTGRES", url).flag("--postgres-schema", name)
            }
            Place::Embedded => launch.flag("--data-dir", self.data_dir()),
        }
    }

    /// Like [`Self::serve`], reaching etcd at other URLs, such as a proxy's.
    pub fn serve_through(&self, urls: &[String]) -> Launch {
        self.serve_policy().flag("--etcd", urls.join(","))
    }

    /// Starts one more replica, usually from [`Self::serve`] with more flags.
    pub async fn add(&mut self, launch: Launch) {
        self.replicas.push(Replica::start(launch).await);
    }

    /// Wraps around, so that a test of several replicas runs on the embedded store too.
    pub fn replica(&self, index: usize) -> &Replica {
        &self.replicas[index % self.replicas.len()]
    }

    pub fn channels(&self) -> Vec<Channel> {
        self.replicas.iter().map(Replica::channel).collect()
    }

    pub fn etcd(&self) -> &Etcd {
        let Place::Etcd(etcd) = &self.place else { panic!("the cluster is not on etcd") };
        etcd
    }

    pub fn schema(&self) -> &Schema {
        let Place::Postgres(schema) = &self.place else {
            panic!("the cluster is not on PostgreSQL")
        };
        schema
    }

    /// Replaces the policy file in one step. The replicas notice in their own time.
    pub fn write_policy(&self, policy: &str) {
        let draft = self.folder.path().join("draft");
        fs::write(&draft, policy).unwrap();
        fs::rename(draft, self.policy_file()).unwrap();
    }

    pub fn policy_file(&self) -> PathBuf {
        self.folder.path().join("policy.toml")
    }

    /// The embedded store's folder.
    pub fn data_dir(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    fn serve_policy(&self) -> Launch {
        Launch::new("serve").flag("--policy", self.policy_file())
    }
}

impl Deref for Cluster {
    type Target = Replica;

    fn deref(&self) -> &Replica {
        &self.replicas[0]
    }
}
