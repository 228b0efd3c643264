//! Conditional multi-key writes, ranges, leases and change notices. Knows nothing of records.

#[cfg(test)]
pub mod conformance;
mod embedded;
mod etcd;
mod pem;
mod postgres;
pub mod rules;
mod scan;
mod unleased;

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

pub use self::embedded::Embedded;
pub use self::etcd::{EndpointReport, Etcd, EtcdSettings, Inspection, MemberStatus};
pub use self::postgres::{HostReport, LedgerStatus, Postgres, PostgresSettings, ServerStatus};
pub use self::scan::{Scan, Walk};

/// The most guards, writes or reads, each counted apart, in one [`Step`].
pub const MAX_STEP_WIDTH: usize = 112;
/// The most steps in one [`Store::apply`].
pub const MAX_STEPS: usize = 256;

/// Counts the store's writes. It starts above zero and never goes back.
pub type Revision = i64;

/// A lease of the store: when it ends, its keys are deleted. Two stores give different ids, but for
/// a remote chance, because a record that moves to another store still names its old holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LeaseId(pub i64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub key: Bytes,
    pub value: Bytes,
    /// When the key was last written.
    pub revision: Revision,
    pub lease: Option<LeaseId>,
}

/// How a key stood when it was last looked at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Seen {
    Absent,
    /// It was last written at this revision.
    At(Revision),
}

impl Seen {
    pub fn of(entry: Option<&Entry>) -> Self {
        entry.map_or(Self::Absent, |entry| Self::At(entry.revision))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Guard {
    /// The key is still as it was seen.
    Unchanged { key: Bytes, seen: Seen },
    /// No key under the prefix was written after this revision. Deletions go unnoticed. The prefix
    /// must suit [`prefix_end`].
    NothingNewer { prefix: Bytes, revision: Revision },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Write {
    /// Replaces the value and the lease.
    Put {
        key: Bytes,
        value: Bytes,
        lease: Option<LeaseId>,
    },
    Delete {
        key: Bytes,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Read {
    Key(Bytes),
    /// The first `limit` entries of `start..end`, in order. With `keys_only` their values are
    /// empty, and etcd 3.7 leaves out their leases too.
    Range {
        start: Bytes,
        end: Bytes,
        limit: usize,
        keys_only: bool,
    },
}

impl Read {
    /// One key, without its value.
    pub fn key_only(key: Bytes) -> Self {
        Self::Range { end: key_after(&key), start: key, limit: 1, keys_only: true }
    }

    pub fn prefix(prefix: Bytes, limit: usize) -> Self {
        Self::Range { end: prefix_end(&prefix), start: prefix, limit, keys_only: false }
    }
}

/// The first key after this one.
pub fn key_after(key: &[u8]) -> Bytes {
    [key, &[0]].concat().into()
}

/// The first key after all those with this prefix, which must have a byte below 0xff.
pub fn prefix_end(prefix: &[u8]) -> Bytes {
    let last = prefix.iter().rposition(|byte| *byte < u8::MAX);
    let mut end = prefix[..=last.expect("prefixes start with a letter")].to_vec();
    *end.last_mut().expect("not empty") += 1;
    end.into()
}

/// One atomic unit: if it has writes and every guard holds, it writes; otherwise it reads.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Step {
    pub guards: Vec<Guard>,
    pub writes: Vec<Write>,
    pub reads: Vec<Read>,
}

impl Step {
    /// About what the step adds to a request.
    pub fn bytes(&self) -> usize {
        /// The store's prefix and framing, for each key.
        const OVERHEAD: usize = 48;
        let guards = self.guards.iter().map(|guard| match guard {
            Guard::Unchanged { key, .. } => OVERHEAD + key.len(),
            Guard::NothingNewer { prefix, .. } => 2 * (OVERHEAD + prefix.len()),
        });
        let writes = self.writes.iter().map(|write| match write {
            Write::Put { key, value, .. } => OVERHEAD + key.len() + value.len(),
            Write::Delete { key } => OVERHEAD + key.len(),
        });
        let reads = self.reads.iter().map(|read| match read {
            Read::Key(key) => OVERHEAD + key.len(),
            Read::Range { start, .. } => 2 * (OVERHEAD + start.len()),
        });
        guards.chain(writes).chain(reads).sum()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StepResult {
    Written(Revision),
    /// What each of the step's reads found, all at one instant during the call.
    Read(Vec<Vec<Entry>>),
}

/// How full the store is, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fullness {
    /// Live data and history, without free pages.
    pub used: u64,
    pub quota: Option<u64>,
    /// The store itself is refusing writes for lack of space.
    pub exhausted: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Nothing was applied. Try again.
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    /// The writes may have applied, or may yet. Only the same guarded steps are safe to repeat.
    #[error("the store did not answer: {0}")]
    Unknown(String),
    /// Nothing was applied, because a put named a lease that has ended.
    #[error("a lease has ended")]
    LeaseEnded,
    /// Nothing was applied. A smaller request may pass.
    #[error("the request is larger than the store accepts")]
    TooLarge,
    /// The store is out of space. The writes may have applied even so.
    #[error("the store is out of space")]
    Full,
}

/// Keys are any non-empty bytes. Every call is linearizable, durable before it returns, and ends
/// by itself within a few seconds.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// Runs independent steps, and answers each in order.
    ///
    /// No key may be written twice, nor be written by one step and guarded by another. A read may
    /// or may not see another step's writes. Where no step writes, the store writes nothing at
    /// all, and answers even when it is full. More than [`MAX_STEPS`] or [`MAX_STEP_WIDTH`] is
    /// [`Error::TooLarge`].
    async fn apply(&self, steps: &[Step]) -> Result<Vec<StepResult>, Error>;

    /// Grants a lease that lasts at least `seconds` from when this call began. A restart of the
    /// store may lengthen it.
    async fn grant(&self, seconds: u64) -> Result<LeaseId, Error>;

    /// Ends a lease now. One that has already ended is no error.
    async fn revoke(&self, lease: LeaseId) -> Result<(), Error>;

    /// Returns once the key may have been written or deleted since it was seen, or after
    /// `patience`. This is only a hint to look again.
    async fn changed(&self, key: Bytes, seen: Seen, patience: Duration);

    async fn fullness(&self) -> Result<Fullness, Error>;

    /// The first `limit` keys under `prefix` and after `after` that have no lease, in order.
    ///
    /// The cost follows the number of such keys, once the store has found them, which can take it
    /// minutes. The answer may lag behind writes. A process asks about one prefix only.
    async fn unleased(
        &self,
        prefix: Bytes,
        after: Bytes,
        limit: usize,
    ) -> Result<Vec<Bytes>, Error>;

    /// The store as it is now, for a reader that takes minutes. Writes go on meanwhile.
    async fn view(&self) -> Result<Box<dyn View>, Error>;
}

/// A store at one instant.
#[async_trait]
pub trait View: Send + Sync {
    /// No write that the view holds has a later revision.
    fn revision(&self) -> Revision;

    async fn read(&self, read: Read) -> Result<Vec<Entry>, Error>;

    /// At least the time that the lease has left, or 0 if it has ended.
    async fn seconds_left(&self, lease: LeaseId) -> Result<u64, Error>;
}

impl dyn Store {
    pub async fn read(&self, read: Read) -> Result<Vec<Entry>, Error> {
        let step = Step { reads: vec![read], ..Step::default() };
        match self.apply(&[step]).await?.pop() {
            Some(StepResult::Read(mut found)) => Ok(found.pop().unwrap_or_default()),
            _ => unreachable!("a step without writes reads"),
        }
    }
}
