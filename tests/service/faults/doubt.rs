//! Txns whose reply is lost or that apply late, and callers who hang up meanwhile.

use std::sync::{Arc, Mutex};

use tokio::sync::oneshot;

use super::interposer::{COUNTERS, RECORDS, Reply, Txn, Upstream, each_step, interpose, value_put};
use crate::ledger::vocabulary::*;

const POLICY: &str = r#"
    [namespace.default]
    hold = "10m"
    limit.calls = { max = 100, window = "1h" }
    quota.projects = { max = 5, per = ["account"] }
"#;

/// Catches one Txn on its way to etcd, when it is set.
#[derive(Clone, Default)]
struct Trap(Arc<Mutex<Option<Bait>>>);

type Bait = (&'static [u8], oneshot::Sender<Caught>);

/// Dropping it tells the replica that the Txn timed out.
struct Caught {
    txn: Txn,
    etcd: Upstream,
    reply: oneshot::Sender<Reply>,
}

impl Trap {
    async fn start() -> (Cluster, Self) {
        let mut cluster = Cluster::without_replicas(Some(Etcd::start()), POLICY);
        let trap = Self::default();
        let shared = trap.clone();
        let url = interpose(&cluster.etcd().urls()[0], move |txn, etcd| {
            shared.clone().intercept(txn, etcd)
        });
        cluster.add(cluster.serve_through(&[url])).await;
        (cluster, trap)
    }

    /// Catches the next Txn that puts a key under this prefix.
    fn set(&self, prefix: &'static [u8]) -> impl Future<Output = Caught> + use<> {
        let (sender, caught) = oneshot::channel();
        *self.0.lock().unwrap() = Some((prefix, sender));
        async { tokio::time::timeout(PATIENCE, caught).await.expect("a Txn is sent").unwrap() }
    }

    /// Lets the call's write apply, and loses etcd's reply.
    async fn losing_the_reply<T>(&self, prefix: &'static [u8], call: impl Future<Output = T>) -> T {
        let caught = self.set(prefix);
        tokio::join!(call, async { caught.await.apply().await }).0
    }

    /// Hangs up once the call's write is on its way.
    async fn hanging_up(&self, call: impl Future<Output: std::fmt::Debug>) -> Caught {
        let caught = self.set(RECORDS);
        tokio::select! {
            biased;
            caught = caught => caught,
            answer = call => panic!("answered without a write: {answer:?}"),
        }
    }

    async fn intercept(self, mut txn: Txn, etcd: Upstream) -> Reply {
        let bait = self.0.lock().unwrap().take_if(|(prefix, _)| puts(&mut txn, prefix));
        let Some((_, catcher)) = bait else { return etcd.send(txn).await };
        let (reply, answer) = oneshot::channel();
        assert!(catcher.send(Caught { txn, etcd, reply }).is_ok());
        answer.await.unwrap_or(Err(Status::unavailable("etcdserver: request timed out")))
    }
}

impl Caught {
    async fn apply(&self) -> Reply {
        Ok(self.etcd.send(self.txn.clone()).await.expect("etcd takes the Txn"))
    }

    async fn pass(self) {
        let reply = self.apply().await;
        let _ = self.reply.send(reply);
    }
}

fn puts(txn: &mut Txn, prefix: &[u8]) -> bool {
    let mut puts = false;
    each_step(txn, &mut |step| {
        puts |= step.success.iter().any(|write| value_put(write, prefix).is_some());
    });
    puts
}

fn creation() -> (Owner, ReserveRequest) {
    let acme = Owner::account("acme");
    let request = acme.request("k").claiming(claim("projects", "p1"));
    (acme, request)
}

#[tokio::test]
async fn a_lost_reply_grants_once_charges_once_and_keeps_the_commit() {
    let ((semel, trap), (acme, creation)) = (Trap::start().await, creation());
    let reservation = trap.losing_the_reply(RECORDS, semel.acquire(&creation)).await;
    assert_eq!(reservation.attempt, 1);
    assert_eq!(semel.outcome(&creation.clone().resuming()).await, InProgress);
    assert_eq!(semel.usage("calls").await.used, 1);
    assert_eq!(semel.resources(&acme, "projects").await, ["p1"]);

    let commit = semel.commit(&reservation.token, response("made"));
    trap.losing_the_reply(RECORDS, commit).await.unwrap();
    assert_eq!(replayed(&semel.reserve(&creation).await), "made");
}

#[tokio::test]
async fn a_charge_whose_reply_is_lost_admits_nobody_and_is_not_made_twice() {
    let (semel, trap) = Trap::start().await;
    let result = trap.losing_the_reply(COUNTERS, semel.ledger().admit(admit())).await;
    assert_fails(result, ErrorReason::StoreUnavailable);
    assert_eq!(semel.usage("calls").await.used, 1);
}

#[tokio::test]
async fn a_late_reserve_cannot_bring_a_freed_attempt_back() {
    let ((semel, trap), (acme, creation)) = (Trap::start().await, creation());
    let caught = trap.set(RECORDS);
    let withhold = async {
        let Caught { txn, etcd, .. } = caught.await;
        (txn, etcd)
    };
    let (reservation, (late, etcd)) = tokio::join!(semel.acquire(&creation), withhold);
    semel.release(&reservation.token, true).await.unwrap();

    etcd.send(late).await.unwrap();
    assert_fails(semel.get(&creation).await, ErrorReason::NoRecord);
    assert_eq!(semel.resources(&acme, "projects").await, [""; 0]);
    assert_eq!(semel.usage("calls").await.used, 1);
}

#[tokio::test]
async fn a_dead_replicas_late_commit_cannot_undo_a_takeover() {
    let (mut semel, trap) = Trap::start().await;
    let first = semel.acquire(&request("k").hold_seconds(1)).await;
    semel.lapse(&request("k")).await;
    // The sweeper writes to an abandoned record once, which must not spring the trap.
    super::sweeper::counts_abandoned(&semel, 1).await;
    let late = trap.hanging_up(semel.commit(&first.token, response("first"))).await;
    semel.replicas[0].restart().await;

    let reply = semel.reserve(&request("k").resuming()).await;
    late.pass().await;
    match reply.reservation {
        Some(second) => {
            semel.commit(&second.token, response("second")).await.unwrap();
            assert_eq!(replayed(&semel.reserve(&request("k")).await), "second");
        }
        // On a stalled machine the replica lives long enough to send the Commit again.
        None => assert_eq!(replayed(&reply), "first"),
    }
}

#[tokio::test]
async fn a_cancelled_reserve_is_whole_and_its_caller_can_have_it_back() {
    let ((semel, trap), (acme, creation)) = (Trap::start().await, creation());
    let own = creation.clone().attempt_id("mine");
    trap.hanging_up(semel.reserve(&own)).await.pass().await;

    assert_eq!(semel.outcome(&creation).await, InProgress);
    assert_eq!(semel.resources(&acme, "projects").await, ["p1"]);
    assert_eq!(semel.acquire(&own).await.attempt, 1);
    assert_eq!(semel.usage("calls").await.used, 1);
}

#[tokio::test]
async fn a_cancelled_commit_is_finished_even_if_its_txn_is_lost() {
    let (semel, trap) = Trap::start().await;
    let token = semel.acquire(&request("k")).await.token;
    drop(trap.hanging_up(semel.commit(&token, response("paid"))).await);

    eventually("it is committed", async || semel.outcome(&request("k")).await != InProgress).await;
    assert_eq!(replayed(&semel.reserve(&request("k")).await), "paid");
}
