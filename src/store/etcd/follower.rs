//! Knows which keys have no lease, which etcd cannot be asked.
//!
//! It walks the keys once, and from then on a watch tells it of every write, by any replica of any
//! version. Nothing is stored, so a Reserve and its Commit write no more than their record.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use etcd_client::{EventType, WatchOptions, WatchResponse};
use tokio::time::{MissedTickBehavior, interval, sleep};
use tokio_util::task::AbortOnDropHandle;
use tonic::Code;

use super::session::Session;
use super::view::EtcdView;
use crate::store::{Read, Revision, View, Walk, unleased::Unleased};

/// At this pace, the walk over a million keys takes a few minutes and leaves etcd room to serve.
const WALK_PAGE: usize = 1000;
const WALK_PAUSE: Duration = Duration::from_millis(200);
const RECONNECT_PAUSE: Duration = Duration::from_secs(1);
/// If more than this was missed while the watch was broken, we walk again to spare memory.
const MAX_NOTICE_BYTES: usize = 16 << 20;

/// Follows until it is dropped.
pub struct Follower {
    unleased: Arc<Mutex<Unleased>>,
    _task: AbortOnDropHandle<()>,
}

impl Follower {
    /// `etcd` must read the latest revision.
    pub fn start(etcd: EtcdView, prefix: Bytes) -> Self {
        let unleased = Arc::new(Mutex::new(Unleased::new(prefix.clone())));
        let task = Task {
            etcd,
            unleased: unleased.clone(),
            walk: Walk::new(prefix, WALK_PAGE),
            seen: None,
        };
        Self { unleased, _task: AbortOnDropHandle::new(tokio::spawn(task.run())) }
    }

    pub fn page(&self, after: &[u8], limit: usize) -> Vec<Bytes> {
        lock(&self.unleased).page(after, limit)
    }
}

struct Task {
    etcd: EtcdView,
    unleased: Arc<Mutex<Unleased>>,
    walk: Walk,
    /// The watch has told of every write up to this revision.
    seen: Option<Revision>,
}

impl Task {
    async fn run(mut self) {
        loop {
            // Unlike a watch, a read leaves a failed member and renews an expired login.
            if self.etcd.read(Read::Key(self.walk.scan.prefix.clone())).await.is_ok()
                && let Ok(session) = self.etcd.cluster.session().await
                && let Some(Err(error)) =
                    session.ended.run_until_cancelled(self.follow(&session)).await
            {
                tracing::debug!(%error, "the watch on uncommitted records broke");
                if matches!(error, etcd_client::Error::GRpcStatus(it) if it.code() == Code::OutOfRange)
                {
                    self.start_over();
                }
            }
            sleep(RECONNECT_PAUSE).await;
        }
    }

    /// Takes pages and notices in turn. A page is newer than every notice taken before it, and
    /// whatever happens to its keys afterwards comes in a later notice.
    async fn follow(&mut self, session: &Session) -> Result<(), etcd_client::Error> {
        let options = WatchOptions::new()
            .with_prefix()
            .with_progress_notify()
            .with_start_revision(self.seen.map_or(0, |seen| seen + 1));
        let mut client = session.client.watch_client().max_decoding_message_size(MAX_NOTICE_BYTES);
        let mut notices =
            client.watch(self.etcd.keys.key(&self.walk.scan.prefix), Some(options)).await?;
        let mut pace = interval(WALK_PAUSE);
        pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                notice = notices.message() => {
                    if !notice?.is_some_and(|notice| self.take_notice(&notice)) {
                        return Ok(());
                    }
                }
                _ = pace.tick(), if self.seen.is_some() && !self.walk.scan.is_done() => {
                    self.take_page().await;
                    pace.reset();
                }
            }
        }
    }

    /// Returns whether the watch goes on.
    fn take_notice(&mut self, notice: &WatchResponse) -> bool {
        let latest = notice.header().map_or(0, |header| header.revision());
        let was_restored = notice.created() && !notice.canceled() && self.seen > Some(latest);
        if notice.compact_revision() > 0 || was_restored {
            self.start_over();
            return false;
        }
        if notice.canceled() {
            return false;
        }
        if notice.events().is_empty() && (self.seen.is_none() || !notice.created()) {
            self.seen = Some(latest);
        }
        let mut unleased = lock(&self.unleased);
        for event in notice.events() {
            let Some(stored) = event.kv() else { continue };
            if let Some(key) = self.etcd.keys.own(stored.key()) {
                unleased.note(key, event.event_type() == EventType::Put && stored.lease() == 0);
            }
            self.seen = Some(stored.mod_revision());
        }
        true
    }

    /// Reads values that it does not need, because etcd 3.7 leaves leases out of a keys-only read.
    /// A page that cannot be read is asked for again next time.
    async fn take_page(&mut self) {
        let mut taken = 0;
        while taken < WALK_PAGE / 2
            && let Ok(page @ [_, ..]) = self.walk.page(&self.etcd).await.as_deref()
        {
            let mut unleased = lock(&self.unleased);
            page.iter().for_each(|entry| unleased.note(&entry.key, entry.lease.is_none()));
            taken += page.len();
        }
    }

    fn start_over(&mut self) {
        let prefix = self.walk.scan.prefix.clone();
        *lock(&self.unleased) = Unleased::new(prefix.clone());
        (self.walk, self.seen) = (Walk::new(prefix, WALK_PAGE), None);
    }
}

fn lock(unleased: &Mutex<Unleased>) -> MutexGuard<'_, Unleased> {
    unleased.lock().unwrap_or_else(PoisonError::into_inner)
}
