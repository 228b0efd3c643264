//! How many bytes a batch may send. The bound is lowered when the store refuses a batch as too
//! large, and then grows back.

use std::time::Duration;

use tokio::time::Instant;

/// Under etcd's default of 1.5 MiB for a request.
const MAX_BYTES: usize = 1280 << 10;
const MIN_BYTES: usize = 1 << 10;
/// A lowered bound doubles this often. If the store's limit is still low, the store therefore
/// refuses about one batch in this time.
const TIME_TO_DOUBLE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct BatchSize {
    lowered: Option<(usize, Instant)>,
}

impl BatchSize {
    pub fn bytes(&self, now: Instant) -> usize {
        let Some((bytes, since)) = self.lowered else { return MAX_BYTES };
        match (now - since).as_secs() / TIME_TO_DOUBLE.as_secs() {
            0 => bytes,
            doublings => (bytes.max(MIN_BYTES) << doublings.min(16)).min(MAX_BYTES),
        }
    }

    pub fn refused(&mut self, bytes: usize, now: Instant) {
        self.lowered = Some((bytes / 2, now));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lowered_size_grows_back() {
        let (mut size, start) = (BatchSize::default(), Instant::now());
        size.refused(200_000, start);
        let sizes =
            [0, 9, 10, 20, 40, 86_400].map(|it| size.bytes(start + Duration::from_secs(it)));
        assert_eq!(sizes, [100_000, 100_000, 200_000, 400_000, MAX_BYTES, MAX_BYTES]);
    }
}
