//! A store that is nearly full, or full.

use etcd_client::{AlarmAction, AlarmOptions, AlarmType, Client, CompactionOptions};
use rustix::process::{Pid, Resource, getrlimit, prlimit};

use super::operator;
use crate::{ledger::vocabulary::*, support::noise};

const QUOTA: usize = 4_000_000;

/// A replica with the key `done` committed, and the token of the key `held`.
async fn in_use(mut cluster: Cluster, launch: impl FnOnce(Launch) -> Launch) -> (Cluster, String) {
    cluster.add(launch(cluster.serve())).await;
    cluster.complete(&request("done"), response(noise(1, 10_000))).await;
    let token = cluster.acquire(&request("held")).await.token;
    (cluster, token)
}

async fn try_new_key(semel: &Replica) -> Result<ReserveResponse, Status> {
    semel.try_reserve(&request(&rand::random::<u64>().to_string())).await
}

async fn refuses_new_keys_and_replays(semel: &Replica) {
    eventually("new keys are refused", async || try_new_key(semel).await.is_err()).await;
    assert_fails(try_new_key(semel).await, ErrorReason::LedgerFull);
    assert_eq!(semel.reserve(&request("done")).await.response.unwrap().body, noise(1, 10_000));
    assert_eq!(semel.ops_get("/readyz").await.unwrap().0, 200);
}

async fn put_ballast(etcd: &mut Client) -> Result<(), etcd_client::Error> {
    etcd.put("ballast", vec![0; 100_000], None).await.map(drop)
}

async fn drop_ballast(etcd: &mut Client) {
    let revision = etcd.delete("ballast", None).await.unwrap().header().unwrap().revision();
    etcd.compact(revision, Some(CompactionOptions::new().with_physical())).await.unwrap();
}

#[tokio::test]
async fn near_the_quota_only_new_keys_are_refused_until_there_is_room() {
    // Any more would be etcd's alarm, which the next test is about.
    let etcd = Etcd::start_with(1, &[&format!("--quota-backend-bytes={}", 2 * QUOTA)]);
    let cluster = Cluster::without_replicas(Some(etcd), PLAIN);
    let with_quota = |launch: Launch| launch.flag("--etcd-quota-bytes", QUOTA.to_string());
    let (semel, token) = in_use(cluster, with_quota).await;
    let mut etcd = operator(semel.etcd()).await;
    for _ in 0..37 {
        put_ballast(&mut etcd).await.unwrap();
    }

    refuses_new_keys_and_replays(&semel).await;
    semel.extend(saving(&token, 1, "charged")).await.unwrap();
    semel.commit(&token, response("paid")).await.unwrap();
    assert_eq!(replayed(&semel.reserve(&request("held")).await), "paid");

    drop_ballast(&mut etcd).await;
    eventually("new keys are accepted", async || try_new_key(&semel).await.is_ok()).await;
}

#[tokio::test]
async fn keys_are_granted_only_while_there_is_room_for_their_commits() {
    const QUOTA: usize = 30_000_000;
    let etcd = Etcd::start_with(1, &[&format!("--quota-backend-bytes={QUOTA}")]);
    let mut semel = Cluster::without_replicas(Some(etcd), PLAIN);
    for _ in 0..2 {
        semel.add(semel.serve().flag("--etcd-quota-bytes", QUOTA.to_string())).await;
    }

    // Together these keys would need 50 MB, and none has committed to show that.
    let mut granted = Vec::new();
    for number in 0..100 {
        match try_new_key(semel.replica(number)).await {
            Ok(reply) => granted.push((number, reply.reservation.unwrap().token)),
            refusal => {
                assert_fails(refusal, ErrorReason::LedgerFull);
                sleep(Duration::from_millis(50)).await;
            }
        }
    }
    assert!(granted.len() >= 10, "only {} were granted", granted.len());
    for (number, token) in granted {
        let response = response(noise(number as u64, 500_000));
        semel.replica(number + 1).commit(&token, response).await.unwrap();
    }
    // Each replica must learn that the other took its Commits.
    for replica in &semel.replicas {
        eventually("new keys are accepted", async || try_new_key(replica).await.is_ok()).await;
    }
}

#[tokio::test]
async fn replays_and_conflicts_keep_no_room() {
    let cluster = Cluster::without_replicas(Some(Etcd::start()), PLAIN);
    let with_quota = |launch: Launch| launch.flag("--etcd-quota-bytes", "20000000");
    let (semel, _) = in_use(cluster, with_quota).await;
    for key in (0..40).map(|number| request(&number.to_string())) {
        semel.complete(&key, response("paid")).await;
        assert_eq!(semel.outcome(&key).await, Replayed);
        assert_eq!(semel.outcome(&key.json("[]")).await, Conflict);
    }
}

#[tokio::test]
async fn under_etcds_alarm_free_replays_work_and_nothing_is_lost() {
    let etcd = Etcd::start_with(1, &[&format!("--quota-backend-bytes={QUOTA}")]);
    let (mut semel, token) = in_use(Cluster::without_replicas(Some(etcd), PLAIN), |it| it).await;
    let mut etcd = operator(semel.etcd()).await;
    eventually("etcd is full", async || put_ballast(&mut etcd).await.is_err()).await;

    refuses_new_keys_and_replays(&semel).await;
    // A new process has no lease in hand and nothing in memory.
    semel.replicas[0].restart().await;
    refuses_new_keys_and_replays(&semel).await;
    assert_eq!(semel.outcome(&request("held")).await, InProgress);
    assert_fails(semel.commit(&token, response("paid")).await, ErrorReason::LedgerFull);

    drop_ballast(&mut etcd).await;
    etcd.defragment().await.unwrap();
    let mut member = AlarmOptions::new();
    member.with_member(etcd.status().await.unwrap().header().unwrap().member_id());
    etcd.alarm(AlarmAction::Deactivate, AlarmType::Nospace, Some(member)).await.unwrap();
    eventually("new keys are accepted", async || try_new_key(&semel).await.is_ok()).await;
    semel.commit(&token, response("paid")).await.unwrap();
}

#[tokio::test]
async fn a_data_file_that_cannot_grow_loses_nothing_and_writes_resume_once_it_can() {
    // In blocks of 512 or 1,024 bytes, as the shell has it.
    let limited = |launch: Launch| launch.after_shell("trap '' XFSZ; ulimit -S -f 8000");
    let (mut semel, token) = in_use(Cluster::without_replicas(None, PLAIN), limited).await;
    let (key, body) = (|n: u64| request(&n.to_string()), |n| noise(n, 100_000));
    let complete = async |n| {
        let reservation = semel.try_reserve(&key(n)).await?.reservation.unwrap();
        semel.commit(&reservation.token, response(body(n))).await
    };
    let mut acknowledged = 0;
    let refusal = loop {
        match complete(acknowledged).await {
            Ok(_) => acknowledged += 1,
            refusal => break refusal,
        }
        assert!(acknowledged < 100, "the file has no limit");
    };
    assert_fails(refusal, ErrorReason::LedgerFull);
    assert_ne!(acknowledged, 0);

    let replays_all = async |semel: &Replica| {
        for n in 0..acknowledged {
            assert!(semel.reserve(&key(n)).await.response.unwrap().body == body(n));
        }
    };
    replays_all(&semel).await;

    let replica = Pid::from_raw(semel.process.pid().try_into().unwrap());
    prlimit(replica, Resource::Fsize, getrlimit(Resource::Fsize)).unwrap();
    eventually("writes resume", async || try_new_key(&semel).await.is_ok()).await;
    for n in 100..150 {
        semel.complete(&key(n), response(body(n))).await;
    }
    semel.replicas.clear();
    semel.add(semel.serve()).await;
    replays_all(&semel).await;
    semel.commit(&token, response("paid")).await.unwrap();
}
