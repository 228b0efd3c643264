//! The store on etcd, 3.4 and later.

mod cluster;
mod follower;
mod inspect;
mod request_error;
mod session;
mod settings;
#[cfg(test)]
pub mod tests;
mod txn;
mod view;

use std::sync::{Arc, Once, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use etcd_client::proto::PbTxnResponse;
use etcd_client::{AlarmAction, AlarmType, StatusResponse, Txn};
use futures_util::future::try_join_all;

use self::cluster::{Cluster, Effect};
use self::follower::Follower;
pub use self::inspect::{EndpointReport, Inspection, MemberStatus};
use self::request_error::{Kind, RequestError};
use self::session::Session;
pub use self::settings::EtcdSettings;
use self::txn::Keyspace;
use self::view::{EtcdView, LATEST};
use super::{Error, Fullness, LeaseId, Revision, Seen, Step, StepResult, Store, View, rules};

/// etcd's default `--quota-backend-bytes`.
const DEFAULT_QUOTA: u64 = 2 << 30;
/// How long `changed` waits when it cannot watch, so that callers do not spin.
const BROKEN_WATCH_PAUSE: Duration = Duration::from_millis(250);
const MISSHAPEN: &str = "etcd's answer does not match the request";

pub struct Etcd {
    cluster: Arc<Cluster>,
    keys: Keyspace,
    follower: OnceLock<Follower>,
    size_is_hidden: Once,
}

impl Etcd {
    pub const STATUS_IS_HIDDEN: &str = "etcd 3.4.42 to 3.4.45, 3.5.28 to 3.5.31 and 3.6.0 to \
        3.6.11 tell only root their size, so new keys are not refused before etcd is full: \
        upgrade etcd";

    /// Checks the settings. Nothing connects until the first call.
    pub fn new(settings: EtcdSettings) -> anyhow::Result<Self> {
        settings.check()?;
        let keys = Keyspace::new(&settings.prefix);
        Ok(Self {
            cluster: Arc::new(Cluster::new(settings, keys.key(b""))),
            keys,
            follower: OnceLock::new(),
            size_is_hidden: Once::new(),
        })
    }

    fn view_at(&self, revision: Revision) -> EtcdView {
        EtcdView { cluster: self.cluster.clone(), keys: self.keys.clone(), revision }
    }

    /// Builds the Txn again for each try. Tries are rare, and keeping a copy would slow every call.
    async fn txn(
        &self,
        effect: Effect,
        build: impl Fn() -> Txn,
    ) -> Result<PbTxnResponse, RequestError> {
        let request = |session: &Session| {
            let (mut kv, txn) = (session.kv(), build());
            async move { kv.txn(txn).await }
        };
        Ok(self.cluster.call(effect, request).await?.0)
    }

    async fn read_flat(&self, steps: &[Step]) -> Result<Vec<StepResult>, Error> {
        let answer = self.txn(Effect::Reads, || self.keys.flat(steps)).await?;
        self.keys.flat_results(steps, answer).ok_or_else(|| Error::Unavailable(MISSHAPEN.into()))
    }

    /// Returns `Some` once there is reason to look at the key again, or `None` if the watch broke.
    async fn watch(&self, key: Bytes, seen: Seen) -> Option<()> {
        let session = self.cluster.session().await.ok()?;
        let watching = async {
            let mut watcher = session.client.watch_client().max_decoding_message_size(usize::MAX);
            let mut stream = watcher.watch(self.keys.key(&key), None).await.ok()?;
            let created = stream.message().await.ok()??;
            // The watch covers what follows its creation, and this read what came before. The read
            // also renews an expired token, which a refused watch does not.
            if rules::may_have_changed(self, &key, seen).await.ok()? {
                return Some(());
            }
            if created.canceled() {
                return None;
            }
            let notice = stream.message().await.ok()??;
            (!notice.events().is_empty()).then_some(())
        };
        session.ended.run_until_cancelled(watching).await.flatten()
    }

    async fn status(&self) -> Result<StatusResponse, RequestError> {
        let request = |session: &Session| {
            let mut maintenance = session.client.maintenance_client();
            async move { maintenance.status().await }
        };
        self.cluster.call(Effect::Reads, request).await
    }

    /// Asking takes a Raft entry, unlike [`Self::status`]. etcd 3.4.42, 3.5.28 and 3.6.9 let only
    /// root ask, and for any other user the answer is then empty.
    async fn alarms(&self) -> Result<Vec<AlarmType>, RequestError> {
        let request = |session: &Session| {
            let mut maintenance = session.client.maintenance_client();
            async move { maintenance.alarm(AlarmAction::Get, AlarmType::None, None).await }
        };
        match self.cluster.call(Effect::Reads, request).await {
            Ok(answer) => Ok(answer.alarms().iter().map(|raised| raised.alarm()).collect()),
            Err(RequestError { kind: Kind::PermissionDenied, .. }) => Ok(Vec::new()),
            Err(failure) => Err(failure),
        }
    }

    /// etcd reports 0 if it is too old to tell its quota, and a negative number if it has none.
    fn quota(&self, reported: i64) -> Option<u64> {
        match reported {
            0 => Some(self.cluster.settings.quota.unwrap_or(DEFAULT_QUOTA)),
            _ => reported.try_into().ok(),
        }
    }
}

#[async_trait]
impl Store for Etcd {
    async fn apply(&self, steps: &[Step]) -> Result<Vec<StepResult>, Error> {
        rules::check_size(steps)?;
        if rules::only_reads(steps) {
            let chunks: Vec<_> = txn::flat_chunks(steps).map(|run| self.read_flat(run)).collect();
            return Ok(try_join_all(chunks).await?.into_iter().flatten().collect());
        }
        let shared = txn::shared_guard(steps);
        let mut answer = self.txn(Effect::Writes, || self.keys.nested(steps, shared)).await?;
        if shared.is_some() && !answer.succeeded {
            // The shared guard failed, so nothing was applied. Each step now compares it itself.
            answer = self.txn(Effect::Writes, || self.keys.nested(steps, None)).await?;
        }
        self.keys.nested_results(steps, answer).ok_or_else(|| Error::Unknown(MISSHAPEN.into()))
    }

    async fn grant(&self, seconds: u64) -> Result<LeaseId, Error> {
        let seconds = seconds.try_into().map_err(|_| Error::TooLarge)?;
        let request = |session: &Session| {
            let mut leases = session.client.lease_client();
            async move { leases.grant(seconds, None).await }
        };
        Ok(LeaseId(self.cluster.call(Effect::Writes, request).await?.id()))
    }

    async fn revoke(&self, lease: LeaseId) -> Result<(), Error> {
        let request = |session: &Session| {
            let mut leases = session.client.lease_client();
            async move { leases.revoke(lease.0).await }
        };
        match self.cluster.call(Effect::Writes, request).await {
            Ok(_) | Err(RequestError { kind: Kind::LeaseEnded, .. }) => Ok(()),
            Err(failure) => Err(failure.into()),
        }
    }

    async fn changed(&self, key: Bytes, seen: Seen, patience: Duration) {
        let notice = async {
            if self.watch(key, seen).await.is_none() {
                tokio::time::sleep(BROKEN_WATCH_PAUSE).await;
            }
        };
        let _ = tokio::time::timeout(patience, notice).await;
    }

    async fn fullness(&self) -> Result<Fullness, Error> {
        match self.status().await {
            Ok(StatusResponse(status)) => Ok(Fullness {
                used: status.db_size_in_use.try_into().unwrap_or(0),
                quota: self.quota(status.db_size_quota),
                exhausted: status.errors.iter().any(|error| error.contains("NOSPACE")),
            }),
            Err(RequestError { kind: Kind::PermissionDenied, .. }) => {
                self.size_is_hidden.call_once(|| tracing::warn!("{}", Self::STATUS_IS_HIDDEN));
                let exhausted = self.alarms().await?.contains(&AlarmType::Nospace);
                Ok(Fullness { used: 0, quota: None, exhausted })
            }
            Err(failure) => Err(failure.into()),
        }
    }

    async fn unleased(
        &self,
        prefix: Bytes,
        after: Bytes,
        limit: usize,
    ) -> Result<Vec<Bytes>, Error> {
        let follower = self.follower.get_or_init(|| Follower::start(self.view_at(LATEST), prefix));
        Ok(follower.page(&after, limit))
    }

    async fn view(&self) -> Result<Box<dyn View>, Error> {
        Ok(Box::new(self.view_at(self.read_at(LATEST).await?)))
    }
}
