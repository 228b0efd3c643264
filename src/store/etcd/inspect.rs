//! Facts about a cluster, for an operator. Gathering them changes no data.

use etcd_client::{ConnectOptions, GetOptions, Txn, TxnOp};
use futures_util::future::{join, join_all};

use super::Etcd;
use super::cluster::Effect;
use super::request_error::{Kind, RequestError};
use super::session::Session;
use super::txn::MAX_TXN_OPS;
use super::view::LATEST;
use crate::store::{Error, Revision};

#[derive(Clone, Debug)]
pub struct Inspection {
    /// One report for each endpoint, in the order of the settings.
    pub endpoints: Vec<EndpointReport>,
    /// The voting members' names. Empty if this user may not list them.
    pub voters: Vec<String>,
    /// The quota in bytes, or `None` if etcd has none. Where etcd does not report it, this is the
    /// setting, or else etcd's default.
    pub quota: Option<u64>,
    /// Whether etcd itself gave `quota`, as it does from 3.6.
    pub quota_is_reported: bool,
    /// The alarms that are raised, by etcd's names, such as `NOSPACE` and `CORRUPT`.
    pub alarms: Vec<String>,
    pub revision: Revision,
    /// The oldest revision that can be read, which is 1 if history was never compacted.
    pub oldest_revision: Revision,
    /// Whether `--max-txn-ops` is at least its default of 128, which batches need.
    pub accepts_widest_txn: bool,
}

#[derive(Clone, Debug)]
pub struct EndpointReport {
    pub url: String,
    /// The member's status, which is `None` if only root may see it, or why the member gave none.
    pub status: Result<Option<MemberStatus>, String>,
}

#[derive(Clone, Debug)]
pub struct MemberStatus {
    /// Endpoints that differ in this belong to different clusters.
    pub cluster_id: u64,
    pub member_id: u64,
    pub version: String,
    /// The member that this one takes for the leader.
    pub leader: Option<u64>,
    /// The database file, in bytes. The quota counts all of it.
    pub size: u64,
    /// What defragmenting would leave.
    pub size_in_use: u64,
}

impl Etcd {
    /// Fails only if no endpoint can serve, and then with each one's reason.
    pub async fn inspect(&self) -> Result<Inspection, Error> {
        let reports = self.cluster.settings.endpoints.iter().map(|url| self.report(url));
        let (endpoints, revision) = join(join_all(reports), self.read_at(LATEST)).await;
        let revision = revision?;
        let reported_quota = or_default_if_denied(self.status().await.map(|s| s.0.db_size_quota))?;
        let mut alarms: Vec<_> =
            self.alarms().await?.iter().map(|alarm| alarm.as_str_name().to_owned()).collect();
        alarms.sort();
        alarms.dedup();
        Ok(Inspection {
            endpoints,
            voters: or_default_if_denied(self.voters().await)?,
            quota: self.quota(reported_quota),
            quota_is_reported: reported_quota != 0,
            alarms,
            revision,
            oldest_revision: self.oldest_revision(revision).await?,
            accepts_widest_txn: self.accepts_widest_txn().await?,
        })
    }

    async fn report(&self, url: &str) -> EndpointReport {
        let status = async {
            // This session does not require a leader, so that a member without one can tell us.
            let session = Session::open(&self.cluster.settings, url, ConnectOptions::new());
            let session = self.cluster.in_time(session).await?;
            let status =
                self.cluster.in_time(session.client.maintenance_client().status()).await?.0;
            let header = status.header.unwrap_or_default();
            Ok(Some(MemberStatus {
                cluster_id: header.cluster_id,
                member_id: header.member_id,
                version: status.version,
                leader: (status.leader != 0).then_some(status.leader),
                size: status.db_size.try_into().unwrap_or(0),
                size_in_use: status.db_size_in_use.try_into().unwrap_or(0),
            }))
        };
        let status = or_default_if_denied(status.await).map_err(|failure| failure.reason);
        EndpointReport { url: url.into(), status }
    }

    async fn voters(&self) -> Result<Vec<String>, RequestError> {
        let request = |session: &Session| {
            let mut cluster = session.client.cluster_client();
            async move { cluster.member_list().await }
        };
        let members = self.cluster.call(Effect::Reads, request).await?.0.members.into_iter();
        Ok(members.filter(|member| !member.is_learner).map(|member| member.name).collect())
    }

    /// Reads a key as it was at this revision, and returns the latest revision.
    pub(super) async fn read_at(&self, revision: Revision) -> Result<Revision, RequestError> {
        let request = |session: &Session| {
            let (mut kv, key) = (session.kv(), self.keys.key(b""));
            async move { kv.get(key, Some(GetOptions::new().with_revision(revision))).await }
        };
        let answer = self.cluster.call(Effect::Reads, request).await?;
        Ok(answer.header().map_or(0, |header| header.revision()))
    }

    async fn oldest_revision(&self, current: Revision) -> Result<Revision, RequestError> {
        let (mut low, mut high) = (1, current);
        while low < high {
            let middle = low + (high - low) / 2;
            match self.read_at(middle).await {
                Ok(_) => high = middle,
                Err(RequestError { kind: Kind::Compacted, .. }) => low = middle + 1,
                Err(failure) => return Err(failure),
            }
        }
        Ok(low)
    }

    async fn accepts_widest_txn(&self) -> Result<bool, RequestError> {
        let widest =
            || Txn::new().and_then(vec![TxnOp::get(self.keys.key(b""), None); MAX_TXN_OPS]);
        match self.txn(Effect::Reads, widest).await {
            Ok(_) => Ok(true),
            Err(RequestError { kind: Kind::TooLarge, .. }) => Ok(false),
            Err(failure) => Err(failure),
        }
    }
}

fn or_default_if_denied<T: Default>(answer: Result<T, RequestError>) -> Result<T, RequestError> {
    match answer {
        Err(RequestError { kind: Kind::PermissionDenied, .. }) => Ok(T::default()),
        answer => answer,
    }
}
