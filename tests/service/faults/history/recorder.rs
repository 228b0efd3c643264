//! Runs the clients, and keeps every call with its answer and its times.

use std::{
    collections::BTreeMap,
    mem,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant, SystemTime},
};

use futures_util::{
    StreamExt,
    future::{join_all, join3},
    stream,
};
use semel::{
    client::internal::Link,
    proto::{ListClaimsResponse, admin_client::AdminClient},
};
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};
use tonic::transport::Channel;

use super::{
    client::Client,
    operation::{Answer, Call, Key, Operation, Reserve, Tenant, tenant_of},
    wire,
};
use crate::support::{PATIENCE, eventually, patiently};

const CLIENTS: usize = 24;
/// Few enough that the search for an order of one key's operations stays short.
const OPERATIONS_PER_KEY: usize = 16;
/// How long after the clients' last call a hold may still last, on a busy machine.
const LAST_LAPSE: Duration = Duration::from_secs(30);

pub struct History {
    pub operations: Vec<Operation>,
    /// What each tenant held in the end.
    pub claims: BTreeMap<Tenant, ListClaimsResponse>,
    /// The time of day from which the operations' times count.
    pub began: SystemTime,
    /// The time by which every hold that a client was given must have lapsed.
    pub lapsed_by: Duration,
}

pub struct Recorder {
    replicas: Vec<Channel>,
    streams: Vec<Link>,
    began: Instant,
    operations: Mutex<Vec<Operation>>,
    sent: AtomicUsize,
    answered: AtomicUsize,
    stopped: AtomicBool,
}

impl Recorder {
    /// Runs the clients for as long as `meanwhile` takes, and then reads everything once more.
    pub async fn record(replicas: Vec<Channel>, meanwhile: impl AsyncFnOnce(&Self)) -> History {
        let began = SystemTime::now();
        let recorder = Arc::new(Self {
            streams: replicas.iter().cloned().map(Link::new).collect(),
            replicas,
            began: Instant::now(),
            operations: Mutex::default(),
            sent: AtomicUsize::new(0),
            answered: AtomicUsize::new(0),
            stopped: AtomicBool::new(false),
        });
        let clients: JoinSet<_> = (0..CLIENTS).map(|n| Client::run(recorder.clone(), n)).collect();
        meanwhile(&recorder).await;
        recorder.stopped.store(true, Relaxed);
        clients.join_all().await;

        let newest = recorder.newest_key();
        let lapsed_by = recorder.began.elapsed() + LAST_LAPSE;
        let ((), (), claims) = join3(
            recorder.revisit(newest),
            recorder.await_free_places(tenant_of(newest), lapsed_by),
            recorder.list_claims(tenant_of(newest)),
        )
        .await;
        let operations = mem::take(&mut *recorder.operations.lock().unwrap());
        History { operations, claims, began, lapsed_by }
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped.load(Relaxed)
    }

    pub fn newest_key(&self) -> Key {
        (self.sent.load(Relaxed) / OPERATIONS_PER_KEY) as Key
    }

    /// The operations so far whose outcome is known.
    pub fn answered(&self) -> usize {
        self.answered.load(Relaxed)
    }

    pub async fn await_answers(&self, more: usize) {
        let wanted = self.answered() + more;
        eventually("calls are answered", async || self.answered() >= wanted).await;
    }

    pub async fn send(&self, replica: usize, call: Call, patience: Duration) -> Operation {
        let start = self.start(1);
        let answer = timeout(patience, wire::send(self.replica(replica), &call)).await;
        self.keep(call, answer.unwrap_or(Answer::Unknown), start)
    }

    pub async fn send_batch(
        &self,
        replica: usize,
        calls: Vec<Call>,
        patience: Duration,
    ) -> Vec<Operation> {
        if calls.is_empty() {
            return Vec::new();
        }
        let start = self.start(calls.len());
        let answers = timeout(patience, wire::send_batch(self.replica(replica), &calls)).await;
        let answers = answers.unwrap_or_else(|_| vec![Answer::Unknown; calls.len()]);
        assert_eq!(answers.len(), calls.len());
        calls
            .into_iter()
            .zip(answers)
            .map(|(call, answer)| self.keep(call, answer, start))
            .collect()
    }

    /// Sends the calls at once, on the stream that all clients share.
    pub async fn send_streamed(
        &self,
        replica: usize,
        calls: Vec<Call>,
        patience: Duration,
    ) -> Vec<Operation> {
        let (stream, start) =
            (&self.streams[replica % self.streams.len()], self.start(calls.len()));
        let send = |call| async move {
            let answer = timeout(patience, wire::send_streamed(stream, &call)).await;
            self.keep(call, answer.unwrap_or(Answer::Unknown), start)
        };
        join_all(calls.into_iter().map(send)).await
    }

    fn replica(&self, index: usize) -> Channel {
        self.replicas[index % self.replicas.len()].clone()
    }

    fn start(&self, calls: usize) -> Duration {
        self.sent.fetch_add(calls, Relaxed);
        self.began.elapsed()
    }

    fn keep(&self, call: Call, answer: Answer, start: Duration) -> Operation {
        self.answered.fetch_add((answer != Answer::Unknown).into(), Relaxed);
        let operation = Operation { call, answer, start, end: self.began.elapsed() };
        self.operations.lock().unwrap().push(operation.clone());
        operation
    }

    /// Reserves every key, so that a Commit which was lost after its key went quiet shows too.
    async fn revisit(&self, newest: Key) {
        let reserve =
            |key| Call::Reserve(key, Reserve { attempt_id: rand::random(), ..Reserve::default() });
        let calls: Vec<_> = (0..=newest).map(reserve).collect();
        let revisit = async |(replica, calls): (usize, &[Call])| {
            let mut calls = calls.to_vec();
            eventually("every key is read", async || {
                let mut sent = self.send_batch(replica, mem::take(&mut calls), PATIENCE).await;
                sent.retain(|operation| operation.answer == Answer::Unknown);
                calls.extend(sent.into_iter().map(|operation| operation.call));
                calls.is_empty()
            })
            .await;
        };
        stream::iter(calls.chunks(100).enumerate()).for_each_concurrent(6, revisit).await;
    }

    /// Reads each tenant's usage until it has no places, or until the checks would call them leaked.
    async fn await_free_places(&self, newest: Tenant, lapsed_by: Duration) {
        let read = async |tenant: Tenant| loop {
            let reading = self.send(tenant as usize, Call::GetUsage(tenant), PATIENCE).await;
            if matches!(reading.answer, Answer::Usage { places: 0, .. }) {
                return;
            }
            if reading.start > lapsed_by + Duration::from_millis(1) {
                return assert_ne!(reading.answer, Answer::Unknown, "the usage cannot be read");
            }
            sleep(Duration::from_millis(100)).await;
        };
        stream::iter(0..=newest).for_each_concurrent(32, read).await;
    }

    async fn list_claims(&self, newest: Tenant) -> BTreeMap<Tenant, ListClaimsResponse> {
        let list = async |tenant: Tenant| {
            let admin = || AdminClient::new(self.replica(tenant as usize));
            let listed = patiently(|| async { admin().list_claims(wire::listing(tenant)).await });
            (tenant, listed.await.unwrap())
        };
        stream::iter(0..=newest).map(list).buffer_unordered(32).collect().await
    }
}
