//! When each round of operations starts.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use tokio::sync::Semaphore;

use super::Args;

pub struct Pace {
    start: Instant,
    duration: Duration,
    per_round: u64,
    rounds: u64,
    begun: AtomicU64,
    /// At a fixed rate: the time between rounds, and a permit for each that is due.
    schedule: Option<(Duration, Semaphore)>,
}

impl Pace {
    pub fn start(args: &Args) -> Arc<Self> {
        let per_round = args.batch.unwrap_or(1);
        let pace = Arc::new(Self {
            start: Instant::now(),
            duration: args.duration,
            per_round: per_round.into(),
            rounds: args.operations.map_or(u64::MAX, |count| count.div_ceil(per_round.into())),
            begun: AtomicU64::new(0),
            schedule: (args.rate)
                .map(|rate| (Duration::from_secs(per_round.into()) / rate, Semaphore::new(0))),
        });
        // A thread keeps time, since the runtime's timers would add up to 1 ms to every latency.
        let timer = pace.clone();
        thread::spawn(move || timer.keep_time());
        pace
    }

    /// Waits for the next round, and returns when it was due; `None` at the end.
    pub async fn next(&self) -> Option<Instant> {
        if let Some((_, due)) = &self.schedule
            && let Ok(permit) = due.acquire().await
        {
            permit.forget();
        }
        if self.elapsed() >= self.duration {
            return None;
        }
        let round = self.begun.fetch_add(1, Relaxed);
        match &self.schedule {
            _ if round >= self.rounds => None,
            Some((interval, _)) => Some(self.start + interval.mul_f64(round as f64)),
            None => Some(Instant::now()),
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    /// The operations that came due while every client was busy, and never began.
    pub fn missed(&self) -> u64 {
        let Some((interval, _)) = &self.schedule else { return 0 };
        let due = (self.duration.div_duration_f64(*interval) as u64).min(self.rounds);
        due.saturating_sub(self.begun.load(Relaxed)) * self.per_round
    }

    fn keep_time(&self) {
        let Some((interval, due)) = &self.schedule else { return };
        for round in 0..self.rounds {
            let time = interval.mul_f64(round as f64).min(self.duration);
            thread::sleep(time.saturating_sub(self.elapsed()));
            if self.elapsed() >= self.duration {
                break;
            }
            due.add_permits(1);
        }
        due.close();
    }
}
