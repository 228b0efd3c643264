//! Closed-loop load on a peer.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::task::JoinSet;

use crate::report::median;

pub const WARM_UP: Duration = Duration::from_secs(1);
pub const RESPONSE_BYTES: usize = 500;

/// One client, which checks the answers that it gets.
pub trait Client: Send + 'static {
    fn operate(&mut self) -> impl Future<Output = Result<()>> + Send;
}

#[derive(Clone, Copy)]
pub struct Run {
    pub per_second: f64,
    pub median_ms: f64,
}

/// Each client starts an operation when its last one ends.
pub async fn run(
    clients: impl IntoIterator<Item = impl Client>,
    duration: Duration,
) -> Result<Run> {
    let start = Instant::now() + WARM_UP;
    let measured = start..start + duration;
    let mut tasks = JoinSet::new();
    for mut client in clients {
        let measured = measured.clone();
        tasks.spawn(async move {
            let (mut latencies, mut began) = (Vec::new(), Instant::now());
            while began < measured.end {
                client.operate().await?;
                let ended = Instant::now();
                if measured.contains(&ended) {
                    latencies.push((ended - began).as_secs_f64() * 1000.);
                }
                began = ended;
            }
            anyhow::Ok(latencies)
        });
    }
    let mut latencies = Vec::new();
    while let Some(ended) = tasks.join_next().await {
        latencies.extend(ended??);
    }
    ensure!(!latencies.is_empty(), "no operation ended in time");
    let per_second = latencies.len() as f64 / duration.as_secs_f64();
    Ok(Run { per_second, median_ms: median(latencies) })
}

/// What a peer stores for one request.
pub struct Sample {
    pub scope: String,
    pub key: String,
    /// The request's fingerprint and the holder's nonce.
    pub reservation: Vec<u8>,
    pub response: Vec<u8>,
}

impl Sample {
    pub fn new() -> Self {
        let mut response = vec![0; RESPONSE_BYTES];
        rand::fill(&mut response[..]);
        Self {
            scope: format!("bench-{}", rand::random_range(0..1000)),
            key: format!("{:036x}", rand::random::<u128>()),
            reservation: rand::random::<[u8; 32]>().into(),
            response,
        }
    }

    pub fn name(&self) -> String {
        format!("{}/{}", self.scope, self.key)
    }
}
