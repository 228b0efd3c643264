//! The working copy that decisions read and write, and that becomes one guarded step.
//!
//! A value that has not been read is guessed, and every value that a decision relies on becomes a
//! guard. With right guesses, a call takes one round trip. With a wrong guess, the step fails and
//! returns the values that the next try needs.

use std::{mem, time::Duration};

use bytes::Bytes;
use foldhash::HashMap;
use prost::Message;

use super::{
    Error, Keyring, Millis,
    format::keys::{self, Address, Subject},
    layout,
};
use crate::store::{Entry, Guard, LeaseId, Read, Revision, Seen, Step, Write};

/// The revision of an entry that this draft has written and the store has not.
pub const UNWRITTEN: Revision = 0;

/// What some reads found. They were all made at one instant, after every call that uses them had
/// arrived.
pub type Snapshot = HashMap<Read, Vec<Entry>>;

/// Why a decision has no answer.
#[derive(Debug)]
pub enum Stop {
    Failed(Error),
    /// The decision needs a read whose result cannot be guessed.
    Unread,
    /// The decision needs a lease that has not been granted yet.
    NoLease,
    /// The decision has found that it touches these roots too.
    Roots(Vec<Bytes>),
    /// The writes so far only prepare for the decision. Decide again once they are written.
    Again,
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// A hold's lease, and the revision at which its marker was written.
#[derive(Clone, Copy, Debug)]
pub struct Marker {
    pub lease: LeaseId,
    pub revision: Revision,
}

/// What the engine has at hand without asking the store.
pub trait Surroundings {
    /// What the key last held, as far as is known.
    fn guess(&mut self, key: &[u8]) -> Option<Entry>;
    /// A marker that lasts for this long from now, and little longer.
    fn hold(&mut self, length: Duration) -> Option<Marker>;
    /// A lease that keeps one more key for at least this long from now.
    fn retention(&mut self, length: Duration) -> Option<LeaseId>;
    /// A number that no other call is given, but for a remote chance.
    fn random(&mut self) -> u64;
    /// Fails unless the store has space for this record's Commit, besides those that are expected.
    fn check_space_for(&mut self, _record: Address) -> Result<(), Error> {
        Ok(())
    }
    /// Keeps space for this record's Commit. A call that is decided twice may ask twice.
    fn expect_commit(&mut self, _record: Address, _within: Duration) {}
    fn expect_no_commit(&mut self, _record: Address) {}
    /// Asks for a subject's expired claims to be deleted in the background.
    fn reap_later(&mut self, _subject: Subject) {}
}

/// The circumstances in which one call is decided.
#[derive(Clone, Debug, Default)]
pub struct Moment {
    pub now: Millis,
    pub arrived: Millis,
    pub nearly_full: bool,
    /// An earlier write for this call may have applied, or may yet.
    pub in_doubt: bool,
}

pub struct Draft<'a> {
    pub(super) moment: Moment,
    pub(super) keyring: &'a Keyring,
    snapshot: &'a Snapshot,
    pub(super) surroundings: &'a mut dyn Surroundings,
    roots: &'a [Bytes],
    /// The work of the calls decided so far.
    kept: Step,
    /// The work of the call being decided.
    staged: Step,
    confirmed: bool,
    /// The leases that [`Self::put_for`] has taken, each for a key and a length.
    leased: Vec<(Bytes, Duration, LeaseId)>,
}

impl<'a> Draft<'a> {
    pub fn new(
        roots: &'a [Bytes],
        snapshot: &'a Snapshot,
        keyring: &'a Keyring,
        surroundings: &'a mut dyn Surroundings,
    ) -> Self {
        let (moment, kept, staged, leased) = Default::default();
        Self {
            moment,
            keyring,
            snapshot,
            surroundings,
            roots,
            kept,
            staged,
            confirmed: true,
            leased,
        }
    }

    /// Starts on the next call. Whatever the previous call staged is dropped, unless it was kept.
    pub fn begin(&mut self, moment: Moment) {
        self.moment = moment;
        self.staged = Step::default();
        self.confirmed = true;
    }

    /// Whether all that this call read came from the snapshot.
    pub fn is_confirmed(&self) -> bool {
        self.confirmed
    }

    pub fn kept(&self) -> &Step {
        &self.kept
    }

    /// The current call's work, without the guards and reads that are already kept.
    pub fn staged(&self) -> &Step {
        &self.staged
    }

    pub fn drop_staged_writes(&mut self) {
        self.staged.writes.clear();
    }

    pub fn keep(&mut self) {
        // Most drafts have one call, whose lists need not be copied.
        if self.kept == Step::default() {
            return mem::swap(&mut self.kept, &mut self.staged);
        }
        let Step { guards, writes, reads } = mem::take(&mut self.staged);
        self.kept.guards.extend(guards);
        self.kept.reads.extend(reads);
        writes.into_iter().for_each(|write| overwrite(&mut self.kept.writes, write));
    }

    pub fn into_step(self) -> Step {
        self.kept
    }
}

/// What decisions use.
impl Draft<'_> {
    pub(super) fn require(&self, roots: impl Iterator<Item = Bytes>) -> Result<(), Stop> {
        let missing: Vec<_> = roots.filter(|root| !self.roots.contains(root)).collect();
        if missing.is_empty() { Ok(()) } else { Err(Stop::Roots(missing)) }
    }

    /// Returns a key's entry, which is guessed if the key has not been read.
    pub(super) fn get(&mut self, key: &Bytes) -> Option<Entry> {
        let is_key = |write: &&Write| written_key(write) == key;
        if let Some(write) = self.staged.writes.iter().find(is_key) {
            return written_entry(write);
        }
        if let Some(write) = self.kept.writes.iter().find(is_key) {
            self.confirmed = false;
            return written_entry(write);
        }
        let entry = match self.look(Read::Key(key.clone())) {
            Some(found) => found.into_iter().next(),
            None => self.surroundings.guess(key),
        };
        self.guard(Guard::Unchanged { key: key.clone(), seen: Seen::of(entry.as_ref()) });
        entry
    }

    pub(super) fn load<M: Message + Default>(&mut self, key: &Bytes) -> Result<Option<M>, Error> {
        self.get(key).map(|entry| self.keyring.decode(&entry)).transpose()
    }

    /// Returns the entry of a key that has no likely guess, and stops for a read if necessary.
    pub(super) fn fetch(&mut self, key: &Bytes) -> Result<Option<Entry>, Stop> {
        self.look(Read::Key(key.clone())).ok_or(Stop::Unread)?;
        Ok(self.get(key))
    }

    /// Whether any of these markers exists. No guard is needed: a marker that is gone never
    /// returns, and a marker that the read found existed during the call.
    pub(super) fn any_marker(&mut self, leases: &[LeaseId]) -> Result<bool, Stop> {
        let found: Vec<_> =
            leases.iter().map(|lease| self.look(Read::Key(keys::marker(*lease)))).collect();
        let found: Option<Vec<_>> = found.into_iter().collect();
        Ok(found.ok_or(Stop::Unread)?.iter().any(|entries| !entries.is_empty()))
    }

    /// Returns everything under a prefix. Until the prefix has been read, it is guessed to be
    /// empty. The guard does not notice deletions, so [`Self::pin`] each entry whose existence
    /// matters.
    pub(super) fn list(&mut self, prefix: Bytes, most: usize) -> Result<Vec<Entry>, Stop> {
        let read = self.read_to_list(&prefix, most)?;
        let mut entries = self.look(read).unwrap_or_default();
        let revision = entries.iter().map(|entry| entry.revision).max().unwrap_or(0);
        for write in self.kept.writes.iter().filter(|write| written_key(write).starts_with(&prefix))
        {
            self.confirmed = false;
            entries.retain(|entry| entry.key != written_key(write));
            entries.extend(written_entry(write));
        }
        self.guard(Guard::NothingNewer { prefix, revision });
        Ok(entries)
    }

    pub(super) fn pin(&mut self, key: Bytes, revision: Revision) {
        self.guard(Guard::Unchanged { key, seen: Seen::At(revision) });
    }

    /// Returns some entries under a prefix, with no guard. The caller must guard a key that changes
    /// whenever those entries change.
    pub(super) fn page(&mut self, prefix: &[u8], read: Read) -> Result<Vec<Entry>, Stop> {
        if self.kept.writes.iter().any(|write| written_key(write).starts_with(prefix)) {
            return Err(Stop::Again);
        }
        self.look(read).ok_or(Stop::Unread)
    }

    /// A lease for a hold. The step applies only while its marker exists.
    pub(super) fn hold(&mut self, length: Duration) -> Result<LeaseId, Stop> {
        let Marker { lease, revision } = self.surroundings.hold(length).ok_or(Stop::NoLease)?;
        let key = keys::marker(lease);
        self.note(Read::Key(key.clone()));
        self.guard(Guard::Unchanged { key, seen: Seen::At(revision) });
        Ok(lease)
    }

    pub(super) fn retention(&mut self, length: Duration) -> Result<LeaseId, Stop> {
        self.surroundings.retention(length).ok_or(Stop::NoLease)
    }

    pub(super) fn put(&mut self, key: Bytes, message: &impl Message, lease: Option<LeaseId>) {
        debug_assert!(layout::is_well_formed(&key), "an export would leave out {key:?}");
        let value = self.keyring.encode(&key, message);
        overwrite(&mut self.staged.writes, Write::Put { key, value, lease });
    }

    /// Writes a key that lasts for `length`. A key that many calls rewrite takes only one place on
    /// a lease.
    pub(super) fn put_for(
        &mut self,
        key: Bytes,
        message: &impl Message,
        length: Duration,
    ) -> Result<(), Stop> {
        let known = self.leased.iter().find(|known| (&known.0, known.1) == (&key, length));
        let lease = match known {
            Some(&(.., lease)) => lease,
            None => {
                let lease = self.retention(length)?;
                self.leased.push((key.clone(), length, lease));
                lease
            }
        };
        self.put(key, message, Some(lease));
        Ok(())
    }

    pub(super) fn delete(&mut self, key: Bytes) {
        overwrite(&mut self.staged.writes, Write::Delete { key });
    }

    /// Chooses the read for [`Self::list`]. A batch must have room for the most that its reads can
    /// find, and nearly every listing has one entry or none. So a longer read is made only after a
    /// shorter read has come back full.
    fn read_to_list(&mut self, prefix: &Bytes, most: usize) -> Result<Read, Stop> {
        let limits = [2, 8, most];
        let read = |index: usize| Read::prefix(prefix.clone(), limits[index]);
        let found = |index| Some((index, self.snapshot.get(&read(index))?.len()));
        let indices = (0..limits.len()).filter(|_| !self.snapshot.is_empty());
        match indices.rev().find_map(found) {
            Some((index, count)) if count == limits[index] && count < most => {
                self.look(read(index + 1));
                Err(Stop::Unread)
            }
            Some((index, _)) => Ok(read(index)),
            None => Ok(read(0)),
        }
    }

    fn look(&mut self, read: Read) -> Option<Vec<Entry>> {
        let found = self.snapshot.get(&read).cloned();
        self.confirmed &= found.is_some();
        self.note(read);
        found
    }

    fn note(&mut self, read: Read) {
        if !self.kept.reads.contains(&read) && !self.staged.reads.contains(&read) {
            self.staged.reads.push(read);
        }
    }

    fn guard(&mut self, guard: Guard) {
        if !self.kept.guards.contains(&guard) && !self.staged.guards.contains(&guard) {
            self.staged.guards.push(guard);
        }
    }
}

fn written_key(write: &Write) -> &Bytes {
    let (Write::Put { key, .. } | Write::Delete { key }) = write;
    key
}

fn written_entry(write: &Write) -> Option<Entry> {
    let Write::Put { key, value, lease } = write.clone() else { return None };
    Some(Entry { key, value, revision: UNWRITTEN, lease })
}

fn overwrite(writes: &mut Vec<Write>, write: Write) {
    match writes.iter_mut().find(|earlier| written_key(earlier) == written_key(&write)) {
        Some(earlier) => *earlier = write,
        None => writes.push(write),
    }
}
