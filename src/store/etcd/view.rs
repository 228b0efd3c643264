//! Reads etcd as it was at one revision.

use std::sync::Arc;

use async_trait::async_trait;

use super::MISSHAPEN;
use super::cluster::{Cluster, Effect};
use super::request_error::{Kind, RequestError};
use super::session::Session;
use super::txn::Keyspace;
use crate::store::{Entry, Error, LeaseId, Read, Revision, View};

/// etcd takes the revision 0 to mean its latest.
pub const LATEST: Revision = 0;

const COMPACTED: &str = "etcd compacted its history while that history was being read; \
    give etcd a longer --auto-compaction-retention";

pub struct EtcdView {
    pub cluster: Arc<Cluster>,
    pub keys: Keyspace,
    pub revision: Revision,
}

#[async_trait]
impl View for EtcdView {
    fn revision(&self) -> Revision {
        self.revision
    }

    async fn read(&self, read: Read) -> Result<Vec<Entry>, Error> {
        let request = |session: &Session| {
            let (mut kv, (key, options)) = (session.kv(), self.keys.range(&read));
            async move { kv.get(key, Some(options.with_revision(self.revision))).await }
        };
        let found = match self.cluster.call(Effect::Reads, request).await {
            Err(RequestError { kind: Kind::Compacted, .. }) => {
                return Err(Error::Unavailable(COMPACTED.into()));
            }
            answer => answer?.0.kvs,
        };
        let entries: Option<_> = found.into_iter().map(|stored| self.keys.entry(stored)).collect();
        entries.ok_or_else(|| Error::Unavailable(MISSHAPEN.into()))
    }

    async fn seconds_left(&self, lease: LeaseId) -> Result<u64, Error> {
        let request = |session: &Session| {
            let mut leases = session.client.lease_client();
            async move { leases.time_to_live(lease.0, None).await }
        };
        // etcd rounds down, and gives -1 for a lease that has ended.
        let rounded_down = self.cluster.call(Effect::Reads, request).await?.ttl();
        Ok((rounded_down + 1).try_into().unwrap_or(0))
    }
}
