//! The work that a database does not do by itself: ending leases, and clearing up after them.
//!
//! Every replica watches the clock. The one that keeps it also purges and vacuums.

use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::clock::{self, Clock};
use super::connection::Failure;
use super::pool::Pool;

const VACUUM_PAUSE: Duration = Duration::from_secs(2);
const VACUUM_TIMEOUT: Duration = Duration::from_secs(600);

pub async fn run(pool: &Pool) {
    let (purge_wanted, vacuum_wanted) = (Notify::new(), Notify::new());
    let ticking = async {
        let mut clock = Clock::default();
        loop {
            match clock.tick(pool).await {
                Ok(tick) if tick.is_keeper => {
                    vacuum_wanted.notify_one();
                    if tick.needs_purge {
                        purge_wanted.notify_one();
                    }
                }
                Ok(_) => {}
                Err(error) => tracing::debug!(%error, "the clock could not tick"),
            }
            sleep(clock::PERIOD).await;
        }
    };
    let purging = async {
        loop {
            purge_wanted.notified().await;
            if let Err(error) = purge(pool).await {
                tracing::debug!(%error, "expired rows could not be purged");
            }
        }
    };
    let vacuuming = async {
        loop {
            vacuum_wanted.notified().await;
            let began = Instant::now();
            if let Err(error) = vacuum(pool).await {
                tracing::debug!(%error, "the small tables could not be vacuumed");
            }
            // A vacuum frees nothing while an old snapshot is open, so it must not take over.
            sleep(VACUUM_PAUSE.max(10 * began.elapsed()).min(VACUUM_TIMEOUT)).await;
        }
    };
    tokio::join!(ticking, purging, vacuuming);
}

async fn purge(pool: &Pool) -> Result<(), Failure> {
    while pool.query("call semel.purge(null)", &[]).await?[0].get::<_, i64>(0) > 0 {}
    Ok(())
}

/// Every record leaves a dead row in `unleased`, and every batch leaves one in `sizes`. Autovacuum
/// comes once a minute at best, and by then a busy ledger has left a million.
async fn vacuum(pool: &Pool) -> Result<(), Failure> {
    pool.query_within(VACUUM_TIMEOUT, "call semel.sum_sizes()", &[]).await?;
    let is_due =
        "select bool_or(pg_stat_get_dead_tuples(t) > 10000 + pg_stat_get_live_tuples(t) / 5)
                    from unnest(array['semel.unleased', 'semel.sizes']::regclass[]) t";
    if pool.query(is_due, &[]).await?[0].get(0) {
        let vacuum = "vacuum (skip_locked) semel.unleased, semel.sizes";
        pool.query_within(VACUUM_TIMEOUT, vacuum, &[]).await?;
    }
    Ok(())
}
