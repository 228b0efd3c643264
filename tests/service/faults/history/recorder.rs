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

use futures_util::{StreamExt, future::join3, stream};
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
    operation::{Answer, Call, History, Key, LeftOut, Operation, Route, Serial, Tenant, tenant_of},
    wire,
};
use crate::support::{PATIENCE, eventually, patiently};

/// Few enough that the search for an order of one key's operations stays short.
const OPERATIONS_PER_KEY: usize = 16;
/// Longer than a replica goes on with a call that its caller has left.
const DRAIN: Duration = Duration::from_secs(7);
/// How long after the clients' last call a hold may still last, on a busy machine.
const LAST_LAPSE: Duration = Duration::from_secs(30);

pub struct Recorder {
    channels: Vec<Channel>,
    links: Vec<Link>,
    began: Instant,
    kept: Mutex<(Vec<Operation>, LeftOut)>,
    sent: AtomicUsize,
    answered: AtomicUsize,
    stopped: AtomicBool,
}

impl Recorder {
    /// Runs the clients for as long as `meanwhile` takes, which must leave no fault behind. Then
    /// lets late writes drain, and reads everything once more.
    pub async fn record(
        replicas: Vec<Channel>,
        clients: usize,
        meanwhile: impl AsyncFnOnce(&Self),
    ) -> History {
        let began = SystemTime::now();
        let recorder = Arc::new(Self {
            links: replicas.iter().cloned().map(Link::new).collect(),
            channels: replicas,
            began: Instant::now(),
            kept: Mutex::default(),
            sent: AtomicUsize::new(0),
            answered: AtomicUsize::new(0),
            stopped: AtomicBool::new(false),
        });
        let clients: JoinSet<_> = (0..clients).map(|n| Client::run(recorder.clone(), n)).collect();
        meanwhile(&recorder).await;
        recorder.stopped.store(true, Relaxed);
        clients.join_all().await;

        let (newest, lapsed_by) = (recorder.newest_key(), recorder.began.elapsed() + LAST_LAPSE);
        sleep(DRAIN).await;
        let drained_by = recorder.began.elapsed();
        let ((), (), claims) = join3(
            recorder.read_records(newest),
            recorder.await_free_places(tenant_of(newest), lapsed_by),
            recorder.list_claims(tenant_of(newest)),
        )
        .await;
        let (operations, left_out) = mem::take(&mut *recorder.kept.lock().unwrap());
        History { operations, left_out, claims, began, drained_by, lapsed_by }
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

    /// Whether the stream that all clients share is open.
    pub fn is_streaming(&self, replica: usize) -> bool {
        self.links[replica % self.links.len()].is_streaming()
    }

    pub async fn send(
        &self,
        replica: usize,
        route: Route,
        call: Call,
        patience: Duration,
    ) -> Operation {
        let is_streamed = route == Route::Stream && self.is_streaming(replica);
        let route = if is_streamed { Route::Stream } else { Route::Alone };
        let (replica, (serial, start)) = (replica % self.links.len(), self.start(1));
        let answer =
            timeout(patience, wire::send(&self.links[replica], route, serial, &call)).await;
        let (answer, end) = (answer.unwrap_or(Answer::Unknown), self.began.elapsed());
        self.keep(Operation { serial, call, answer, start, end, replica, route })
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
        let (replica, (first, start)) = (replica % self.links.len(), self.start(calls.len()));
        let answers =
            timeout(patience, wire::send_batch(&self.links[replica], first, &calls)).await;
        let answers = answers.unwrap_or_else(|_| vec![Answer::Unknown; calls.len()]);
        assert_eq!(answers.len(), calls.len());
        let (end, route) = (self.began.elapsed(), Route::Batch);
        let keep = |((serial, call), answer)| {
            self.keep(Operation { serial, call, answer, start, end, replica, route })
        };
        (first..).zip(calls).zip(answers).map(keep).collect()
    }

    /// Returns the first call's serial, and the time.
    fn start(&self, calls: usize) -> (Serial, Duration) {
        (self.sent.fetch_add(calls, Relaxed), self.began.elapsed())
    }

    fn keep(&self, operation: Operation) -> Operation {
        self.answered.fetch_add((!operation.answer.is_missing()).into(), Relaxed);
        let (operations, left_out) = &mut *self.kept.lock().unwrap();
        match (&operation.call, &operation.answer) {
            (_, Answer::NeverSent) => left_out.never_sent += 1,
            (_, Answer::Overloaded) => left_out.overloaded += 1,
            (Call::Get(_) | Call::GetUsage(_), Answer::Unknown) => left_out.unanswered_reads += 1,
            _ => operations.push(operation.clone()),
        }
        operation
    }

    /// Sends the call until it is answered.
    async fn read(&self, replica: usize, call: Call) -> Operation {
        let mut reading = None;
        eventually("a final reading is answered", async || {
            let operation = self.send(replica, Route::Alone, call.clone(), PATIENCE).await;
            !reading.insert(operation).answer.is_missing()
        })
        .await;
        reading.unwrap()
    }

    async fn read_records(&self, newest: Key) {
        let read = async |key: Key| _ = self.read(key as usize, Call::Get(key)).await;
        stream::iter(0..=newest).for_each_concurrent(256, read).await;
    }

    /// Reads each tenant's usage until it has no places, or until the checks would call them leaked.
    async fn await_free_places(&self, newest: Tenant, lapsed_by: Duration) {
        let read = async |tenant: Tenant| loop {
            let reading = self.read(tenant as usize, Call::GetUsage(tenant)).await;
            if matches!(reading.answer, Answer::Usage { places: 0, .. })
                || reading.start > lapsed_by + Duration::from_millis(1)
            {
                return;
            }
            sleep(Duration::from_millis(100)).await;
        };
        stream::iter(0..=newest).for_each_concurrent(32, read).await;
    }

    async fn list_claims(&self, newest: Tenant) -> BTreeMap<Tenant, ListClaimsResponse> {
        let list = async |tenant: Tenant| {
            let channel = &self.channels[tenant as usize % self.channels.len()];
            let admin = || AdminClient::new(channel.clone());
            let listed = patiently(|| async { admin().list_claims(wire::listing(tenant)).await });
            (tenant, listed.await.unwrap())
        };
        stream::iter(0..=newest).map(list).buffer_unordered(32).collect().await
    }
}
