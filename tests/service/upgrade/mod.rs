//! This build and the last release on one store, as in a rolling upgrade or a rollback.
//!
//! `SEMEL_TEST_RELEASE` names the release's binary.

mod rolling;
mod way_back;

use std::sync::Arc;

use rustix::process::Signal;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::Notify,
};

use crate::{
    faults::{
        formats::{OPENED, WRITTEN, contents},
        sweeper::counts_abandoned,
    },
    ledger::vocabulary::*,
    operations::fixtures::{Run, operator},
    stream::client::{pay, starts_streaming},
    support::tested_program,
};

fn release(launch: Launch) -> Launch {
    launch.program(std::env::var_os("SEMEL_TEST_RELEASE").expect("SEMEL_TEST_RELEASE is set"))
}

fn this_build(launch: Launch) -> Launch {
    launch.program(tested_program())
}

type Version = fn(Launch) -> Launch;
const WRITER_AND_READER: [(Version, Version); 2] = [(release, this_build), (this_build, release)];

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

#[tokio::test]
#[ignore = "needs the release: make test-upgrade"]
async fn claims_that_the_release_has_touched_are_passed_over_until_this_build_does() {
    let mut semel = Cluster::on(Store::Etcd, "namespace.default.quota.seats.max = 9");
    semel.add(release(semel.serve())).await;
    semel.add(semel.serve()).await;
    let clear =
        |replica| Run::of(operator(semel.replica(replica), "stranded-claims --apply --json"));
    clear(0).await.fails(1, "such as 0.1.0, upgrade it first");

    let owner = Owner::account("acme");
    for (replica, resource, unidentified) in [(1, "a", 0), (0, "b", 1), (1, "c", 0)] {
        assert!(
            semel.replica(replica).update(owner.take([claim("seats", resource)])).await.applied
        );
        assert_eq!(clear(1).await.json()["unidentified"], unidentified);
    }
    assert_eq!(semel.resources(&owner, "seats").await, ["a", "b", "c"]);
}

#[tokio::test]
#[ignore = "needs the release: make test-upgrade"]
async fn the_client_streams_whenever_one_address_leads_to_this_build() {
    let mut semel = Cluster::on(Store::Etcd, PLAIN);
    semel.add(release(semel.serve())).await;
    semel.add(semel.serve()).await;
    Run::of(operator(&semel, "bench --stream")).await.fails(1, "no stream opens");

    // The balancer gives its connections to the two replicas in turn.
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (addresses, cut) = ([semel.address, semel.replica(1).address], Arc::new(Notify::new()));
    let is_cut = cut.clone();
    tokio::spawn(async move {
        for address in addresses.into_iter().cycle() {
            let mut near = listener.accept().await.unwrap().0;
            let mut far = TcpStream::connect(address).await.unwrap();
            tokio::select! {
                _ = copy_bidirectional(&mut near, &mut far) => {}
                () = is_cut.notified() => {}
            }
        }
    });

    // Each call gets one round of tries, so none can be waiting for a stream.
    let client = semel::client::Client::new([url]).unwrap().resend_for(Duration::ZERO);
    for _ in 0..2 {
        for _ in 0..20 {
            pay(&client).await;
        }
        cut.notify_one();
        starts_streaming(&client, semel.replica(1)).await;
        cut.notify_one();
    }
}
