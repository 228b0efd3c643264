//! A caller that floods a stream, or never reads it, stops nobody else and loses no Commit.

use std::collections::HashMap;

use tonic::transport::Endpoint;

use super::*;
use crate::operations::fixtures::metric;

/// A connection of its own, which takes few bytes of a stream that is not being read.
fn narrow_connection(replica: &Replica) -> Channel {
    let endpoint = Endpoint::from_shared(format!("http://{}", replica.address)).unwrap();
    endpoint.initial_stream_window_size(1024).connect_lazy()
}

#[tokio::test]
async fn a_call_with_too_many_entries_fails_alone() {
    let semel = Cluster::start(Store::Embedded, 1, PLAIN).await;
    let mut stream = Stream::open(&semel).await;
    let swollen = request("k").with(|it| it.claims = vec![Claim::default(); 100_000]);
    let problem = assert_bad_request(stream.ask(Ask::Reserve(swollen)).await, "claims");
    assert!(problem.contains("too many entries"), "{problem}");
    assert_eq!(stream.reserve(request("k")).await.outcome(), Acquired);
}

#[tokio::test]
async fn a_caller_that_never_reads_is_no_longer_read_and_is_then_cut_off() {
    const CALLS: usize = 2_000_000;
    let semel = Cluster::start(Store::Embedded, 1, PLAIN).await;
    let mut deaf = Stream::open_as(narrow_connection(&semel), None).await.unwrap();
    // Each of these calls takes two bytes, and its error takes a hundred times as many.
    let sender = deaf.requests.clone().unwrap();
    let flood = async {
        for _ in 0..CALLS / 1000 {
            let _ = sender.send(StreamRequest { calls: vec![Call::default(); 1000] });
            sleep(Duration::from_millis(20)).await;
        }
    };
    let is_cut_off = async {
        semel.complete(&request("neighbour"), response("paid")).await;
        eventually("it ends", async || metric(&semel, "semel_streams", &[]).await == Some(0.))
            .await;
    };
    tokio::select! { () = flood => panic!("the flood was not cut off"), () = is_cut_off => {} }

    let read = metric(&semel, "semel_streamed_calls_total", &[]).await.unwrap();
    assert!(read < 2000., "{read}");
    let end = deaf.end().await.unwrap_err();
    assert!(end.message().contains("unread"), "{end}");
    assert_eq!(deaf.answers.len(), read as usize);
}

#[tokio::test]
async fn a_commit_gets_through_a_flood_of_reserves_on_its_own_stream() {
    const FLOOD: u64 = 4000;
    let semel = Cluster::start(Store::Etcd, 1, PLAIN).await;
    let mut stream = Stream::open(&semel).await;
    let token = stream.reserve(request("k")).await.reservation.unwrap().token;
    let failure = |result: Result<Reply, Status>| result.err().map(|status| reason(&status));

    // The flood piles up while the store is frozen. On a slow machine its first calls may time out
    // before its last ones arrive, and the test then tries again.
    eventually("the calls on both sides of a Commit are refused", async || {
        semel.etcd().freeze(0);
        let reserve = |id: u64| call(id, Ask::Reserve(request(&id.to_string())));
        let last = [call(0, commit(&token, "paid")), reserve(FLOOD + 1)];
        stream.send((1..=FLOOD).map(reserve).chain(last));
        let mut failures = HashMap::new();
        while failures.len() < FLOOD as usize + 2 {
            let (id, result) = stream.next().await;
            failures.insert(id, failure(result));
            if id == FLOOD + 1 {
                semel.etcd().thaw(0);
            }
        }
        assert_ne!(failures[&0], Some(ErrorReason::Overloaded));
        [failures[&FLOOD], failures[&(FLOOD + 1)]] == [Some(ErrorReason::Overloaded); 2]
    })
    .await;
}

#[tokio::test]
async fn one_connection_cannot_take_the_room_for_streams() {
    let semel = Cluster::start(Store::Embedded, 1, PLAIN).await;
    let greedy = narrow_connection(&semel);
    let streams = join_all((0..1700).map(|_| Stream::open_as(greedy.clone(), None))).await;
    let refusal = streams.iter().find_map(|stream| stream.as_ref().err()).unwrap();
    assert_eq!(reason(refusal), ErrorReason::Overloaded);
    assert_eq!(Stream::open(&semel).await.reserve(request("k")).await.outcome(), Acquired);
}
