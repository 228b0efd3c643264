//! What a light caller gets while another namespace is flooded.

use tokio::time::timeout;

use crate::ledger::vocabulary::*;

const POLICY: &str = "[namespace.default]\n[namespace.flooded]\nmax_response_bytes = 1000";
const FLOOD: Duration = Duration::from_secs(15);
const DEADLINE: Duration = Duration::from_secs(1);

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a measurement: make measure-faults"]
async fn a_light_caller_beside_a_flood() {
    for store in [Store::Etcd, Store::Embedded] {
        let semel = Cluster::start(store, 1, POLICY).await;
        let flood = Launch::new("bench").flag("--ledger", format!("http://{}", semel.address));
        let flood = flood.flag("--namespace", "flooded").flag("--duration", "1m");
        let _floods = [
            flood.clone().flag("--clients", "2000").spawn(),
            flood.flag("--clients", "64").flag("--batch", "500").spawn(),
        ];

        let (began, mut times, mut failed) = (Instant::now(), Vec::new(), 0);
        while began.elapsed() < FLOOD {
            let (sent, key) = (Instant::now(), request(&times.len().to_string()));
            let reply = timeout(DEADLINE, semel.ledger().reserve(key)).await;
            failed += usize::from(!matches!(reply, Ok(Ok(_))));
            times.push(sent.elapsed());
        }
        times.sort();
        let (calls, median) = (times.len(), times[times.len() / 2]);
        println!(
            "\n{store:?}: {failed} of {calls} calls failed beside a flood; median {median:.2?}"
        );
        assert!(failed * 100 <= calls);
    }
}
