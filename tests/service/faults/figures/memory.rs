//! A replica's peak memory under overload, and under the requests that cost most. Each
//! measurement fails past its bound. They need Linux's `/proc`.

use std::{
    collections::BTreeMap,
    fs,
    sync::{Arc, Mutex},
};

use batch_request::item::Call;
use batch_response::item::Result as Answer;
use bytes::Bytes;
use ledger_client::LedgerClient;
use tokio::{task::JoinSet, time::timeout};
use tonic::transport::{Channel, Endpoint};
use tonic_types::StatusExt;

use crate::{ledger::vocabulary::*, operations::lists, support::noise};

/// The chart gives a replica 512 MiB.
const MEBIBYTES_UNDER_OVERLOAD: u64 = 450;
const MEBIBYTES_TO_REFUSE_LISTS: u64 = 64;
const MEBIBYTES_FOR_LARGE_RECORDS: u64 = 300;

const CONNECTIONS: u64 = 16;
const CALLERS_AT_CAPACITY: u64 = 32;
const CALIBRATION: Duration = Duration::from_secs(10);
const OVERLOAD: Duration = Duration::from_secs(30);
const ONE_LARGE_IN: u64 = 4;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a measurement: make measure-faults"]
async fn peak_memory_under_overload() {
    for store in [Store::Etcd, Store::Embedded] {
        let flags = ["--quota-backend-bytes=8000000000", "--snapshot-count=500"];
        let etcd = (store == Store::Etcd).then(|| Etcd::start_with(1, &flags));
        let mut semel = Cluster::without_replicas(etcd, PLAIN);
        // Memory must be what refuses calls, not the room kept for Commits that never come.
        let quota = (store == Store::Etcd).then_some("--etcd-quota-bytes=1000000000000");
        semel.add(quota.into_iter().fold(semel.serve(), Launch::arg)).await;

        let capacity = Load::on(&semel).capacity().await;
        let at_capacity = peak_mebibytes(&semel);
        let load = Load::on(&semel);
        let offered = load.offer(10. * capacity).await;
        println!(
            "\n{store:?}: serves {capacity:.0} requests a second in {at_capacity} MiB; offered \
             {offered:.0} a second for {OVERLOAD:?}, it peaks at {} MiB\n{:#?}",
            peak_mebibytes(&semel),
            load.answers.lock().unwrap()
        );
        semel.complete(&request("afterwards"), response("paid")).await;
        assert!(peak_mebibytes(&semel) <= MEBIBYTES_UNDER_OVERLOAD);
    }
}

#[tokio::test]
#[ignore = "a measurement: make measure-faults"]
async fn peak_memory_to_refuse_millions_of_entries() {
    let semel = Cluster::start(Store::Embedded, 1, PLAIN).await;
    for (method, field, message) in lists::swollen_requests() {
        assert_bad_request(lists::send(&semel, method, message).await, field);
    }
    println!("\nRefusing 2 million entries in each list peaks at {} MiB", peak_mebibytes(&semel));
    assert!(peak_mebibytes(&semel) <= MEBIBYTES_TO_REFUSE_LISTS);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a measurement: make measure-faults"]
async fn peak_memory_for_a_batch_on_the_largest_records() {
    let on = |key: u64, path: u64| request(&key.to_string()).route(&format!("POST /{path}"));
    for store in [Store::Etcd, Store::Embedded] {
        let mut semel = Cluster::start(store, 1, PLAIN).await;
        for key in 0..60 {
            let save = async |path| {
                let token = semel.acquire(&on(key, path)).await.token;
                let checkpoint = Some(Checkpoint { step: 1, data: noise(path, 64 << 10).into() });
                semel
                    .extend(ExtendRequest { token, hold: None, checkpoint, ..Default::default() })
                    .await
                    .unwrap();
            };
            join_all((0..64).map(save)).await;
        }
        semel.replicas[0].restart().await;

        let answers = semel.batch((0..60).map(|key| Call::Reserve(on(key, 0)))).await.unwrap();
        let is_held =
            |answer: &Answer| matches!(answer, Answer::Reserve(it) if it.outcome() == InProgress);
        assert!(answers.iter().all(is_held));
        println!(
            "\n{store:?}: a Batch on 60 keys of 4 MiB each peaks at {} MiB",
            peak_mebibytes(&semel)
        );
        assert!(peak_mebibytes(&semel) <= MEBIBYTES_FOR_LARGE_RECORDS);
    }
}

fn peak_mebibytes(replica: &Replica) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", replica.process.pid())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    peak.trim_end_matches("kB").trim().parse::<u64>().unwrap() >> 10
}

/// Requests that are each a Reserve, a Commit and a replay.
struct Load {
    connections: Vec<Channel>,
    large: Bytes,
    answers: Mutex<BTreeMap<String, u64>>,
}

impl Load {
    fn on(replica: &Replica) -> Arc<Self> {
        let endpoint = Endpoint::from_shared(format!("http://{}", replica.address)).unwrap();
        Arc::new(Self {
            connections: (0..CONNECTIONS).map(|_| endpoint.connect_lazy()).collect(),
            large: noise(1, 1 << 20).into(),
            answers: Mutex::default(),
        })
    }

    /// The requests a second that callers who wait for each answer complete.
    async fn capacity(self: &Arc<Self>) -> f64 {
        let began = Instant::now();
        let caller = async |load: Arc<Self>, first: u64, began: Instant| {
            let mut served = 0;
            for number in (first..).take_while(|_| began.elapsed() < CALIBRATION) {
                served += u32::from(load.request(number).await.is_some());
            }
            served
        };
        let callers = (0..CALLERS_AT_CAPACITY).map(|first| caller(self.clone(), first, began));
        let served: u32 = callers.collect::<JoinSet<_>>().join_all().await.into_iter().sum();
        f64::from(served) / began.elapsed().as_secs_f64()
    }

    /// Starts requests on a schedule, whatever becomes of them. Returns the rate that it kept.
    async fn offer(self: &Arc<Self>, rate: f64) -> f64 {
        let (began, mut requests) = (Instant::now(), JoinSet::new());
        let count = (rate * OVERLOAD.as_secs_f64()) as u64;
        for number in 0..count {
            tokio::time::sleep_until(
                (began + Duration::from_secs_f64(number as f64 / rate)).into(),
            )
            .await;
            let load = self.clone();
            requests.spawn(async move {
                let started = began.elapsed();
                let _ = timeout(PATIENCE, load.request(number)).await;
                started
            });
        }
        count as f64 / requests.join_all().await.into_iter().max().unwrap().as_secs_f64()
    }

    async fn request(&self, number: u64) -> Option<()> {
        let connection = &self.connections[rand::random_range(0..self.connections.len())];
        let mut ledger = LedgerClient::new(connection.clone());
        let key = request(&rand::random::<u64>().to_string());
        let reserved = self.count("Reserve", ledger.reserve(key.clone()).await)?;

        let length = if number.is_multiple_of(ONE_LARGE_IN) { self.large.len() } else { 600 };
        let commit = CommitRequest {
            token: reserved.reservation.unwrap().token,
            response: Some(Response { body: self.large.slice(..length), ..Response::default() }),
            ..Default::default()
        };
        self.count("Commit", ledger.commit(commit).await)?;
        let replay = self.count("replay", ledger.reserve(key).await)?;
        assert_eq!(replay.response.unwrap().body.len(), length);
        Some(())
    }

    fn count<T>(&self, call: &str, result: Result<tonic::Response<T>, Status>) -> Option<T> {
        let answer = match &result {
            Ok(_) => "OK".into(),
            Err(status) => {
                status.get_details_error_info().map_or(status.message().into(), |info| info.reason)
            }
        };
        *self.answers.lock().unwrap().entry(format!("{call} {answer}")).or_default() += 1;
        result.ok().map(tonic::Response::into_inner)
    }
}
