//! The Rust client and the gateway use a stream where they can.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::process::Signal;
use semel::client::{self, Failure};

use crate::{
    gateway::rig::{self, Rig},
    ledger::vocabulary::*,
    operations::fixtures::{self, Files, POLICY, metric, serve},
};

pub fn client_of(replicas: &[Replica]) -> client::Client {
    client::Client::new(replicas.iter().map(|it| format!("http://{}", it.address))).unwrap()
}

pub async fn streamed_calls(replica: &Replica) -> f64 {
    metric(replica, "semel_streamed_calls_total", &[]).await.unwrap_or(0.)
}

pub async fn pay(client: &client::Client) {
    let key = request(&rand::random::<u64>().to_string());
    let answer = client.once(key, async |_| Ok::<_, Failure<()>>(response("paid"))).await;
    assert_eq!(answer.unwrap().outcome, Acquired);
}

/// Makes payments until one of their calls reaches the replica on a stream.
pub async fn starts_streaming(client: &client::Client, replica: &Replica) {
    let before = streamed_calls(replica).await;
    eventually("a call is streamed", async || {
        pay(client).await;
        streamed_calls(replica).await > before
    })
    .await;
}

/// Eight callers make payments for as long as `meanwhile` takes, and none may fail.
async fn under_load(client: &client::Client, meanwhile: impl Future<Output = ()>) {
    let is_over = AtomicBool::new(false);
    let caller = async |_| {
        while !is_over.load(Relaxed) {
            pay(client).await;
        }
    };
    tokio::join!(join_all((0..8).map(caller)), async {
        meanwhile.await;
        is_over.store(true, Relaxed);
    });
}

#[tokio::test]
async fn the_client_streams_unless_told_not_to_and_closes_its_stream_when_dropped() {
    let semel = Cluster::start(Store::Embedded, 1, PLAIN).await;
    let client = client_of(&semel.replicas);
    starts_streaming(&client, &semel).await;
    let before = streamed_calls(&semel).await;
    pay(&client).await;
    let unknown = client.admit(AdmitRequest { namespace: "no".into(), ..admit() }).await;
    assert_fails(unknown, ErrorReason::UnknownNamespace);
    pay(&client.clone().use_stream(false)).await;
    assert_eq!(streamed_calls(&semel).await, before + 3.);

    drop(client);
    eventually("it ends", async || metric(&semel, "semel_streams", &[]).await == Some(0.)).await;
}

#[tokio::test]
async fn a_stream_does_not_depend_on_the_runtime_of_the_caller_that_opened_it() {
    let policy = "[namespace.default.limit.calls]\nmax = 1000000\nwindow = '24h'";
    let semel = Cluster::start(Store::Embedded, 1, policy).await;
    let client = client_of(&semel.replicas);
    let (borrowed, admitted) = (client.clone(), 50);
    let on_another_runtime = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        for _ in 0..admitted {
            runtime.block_on(borrowed.admit(admit())).unwrap();
        }
        runtime
    };
    let unattended = tokio::task::spawn_blocking(on_another_runtime).await.unwrap();

    // If nobody read this call's answer, the call would be sent again and charged twice.
    client.admit(admit()).await.unwrap();
    unattended.shutdown_background();
    assert!(streamed_calls(&semel).await > 0.);
    assert_eq!(semel.used("calls").await, admitted + 1);
}

#[tokio::test]
async fn the_gateway_streams_unless_told_not_to() {
    let rig = Rig::start(PLAIN, "--no-ledger-stream").await;
    let post = || rig::post(&rand::random::<u64>().to_string());
    for _ in 0..10 {
        rig.send(&post()).await;
    }
    assert_eq!(metric(&rig.ledger, "semel_streams", &[]).await, None);

    let usual = rig.another_gateway("").await;
    eventually("a call is streamed", async || {
        usual.send(&post()).await;
        streamed_calls(&rig.ledger).await > 0.
    })
    .await;
}

#[tokio::test]
async fn a_copy_with_another_token_does_not_use_the_first_tokens_stream() {
    let shop = fixtures::Client::new("shop -n default").await;
    let other = fixtures::Client::new("other -n other").await;
    let files = Files::new();
    let clients = files.write("clients.toml", format!("{}{}", shop.entry, other.entry));
    let semel = serve(POLICY, |launch| launch.flag("--clients", clients)).await;
    let first = client_of(&semel.replicas).token(&shop.token).unwrap();
    starts_streaming(&first, &semel).await;

    let (second, before) =
        (first.clone().token(&other.token).unwrap(), streamed_calls(&semel).await);
    eventually("a call is streamed", async || {
        assert_eq!(reason(&second.admit(admit()).await.unwrap_err()), ErrorReason::NotAllowed);
        streamed_calls(&semel).await > before
    })
    .await;
    pay(&first).await;
}

#[tokio::test]
async fn old_connections_are_replaced_under_load_and_the_stream_comes_back() {
    let semel = serve(PLAIN, |launch| launch.flag("--max-connection-age", "500ms")).await;
    let client = client_of(&semel.replicas);
    under_load(&client, async {
        for _ in 0..3 {
            starts_streaming(&client, &semel).await;
            sleep(Duration::from_millis(500)).await;
        }
    })
    .await;
}

#[tokio::test]
async fn calls_move_on_from_a_replica_that_drains_dies_or_freezes() {
    for signal in [Signal::TERM, Signal::KILL, Signal::STOP] {
        let semel = Cluster::start(Store::Etcd, 2, PLAIN).await;
        let client = client_of(&semel.replicas);
        under_load(&client, async {
            let mut counts = [0.; 2];
            eventually("a call is streamed", async || {
                counts = [streamed_calls(&semel).await, streamed_calls(semel.replica(1)).await];
                counts != [0.; 2]
            })
            .await;
            let used = usize::from(counts[1] > 0.);
            semel.replica(used).process.signal(signal);
            starts_streaming(&client, semel.replica(used + 1)).await;
        })
        .await;
    }
}
