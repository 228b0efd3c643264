//! The clock by which leases end.
//!
//! No time of day may end a lease, as that can jump. So the ledger has a clock of its own, which
//! one replica at a time, the keeper, moves on by what its monotonic clock has measured. When the
//! keeper falls silent, another replica takes over from the last reading that it saw. A reading is
//! always seen after it was made, so the clock can lose a moment that way, and can never gain one.

use std::time::Duration;

use tokio::time::Instant;
use tokio_postgres::types::Type;

use super::connection::Failure;
use super::pool::Pool;

/// A lease ends up to two of these late.
pub const PERIOD: Duration = Duration::from_millis(200);
/// How long the clock must stand still before another replica takes it over.
const TAKEOVER_AFTER: Duration = Duration::from_millis(500);

/// What one replica knows of the clock.
#[derive(Default)]
pub struct Clock {
    /// The last reading that another keeper made. This replica counts on from it.
    origin: Option<Origin>,
    /// Leases that the last tick found without an end, and a reading from after their grants.
    waiting: (Vec<i64>, i64),
}

struct Origin {
    reading: i64,
    seen: Instant,
    /// Random, so that a delayed tick that counts from an earlier origin changes nothing.
    own_term: i64,
}

pub struct Tick {
    pub is_keeper: bool,
    pub needs_purge: bool,
}

impl Clock {
    pub async fn tick(&mut self, pool: &Pool) -> Result<Tick, Failure> {
        let origin = self.origin.as_ref();
        let own_term = origin.map(|origin| origin.own_term);
        let stalled = origin.filter(|origin| origin.seen.elapsed() > TAKEOVER_AFTER);
        let (starting, start_reading) = std::mem::take(&mut self.waiting);
        let rows = pool
            .query(
                "call semel.tick($1,$2,$3,$4,$5,null,null,null,null)",
                &[
                    (&own_term, Type::INT8),
                    (&stalled.map(|origin| origin.reading), Type::INT8),
                    (&origin.map(Origin::now), Type::INT8),
                    (&starting, Type::INT8_ARRAY),
                    (&start_reading, Type::INT8),
                ],
            )
            .await?;

        let row = &rows[0];
        let (is_keeper, reading) = (own_term == Some(row.get(0)), row.get(1));
        let origin = self.origin.take().filter(|origin| is_keeper || origin.reading == reading);
        let origin = self.origin.insert(origin.unwrap_or_else(|| Origin {
            reading,
            seen: Instant::now(),
            own_term: rand::random(),
        }));
        // Readings are rounded down, and a lease must not start early.
        self.waiting = (row.get(2), origin.now() + 1);
        Ok(Tick { is_keeper, needs_purge: row.get(3) })
    }
}

impl Origin {
    fn now(&self) -> i64 {
        self.reading + self.seen.elapsed().as_millis() as i64
    }
}
