//! The pause in writing that follows a failure of the disk.
//!
//! After a failure redb must be reopened, which reads the whole file. Writes are refused untried
//! for ten times as long as that took, so that most of the time goes to serving reads. A large
//! file rests for up to a minute, so a disk that was full is probed, and the rest ends once the
//! disk has been cleared.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use super::folder::Folder;
use crate::store::Error;

const SHORTEST: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_secs(60);
const PROBE_EVERY: Duration = Duration::from_secs(1);

pub struct Rest {
    /// What writes get meanwhile.
    pub refusal: Error,
    until: Instant,
    /// Present if the probe failed too, so that its passing means that something has changed.
    next_probe: Option<Instant>,
}

impl Rest {
    pub fn after(error: &redb::Error, reopening_took: Duration, folder: &Folder) -> Self {
        let now = Instant::now();
        let is_full = is_full(error);
        Self {
            refusal: if is_full { Error::Full } else { Error::Unavailable(error.to_string()) },
            until: now + (reopening_took * 10).clamp(SHORTEST, LONGEST),
            next_probe: (is_full && !folder.has_room()).then_some(now + PROBE_EVERY),
        }
    }

    /// How long until [`Self::is_over`] is worth asking.
    pub fn idle_for(&self) -> Duration {
        let next = self.next_probe.map_or(self.until, |probe| probe.min(self.until));
        next.saturating_duration_since(Instant::now())
    }

    pub fn is_over(&mut self, folder: &Folder) -> bool {
        let now = Instant::now();
        self.next_probe = self.next_probe.map(|_| now + PROBE_EVERY);
        now >= self.until || (self.next_probe.is_some() && folder.has_room())
    }
}

pub fn is_full(error: &redb::Error) -> bool {
    use ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    let redb::Error::Io(io) = error else { return false };
    matches!(io.kind(), StorageFull | QuotaExceeded | FileTooLarge)
}

#[cfg(test)]
mod tests {
    use std::{fs, io};

    use super::*;

    #[test]
    fn a_long_rest_ends_as_soon_as_there_is_room() {
        let dir = tempfile::tempdir().unwrap();
        let folder = Folder::claim(dir.path()).unwrap();
        let full = redb::Error::Io(io::Error::from(ErrorKind::StorageFull));

        // A folder in the probe's place makes the probe fail, as a full disk does.
        let obstacle = dir.path().join("ledger.probe");
        fs::create_dir(&obstacle).unwrap();
        let mut rest = Rest::after(&full, LONGEST, &folder);
        assert!(rest.idle_for() <= PROBE_EVERY && !rest.is_over(&folder));
        fs::remove_dir(&obstacle).unwrap();
        assert!(rest.is_over(&folder));
        assert!(!obstacle.exists());

        // Room that was there when the write failed says nothing.
        assert!(!Rest::after(&full, LONGEST, &folder).is_over(&folder));
    }
}
