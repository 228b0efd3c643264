//! Waits for conditions, so that no test depends on the machine's speed.

use std::time::{Duration, Instant};

/// How long anything may take before its test fails. Far more than a busy machine needs.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Asks until `condition` holds.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !condition().await {
        assert!(start.elapsed() < PATIENCE, "still waiting after {PATIENCE:?}: {what}");
        let pause = start.elapsed() / 10;
        tokio::time::sleep(pause.clamp(Duration::from_millis(10), Duration::from_millis(250)))
            .await;
    }
}
