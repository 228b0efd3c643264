//! Ledgers on one etcd, where one prefix extends another.

use super::sweeper::counts_abandoned;
use crate::{
    ledger::vocabulary::*,
    operations::fixtures::{Files, Run, semel},
};

/// The keys of each nested ledger lie among one kind of the outer ledger's: records, counters,
/// dues, turns or loads.
const PREFIXES: [&str; 6] =
    ["/semel/risk", "/semel/c", "/semel/default", "/semel/test", "/semel/payments", "/semel"];

#[tokio::test]
async fn each_ledger_counts_lists_and_exports_only_its_own_keys() {
    let policy = format!("{PLAIN}\nlimit.calls = {{ max = 5, window = '1h' }}");
    let (mut ledgers, files) =
        (Cluster::without_replicas(Some(Etcd::start()), &policy), Files::new());
    for (index, prefix) in PREFIXES.iter().enumerate() {
        ledgers.add(ledgers.serve().flag("--etcd-prefix", prefix)).await;
        ledgers.replica(index).complete(&request("paid"), response(prefix)).await;
        ledgers.replica(index).abandon(&request("abandoned")).await;
    }

    for (index, prefix) in PREFIXES.iter().enumerate() {
        let ledger = ledgers.replica(index);
        counts_abandoned(ledger, 1).await;
        ledger.acquire(&request("later")).await;
        assert_eq!(replayed(&ledger.reserve(&request("paid")).await), *prefix);
        let list = || async { ledger.admin().list_records(ListRecordsRequest::default()).await };
        assert_eq!(patiently(list).await.unwrap().records.len(), 3);

        let export =
            semel(&format!("export --etcd {} --etcd-prefix {prefix}", ledgers.etcd().urls()[0]));
        Run::of(export.arg(files.path("export"))).await.text();
        let file = std::fs::read(files.path("export")).unwrap();
        assert_eq!(memchr::memmem::find_iter(&file, "/semel").count(), 1, "{prefix}");
    }
}
