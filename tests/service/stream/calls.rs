//! A call on a stream means what its unary form means.

use super::*;
use crate::{
    operations::{
        collector::Collector,
        fixtures::{Files, POLICY, metric, reloads, serve},
    },
    support::noise,
};

on_every_store!(work_is_reserved_extended_released_and_committed);

async fn work_is_reserved_extended_released_and_committed(store: Store) {
    let semel = Cluster::start(store, 1, PLAIN).await;
    let mut stream = Stream::open(&semel).await;
    let first = stream.reserve(request("k")).await.reservation.unwrap().token;
    assert!(matches!(
        stream.ask(Ask::Extend(saving(&first, 1, "half"))).await,
        Ok(Reply::Extend(_))
    ));
    let release = Ask::Release(ReleaseRequest { token: first.clone(), ..Default::default() });
    assert!(matches!(stream.ask(release).await, Ok(Reply::Release(_))));

    let second = stream.reserve(request("k").resuming()).await.reservation.unwrap();
    assert_eq!(second.checkpoint.unwrap().data, "half");
    assert_fails(stream.ask(commit(&first, "late")).await, ErrorReason::ReservationLost);
    assert!(matches!(stream.ask(commit(&second.token, "paid")).await, Ok(Reply::Commit(_))));
    assert_eq!(replayed(&stream.reserve(request("k")).await), "paid");
    assert_eq!(replayed(&semel.reserve(&request("k")).await), "paid");
}

#[tokio::test]
async fn each_call_is_limited_and_counted_under_its_own_method() {
    let policy = "[namespace.default.limit.calls]\nmax = 100\nwindow = '24h'";
    let semel = Cluster::start(Store::Embedded, 1, policy).await;
    let mut stream = Stream::open(&semel).await;
    stream.send((0..150).map(|id| call(id, Ask::Admit(admit()))));
    let (mut ids, mut admitted) = (Vec::new(), 0);
    for _ in 0..150 {
        let (id, Ok(Reply::Admit(reply))) = stream.next().await else { panic!("not an Admit") };
        ids.push(id);
        admitted += u32::from(reply.admitted);
    }
    ids.sort_unstable();
    assert_eq!((ids, admitted), ((0..150).collect(), 100));

    for (name, labels, count) in [
        ("semel_calls_total", &["Admit", "RATE_LIMITED"][..], 50.),
        ("semel_call_duration_seconds_count", &["Admit"], 150.),
        ("semel_streamed_calls_total", &[], 150.),
        ("semel_streams", &[], 1.),
    ] {
        assert_eq!(metric(&semel, name, labels).await, Some(count), "{name}");
    }
}

#[tokio::test]
async fn a_ticket_is_extended_and_settled() {
    let policy = format!(
        "{PLAIN}\nlimit.tokens = {{ max = 1000, window = '1h', cost = 'tokens' }}\n\
         limit.running = {{ max = 1, algorithm = 'concurrent' }}"
    );
    let semel = Cluster::start(Store::Embedded, 1, &policy).await;
    let mut stream = Stream::open(&semel).await;
    let admitted = stream.ask(Ask::Admit(AdmitRequest { costs: tokens(500), ..admit() })).await;
    let Ok(Reply::Admit(AdmitResponse { ticket, .. })) = admitted else { panic!("{admitted:?}") };
    let extend = ExtendRequest { ticket: ticket.clone(), ..Default::default() };
    assert!(matches!(stream.ask(Ask::Extend(extend)).await, Ok(Reply::Extend(_))));
    let settle = Ask::Settle(SettleRequest { ticket, costs: tokens(70) });
    assert!(matches!(stream.ask(settle).await, Ok(Reply::Settle(_))));

    let usage = semel.get_usage("acme", &[]).await;
    assert_eq!(["tokens", "running"].map(|rule| usage_of(&usage, rule).used), [70, 0]);
    assert_eq!(metric(&semel, "semel_call_duration_seconds_count", &["Settle"]).await, Some(1.));
}

#[tokio::test]
async fn errors_have_the_code_message_and_details_of_unary_calls() {
    let semel = Cluster::start(Store::Embedded, 1, PLAIN).await;
    let mut stream = Stream::open(&semel).await;
    for bad in
        [request("k").namespace("nowhere"), request("k").scope(""), ReserveRequest::default()]
    {
        let unary = semel.ledger().reserve(bad.clone()).await.unwrap_err();
        let streamed = stream.ask(Ask::Reserve(bad)).await.unwrap_err();
        assert_eq!(
            (streamed.code(), streamed.message(), streamed.details()),
            (unary.code(), unary.message(), unary.details())
        );
    }
    stream.send([Call::default()]);
    assert_bad_request(stream.next().await.1, "request");
    stream.send([Call { timeout: seconds(-1), ..call(1, Ask::Admit(admit())) }]);
    assert_bad_request(stream.next().await.1, "timeout");
    stream.send([Call { timeout: seconds(i64::MAX), ..call(1, Ask::Admit(admit())) }]);
    stream.next().await.1.unwrap();
}

#[tokio::test]
async fn a_waiting_reserve_holds_up_nothing_and_gets_the_commit_behind_it() {
    let semel = Cluster::start(Store::Embedded, 1, PLAIN).await;
    let token = semel.acquire(&request("k")).await.token;
    let mut stream = Stream::open(&semel).await;
    stream.send([call(1, Ask::Reserve(request("k").wait_seconds(60)))]);
    assert_eq!(stream.reserve(request("other")).await.outcome(), Acquired);

    stream.send([call(2, commit(&token, "paid"))]);
    let mut answers = [stream.next().await, stream.next().await];
    answers.sort_by_key(|(id, _)| *id);
    let [(_, waited), (_, committed)] = answers;
    committed.unwrap();
    assert_eq!(replayed(&reserved(waited)), "paid");
}

#[tokio::test]
async fn a_deadline_or_a_cancel_ends_only_its_own_call() {
    let semel = Cluster::start(Store::Embedded, 1, PLAIN).await;
    let token = semel.acquire(&request("k")).await.token;
    let mut stream = Stream::open(&semel).await;
    let waiting = |id| call(id, Ask::Reserve(request("k").wait_seconds(60)));
    stream.send([waiting(1), waiting(2), Call { timeout: seconds(4), ..waiting(3) }]);
    let (id, hurried) = stream.next().await;
    assert_eq!((id, reserved(hurried).outcome()), (3, InProgress));

    let cancel = |id| call(id, Ask::Cancel(stream_request::Cancel {}));
    stream.send([cancel(99), cancel(1)]);
    let (id, cancelled) = stream.next().await;
    assert_eq!((id, cancelled.unwrap_err().code()), (1, Code::Cancelled));
    semel.release(&token, true).await.unwrap();
    let (id, patient) = stream.next().await;
    assert_eq!(id, 2);

    // A call that finishes work is applied even so.
    let token = reserved(patient).reservation.unwrap().token;
    stream.send([call(4, commit(&token, "paid")), cancel(4)]);
    assert!(matches!(stream.next().await, (4, Ok(Reply::Commit(_)))));
}

#[tokio::test]
async fn large_bodies_travel_both_ways_and_small_calls_overtake_them() {
    let semel = Cluster::start(Store::Embedded, 1, PLAIN).await;
    let mut stream = Stream::open(&semel).await;
    let (large, body) =
        (request("large").body("text/plain", noise(1, 3 << 20)), noise(2, 1_000_000));
    let token = stream.reserve(large.clone()).await.reservation.unwrap().token;
    stream.ask(commit(&token, &body)).await.unwrap();
    assert_eq!(stream.reserve(large).await.response.unwrap().body, body);

    // The replica has all twenty replays ready, and can send only the few that the window allows.
    semel.complete(&request("k"), response(&body)).await;
    stream.send((1..=20).map(|id| call(id, Ask::Reserve(request("k")))));
    let answered = async |method, count| {
        let duration = "semel_call_duration_seconds_count";
        eventually("it answers", async || metric(&semel, duration, &[method]).await >= Some(count))
            .await;
    };
    answered("Reserve", 23.).await;
    stream.send([call(21, Ask::Admit(admit()))]);
    answered("Admit", 1.).await;
    let mut overtaken = 20;
    while stream.next().await.0 != 21 {
        overtaken -= 1;
    }
    assert!(overtaken >= 10, "{overtaken}");
}

#[tokio::test]
async fn each_call_has_a_span_in_its_own_trace() {
    let collector = Collector::start("grpc").await;
    let mut semel = serve(PLAIN, |launch| collector.receive_from(launch)).await;
    let mut stream = Stream::open(&semel).await;
    let in_trace = |trace: u8| {
        let traceparent = format!("00-{}-{}-01", hex::encode([trace; 16]), hex::encode([trace; 8]));
        let reserve = call(trace.into(), Ask::Reserve(request(&trace.to_string())));
        Call { traceparent, tracestate: format!("shop={trace}"), ..reserve }
    };
    stream.send([in_trace(1), in_trace(2)]);
    stream.requests = None;
    stream.end().await.unwrap();
    assert_eq!(semel.get(&request("2")).await.unwrap().trace_id, hex::encode([2; 16]));
    semel.process.signal(rustix::process::Signal::TERM);
    semel.replicas[0].process.exit().await;

    for trace in [1, 2] {
        let span = collector.spans().into_iter().find(|span| span.trace_id == [trace; 16]).unwrap();
        assert_eq!((&*span.name, span.parent_span_id), ("semel.v1.Ledger/Reserve", vec![trace; 8]));
        assert_eq!(span.trace_state, format!("shop={trace}"));
    }
}

#[tokio::test]
async fn a_credential_is_checked_for_each_call_until_it_is_revoked() {
    let (shop, other) = (Client::new("shop -n default").await, Client::new("all -n *").await);
    let files = Files::new();
    let clients = files.write("clients.toml", &shop.entry);
    let semel = serve(POLICY, |launch| launch.flag("--clients", clients)).await;
    for stranger in [None, Some(&other)] {
        let refusal = Stream::open_as(semel.channel(), stranger).await.err().unwrap();
        assert_eq!(reason(&refusal), ErrorReason::BadCredentials);
    }

    let mut stream = Stream::open_as(semel.channel(), Some(&shop)).await.unwrap();
    let elsewhere = stream.ask(Ask::Reserve(request("k").namespace("other"))).await;
    assert_eq!(reason(&elsewhere.unwrap_err()), ErrorReason::NotAllowed);
    let token = stream.reserve(request("k")).await.reservation.unwrap().token;

    files.write("clients.toml", &other.entry);
    reloads(&semel, "clients", "applied", 1).await;
    let revoked = stream.ask(commit(&token, "paid")).await;
    assert_eq!(reason(&revoked.unwrap_err()), ErrorReason::BadCredentials);
    stream.is_asked_to_close().await;
}
