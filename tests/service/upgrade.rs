//! This build and the last release on one store, as in a rolling upgrade or a rollback.
//!
//! `SEMEL_TEST_RELEASE` names the release's binary.

use rustix::process::Signal;

use crate::{
    faults::{
        formats::{OPENED, WRITTEN, contents},
        sweeper::counts_abandoned,
    },
    ledger::vocabulary::*,
};

fn release(launch: Launch) -> Launch {
    launch.program(std::env::var_os("SEMEL_TEST_RELEASE").expect("SEMEL_TEST_RELEASE is set"))
}

type Version = fn(Launch) -> Launch;
const WRITER_AND_READER: [(Version, Version); 2] = [(release, |it| it), (|it| it, release)];

#[tokio::test]
#[ignore = "needs the release: make test-upgrade"]
async fn on_etcd_each_reads_and_sweeps_what_the_other_is_writing() {
    for (writer, reader) in WRITER_AND_READER {
        let mut semel = Cluster::on(Store::Etcd, contents::POLICY);
        semel.add(reader(semel.serve()).clock(OPENED)).await;
        semel.add(writer(semel.serve()).clock(WRITTEN)).await;
        let tokens = contents::write(semel.replica(1), "scope").await;
        counts_abandoned(semel.replica(0), 1).await;
        contents::check(semel.replica(0), "scope", &tokens).await;
    }
}

#[tokio::test]
#[ignore = "needs the release: make test-upgrade"]
async fn each_opens_the_embedded_store_that_the_other_closed() {
    for (writer, reader) in WRITER_AND_READER {
        let mut semel = Cluster::on(Store::Embedded, contents::POLICY);
        semel.add(writer(semel.serve()).clock(WRITTEN)).await;
        let tokens = contents::write(&semel, "scope").await;
        semel.process.signal(Signal::TERM);
        semel.replicas.remove(0).process.exit().await;

        semel.add(reader(semel.serve()).clock(OPENED)).await;
        counts_abandoned(&semel, 1).await;
        contents::check(&semel, "scope", &tokens).await;
    }
}
