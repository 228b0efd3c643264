//! An embedded store's file that was changed while its replica was stopped.

use std::fs;

use rustix::process::Signal;

use crate::{
    ledger::vocabulary::*,
    operations::fixtures::{Run, on_any_port},
    support::noise,
};

#[tokio::test]
async fn a_changed_response_is_unreadable_and_an_emptied_file_is_refused() {
    let mut semel = Cluster::start(Store::Embedded, 1, PLAIN).await;
    let large = [noise(1, 5000), b"1250.00".into(), noise(2, 5000)].concat();
    semel.complete(&request("small"), response("1250.00")).await;
    semel.complete(&request("large"), response(large)).await;
    semel.complete(&request("other"), response("paid")).await;
    semel.process.signal(Signal::TERM);
    semel.replicas[0].process.exit().await;

    let path = semel.data_dir().join("ledger.redb");
    let mut file = fs::read(&path).unwrap();
    for at in memchr::memmem::find_iter(&file, "1250.00").collect::<Vec<_>>() {
        file[at] = b'9';
    }
    fs::write(&path, file).unwrap();
    // The second start follows a crash, which only a sound file gets over.
    for _ in 0..2 {
        semel.replicas[0].restart().await;
        for key in ["small", "large"] {
            assert_fails(semel.try_reserve(&request(key)).await, ErrorReason::UnreadableRecord);
        }
        assert_eq!(replayed(&semel.reserve(&request("other")).await), "paid");
    }

    semel.replicas.clear();
    fs::write(&path, "").unwrap();
    Run::of(on_any_port(semel.serve())).await.fails(1, "ledger.redb\" is empty");
}
