//! How long calls take to resume when one member of three goes.

use tokio::{task::JoinSet, time::timeout};
use tonic::transport::Channel;

use crate::{
    faults::site::{MEMBERS, Outage, Site},
    ledger::vocabulary::*,
};

const TRIALS: usize = 5;
const PROBE_EVERY: Duration = Duration::from_millis(50);

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a measurement: make measure-faults"]
async fn time_to_resume() {
    let site = Site::start(3, PLAIN).await;
    println!("\nSeconds until the last of three replicas acquires a key, in {TRIALS} trials");
    println!("| Member | From the fault: median, worst | From a leader: median, worst |");
    for outage in Outage::ALL {
        for (role, offset) in [("leader", 0), ("follower", 1)] {
            let mut trials = Vec::new();
            for _ in 0..TRIALS {
                trials.push(trial(&site, outage, offset).await);
            }
            let [from_fault, from_leader] = [0, 1].map(|column| {
                trials.sort_by_key(|trial| trial[column]);
                let [median, worst] = [TRIALS / 2, TRIALS - 1].map(|n| trials[n][column]);
                format!("{:.1}, {:.1}", median.as_secs_f64(), worst.as_secs_f64())
            });
            println!("| {role}, {outage:?} | {from_fault} | {from_leader} |");
        }
    }
}

/// The victim is so many members after the leader.
async fn trial(site: &Site, outage: Outage, offset: usize) -> [Duration; 2] {
    let etcd = site.cluster.etcd();
    let victim = (etcd.leader() + offset) % MEMBERS;
    // The worst case is a replica that was using the victim, so make one.
    site.steer(0, victim).await;
    site.begin(outage, victim);
    let failed = Instant::now();
    let probes: JoinSet<_> = site.cluster.channels().into_iter().map(first_grant).collect();
    while !(0..MEMBERS).any(|member| member != victim && etcd.leads(member)) {
        sleep(PROBE_EVERY).await;
    }
    let led = Instant::now();
    let resumed = probes.join_all().await.into_iter().max().unwrap();

    site.end(outage, victim);
    // A member that comes back can force one more election.
    sleep(Duration::from_secs(4)).await;
    [resumed - failed, resumed.saturating_duration_since(led)]
}

/// Keeps sending new Reserves, without waiting for their answers, until one succeeds.
async fn first_grant(replica: Channel) -> Instant {
    let (began, mut calls) = (Instant::now(), JoinSet::new());
    while began.elapsed() < PATIENCE {
        let mut ledger = ledger_client::LedgerClient::new(replica.clone());
        let key = request(&rand::random::<u64>().to_string());
        calls.spawn(async move { ledger.reserve(key).await.is_ok() });
        let success = async {
            while let Some(is_ok) = calls.join_next().await {
                if is_ok.unwrap() {
                    return;
                }
            }
            std::future::pending().await
        };
        if timeout(PROBE_EVERY, success).await.is_ok() {
            return Instant::now();
        }
    }
    panic!("calls did not resume");
}
