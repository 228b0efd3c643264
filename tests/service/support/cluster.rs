//! Replicas that share one store and one policy file.

use std::{fs, ops::Deref, path::PathBuf};

use tempfile::TempDir;
use tonic::transport::Channel;

use super::{Etcd, Launch, Replica};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Store {
    Etcd,
    Embedded,
}

/// Dereferences to its first replica.
pub struct Cluster {
    // Fields drop in order: the replicas go before their store and their files.
    pub replicas: Vec<Replica>,
    etcd: Option<Etcd>,
    folder: TempDir,
}

impl Cluster {
    /// Starts so many replicas on a new etcd, or one on the embedded store.
    pub async fn start(store: Store, replicas: usize, policy: &str) -> Self {
        let mut cluster = Self::without_replicas((store == Store::Etcd).then(Etcd::start), policy);
        let replicas = if store == Store::Etcd { replicas } else { 1 };
        cluster.replicas = (0..replicas).map(|_| Replica::spawn(cluster.serve())).collect();
        for replica in &mut cluster.replicas {
            replica.ready().await;
        }
        cluster
    }

    /// For replicas that need flags of their own: see [`Self::add`]. No etcd means the embedded
    /// store.
    pub fn without_replicas(etcd: Option<Etcd>, policy: &str) -> Self {
        let cluster = Self { replicas: Vec::new(), etcd, folder: TempDir::new().unwrap() };
        cluster.write_policy(policy);
        cluster
    }

    /// `semel serve` with this cluster's store and policy.
    pub fn serve(&self) -> Launch {
        match &self.etcd {
            Some(etcd) => self.serve_through(&etcd.urls()),
            None => self.serve_policy().flag("--data-dir", self.data_dir()),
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
        self.etcd.as_ref().expect("the cluster is on etcd")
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
