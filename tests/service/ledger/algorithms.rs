//! Sliding windows, fixed windows and buckets, in real time.

use super::vocabulary::*;

on_every_store!(
    a_sliding_window_does_not_start_afresh_at_a_boundary,
    a_fixed_window_ends_on_a_utc_boundary,
    steady_calls_do_not_stop_a_buckets_refill,
    a_bucket_holds_its_burst,
    room_returns_when_retry_after_says,
    the_smallest_and_largest_limits_work,
);

const ALGORITHMS: [&str; 3] = ["sliding", "fixed", "bucket"];

async fn start(store: Store, limit: &str) -> Cluster {
    Cluster::start(store, 1, &format!("namespace.default.limit.calls = {{ {limit} }}")).await
}

/// One namespace for each algorithm, named after it.
fn for_each_algorithm(prefix: &str, limit: &str) -> String {
    let rule =
        |it| format!("namespace.{prefix}{it}.limit.calls = {{ algorithm = '{it}', {limit} }}\n");
    ALGORITHMS.map(rule).concat()
}

fn costing(cost: u64) -> AdmitRequest {
    AdmitRequest { cost: Some(cost), ..admit() }
}

fn unix_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap()
}

/// Sleeps until this many milliseconds into a window that is aligned to UTC.
async fn sleep_until_phase(phase: u64, window: u64) {
    let now = unix_time().as_millis() as u64 % window;
    sleep(Duration::from_millis((window + phase - now) % window)).await;
}

async fn a_sliding_window_does_not_start_afresh_at_a_boundary(store: Store) {
    let semel = start(store, "max = 5, window = '2s'").await;
    sleep_until_phase(1700, 2000).await;
    let start = Instant::now();
    assert_eq!(semel.admitted_of(5, &admit()).await, 5);

    eventually("a sixth call passes", async || semel.admit(&admit()).await.admitted).await;
    assert_lasted(start, 2);
}

async fn a_fixed_window_ends_on_a_utc_boundary(store: Store) {
    const WINDOW: u64 = 86_400;
    let semel = start(store, "max = 5, window = '24h', algorithm = 'fixed'").await;
    let before = unix_time();
    let reply = semel.admit(&costing(5)).await;
    let after = unix_time();

    let reset_after = duration(usage_of(&reply.usage, "calls").reset_after);
    let mut end = (before + reset_after).as_secs() - 1..=(after + reset_after).as_secs() + 1;
    assert!(end.any(|second| second % WINDOW == 0), "{reset_after:?} after {before:?}");

    let refused = !semel.admit(&admit()).await.admitted;
    assert!(refused || unix_time().as_secs() / WINDOW > before.as_secs() / WINDOW);
}

async fn steady_calls_do_not_stop_a_buckets_refill(store: Store) {
    let semel = start(store, "max = 200, window = '1m', algorithm = 'bucket'").await;
    let refilled_since = |start: Instant| start.elapsed().as_millis() as u64 / 300;

    let earliest = Instant::now();
    assert!(semel.admit(&costing(190)).await.admitted);
    let latest = Instant::now();
    for _ in 0..10 {
        sleep(Duration::from_millis(100)).await;
        assert!(semel.admit(&admit()).await.admitted);
    }

    let at_least = refilled_since(latest + Duration::from_millis(5));
    let remaining = semel.usage("calls").await.remaining;
    let at_most = refilled_since(earliest - Duration::from_millis(5));
    assert!(at_least >= 3 && (at_least..=at_most).contains(&remaining), "{remaining} are left");
}

async fn a_bucket_holds_its_burst(store: Store) {
    let policy = r#"
        [namespace]
        default.limit.calls = { max = 3, window = "24h", algorithm = "bucket" }
        larger.limit.calls = { max = 3, window = "24h", algorithm = "bucket", burst = 5 }
        smaller.limit.calls = { max = 3, window = "24h", algorithm = "bucket", burst = 1 }
    "#;
    let semel = Cluster::start(store, 1, policy).await;
    for (namespace, burst) in [("default", 3), ("larger", 5), ("smaller", 1)] {
        let call = AdmitRequest { namespace: namespace.into(), ..admit() };
        assert_eq!(semel.admitted_of(6, &call).await, burst);

        let wait = duration(semel.admit(&call).await.refusal.unwrap().retry_after);
        assert_eq!(wait.as_secs().div_ceil(3600), 8, "one call comes back every 8 hours");
    }
}

async fn room_returns_when_retry_after_says(store: Store) {
    let semel = Cluster::start(store, 1, &for_each_algorithm("", "max = 2, window = '2s'")).await;
    join_all(ALGORITHMS.map(async |algorithm| {
        let call = AdmitRequest { namespace: algorithm.into(), ..costing(2) };
        let mut refusal = None;
        eventually("a call is refused", async || {
            refusal = semel.admit(&call).await.refusal;
            refusal.is_some()
        })
        .await;

        let wait = duration(refusal.unwrap().retry_after);
        assert!(wait <= Duration::from_secs(3), "{algorithm} asks for {wait:?}");
        sleep(wait).await;
        assert!(semel.admit(&call).await.admitted, "{algorithm}");
    }))
    .await;
}

async fn the_smallest_and_largest_limits_work(store: Store) {
    let policy = for_each_algorithm("no_", "max = 0, window = '1s'")
        + &for_each_algorithm("vast_", "max = 1_000_000_000_000, window = '1s'");
    let semel = Cluster::start(store, 1, &policy).await;
    for algorithm in ALGORITHMS {
        let none = AdmitRequest { namespace: format!("no_{algorithm}"), ..admit() };
        assert_eq!(semel.admitted_of(2, &none).await, 0);

        let vast = |cost| AdmitRequest { namespace: format!("vast_{algorithm}"), ..costing(cost) };
        assert!(semel.admit(&vast(1_000_000_000_000)).await.admitted);
        assert!(!semel.admit(&vast(u64::MAX)).await.admitted);
    }
}
