//! One subject's claims under one quota: a counter, a key per claim and an index by expiry.
//!
//! Every change to a claim rewrites the counter, so a guard on the counter covers the index too.

use std::sync::Arc;

use bytes::Bytes;

use crate::{
    ledger::{
        Decision, Draft, Error, Millis, Stop, counter,
        format::{
            codec::DAMAGED,
            keys::{Subject, hash},
            stored,
        },
        request::check::{self, Attributes},
        time::from_proto_time,
    },
    policy::{Namespace, Quota},
    proto,
    store::{Read, prefix_end},
};

/// Reaping a claim deletes two keys, and all the deletions must fit in one step.
const REAPED_AT_ONCE: usize = 48;
/// A call deletes up to this many expired claims itself. If there may be more, the call only counts
/// them, and they are deleted in the background.
const REAPED_BY_A_CALL: u64 = 512;

/// A quota, and whose share of it is meant.
#[derive(Clone)]
pub struct Share {
    pub quota: Arc<Quota>,
    pub subject: Subject,
    /// The maximum of the caller's plan.
    max: u64,
    origin: stored::Origin,
}

impl Share {
    pub fn of(
        namespace: &Namespace,
        field: &str,
        name: &str,
        attributes: &Attributes,
    ) -> Result<Self, Error> {
        check::required_text(field, name)?;
        let quota = namespace.quotas.iter().find(|quota| quota.name == name);
        let quota =
            quota.ok_or_else(|| Error::bad(field, format!("{name:?} is not in the policy")))?;
        Self::new(namespace, quota, attributes)
    }

    pub fn new(
        namespace: &Namespace,
        quota: &Arc<Quota>,
        attributes: &Attributes,
    ) -> Result<Self, Error> {
        let name = &quota.name;
        let values =
            quota.per.iter().map(|per| Ok([per, check::attribute(attributes, per, name)?]));
        let values: Vec<[&str; 2]> = values.collect::<Result<_, Error>>()?;
        let subject = Subject::of(&namespace.name, name, values);
        let origin = stored::Origin::new(&namespace.name, name, &quota.per);
        Ok(Self { quota: quota.clone(), subject, max: quota.max_for(attributes), origin })
    }

    /// Reads the subject's holdings, without the claims that had expired when the call arrived.
    pub fn read(&self, draft: &mut Draft) -> Result<Holdings, Stop> {
        let mut holdings = Holdings::read(draft, self.subject)?;
        if holdings.counter.origin.is_none() {
            holdings.counter.origin = Some(self.origin.clone());
            holdings.changed = holdings.counter.claims > 0;
        }
        let stored::Counter { lapsed, next_expiry, .. } = &holdings.counter;
        let next_expiry = lapsed.as_ref().map_or(*next_expiry, |lapsed| lapsed.next_expiry);
        if next_expiry.is_some_and(|expiry| expiry <= draft.moment.arrived) {
            holdings.catch_up(draft)?;
            holdings.save(draft)?;
            return Err(Stop::Again);
        }
        if lapsed.is_some() {
            draft.surroundings.reap_later(self.subject);
        }
        Ok(holdings)
    }
}

/// Deletes some of the claims that a call has counted as expired.
#[derive(Clone, Copy)]
pub struct Reap(pub Subject);

impl Decision for Reap {
    /// Whether more are left.
    type Answer = bool;

    fn roots(&self) -> Vec<Bytes> {
        vec![self.0.counter()]
    }

    fn decide(&self, draft: &mut Draft) -> Result<bool, Stop> {
        let mut holdings = Holdings::read(draft, self.0)?;
        if holdings.counter.lapsed.is_some() {
            let earliest = holdings.earliest(draft)?;
            holdings.reap(draft, &earliest);
            holdings.save(draft)?;
        }
        Ok(holdings.counter.lapsed.is_some())
    }
}

/// Who takes a claim.
#[derive(Clone, Copy)]
pub enum Taker {
    /// The record with this serial. If the claim is already held, a record can only move its expiry
    /// later.
    Record(u64),
    /// UpdateClaims, which replaces the claim's expiry.
    Update,
}

pub struct Holdings {
    subject: Subject,
    pub(super) counter: stored::Counter,
    changed: bool,
    pub took_new: bool,
}

impl Holdings {
    pub(super) fn read(draft: &mut Draft, subject: Subject) -> Result<Self, Error> {
        Ok(Self {
            subject,
            counter: counter::load(draft, subject)?,
            changed: false,
            took_new: false,
        })
    }

    pub fn take(
        &mut self,
        draft: &mut Draft,
        claim: &proto::Claim,
        taker: Taker,
    ) -> Result<proto::Claim, Error> {
        let mut held = self.held(draft, &claim.resource)?;
        if let Some(expired) = held.take_if(|held| self.has_lapsed(held)) {
            self.replace(draft, Some(expired), None);
        }
        let mut taken = stored::Claim {
            resource: claim.resource.clone(),
            expire_time: claim.expire_time,
            creator: None,
        };
        if let Taker::Record(serial) = taker {
            let is_ours = held.as_ref().is_none_or(|held| held.creator == Some(serial));
            taken.creator = is_ours.then_some(serial);
            if let Some(held) = held.as_ref().filter(|held| ends(held) > ends(&taken)) {
                taken.expire_time = held.expire_time;
            }
        }
        let answer = proto::Claim { expire_time: taken.expire_time, ..claim.clone() };
        let taken = Some(taken).filter(|taken| ends(taken) > draft.moment.arrived);
        self.took_new |= held.is_none() && taken.is_some();
        self.replace(draft, held, taken);
        Ok(answer)
    }

    pub fn give_back(&mut self, draft: &mut Draft, resource: &str) -> Result<(), Error> {
        let held = self.held(draft, resource)?;
        self.replace(draft, held, None);
        Ok(())
    }

    /// Deletes as many claims as fit in a step, whether or not they have expired. It reads only
    /// their keys, so it needs no encryption key that they were sealed with.
    pub(super) fn clear_some(&mut self, draft: &mut Draft) -> Result<(), Stop> {
        // The claims that expire go first, because only the index gives their keys in it.
        let expiring = self.earliest(draft)?.into_iter();
        let mut found: Vec<_> = expiring.map(|(time, resource)| (Some(time), resource)).collect();
        if found.is_empty() {
            let start = self.subject.claims();
            let (end, limit) = (prefix_end(&start), REAPED_AT_ONCE);
            let read = Read::Range { start: start.clone(), end, limit, keys_only: true };
            for entry in draft.page(&start, read)? {
                found.push((None, *entry.key.last_chunk().ok_or(DAMAGED)?));
            }
        }
        for &(expiry, resource) in found.iter().take(REAPED_AT_ONCE) {
            self.remove(draft, expiry, resource);
        }
        if found.is_empty() {
            self.counter.claims = 0;
        }
        self.changed = true;
        self.save(draft)
    }

    pub fn is_over(&self, share: &Share) -> bool {
        self.took_new && self.used() > self.counter.max.unwrap_or(share.max)
    }

    pub fn usage(&self, share: &Share) -> proto::Usage {
        let (max, used) = (self.counter.max.unwrap_or(share.max), self.used());
        let remaining = max.saturating_sub(used);
        proto::Usage { rule: share.quota.name.clone(), max, used, remaining, ..Default::default() }
    }

    pub fn save(&self, draft: &mut Draft) -> Result<(), Stop> {
        if self.changed { counter::save(draft, self.subject, &self.counter) } else { Ok(()) }
    }

    fn used(&self) -> u64 {
        let lapsed = self.counter.lapsed.as_ref().map_or(0, |lapsed| lapsed.claims);
        self.counter.claims.saturating_sub(lapsed)
    }

    fn has_lapsed(&self, claim: &stored::Claim) -> bool {
        self.counter.lapsed.as_ref().zip(expiry(claim)).is_some_and(|(lapsed, expiry)| {
            lapsed.covers(&self.subject.expiry(expiry, hash([&claim.resource])))
        })
    }

    fn held(&self, draft: &mut Draft, resource: &str) -> Result<Option<stored::Claim>, Error> {
        draft.load(&self.subject.claim(hash([resource])))
    }

    fn replace(
        &mut self,
        draft: &mut Draft,
        old: Option<stored::Claim>,
        new: Option<stored::Claim>,
    ) {
        if old == new {
            return;
        }
        self.changed = true;
        if let Some(old) = old {
            self.remove(draft, expiry(&old), hash([&old.resource]));
        }
        if let Some(new) = new {
            let resource = hash([&new.resource]);
            self.counter.claims = self.counter.claims.saturating_add(1);
            draft.put(self.subject.claim(resource), &new, None);
            if let Some(expiry) = expiry(&new) {
                let index_key = self.subject.expiry(expiry, resource);
                self.counter.lapsed.iter_mut().for_each(|it| it.added(&index_key, expiry));
                draft.put(index_key, &(), None);
                let next = self.counter.next_expiry.map_or(expiry, |next| next.min(expiry));
                self.counter.next_expiry = Some(next);
            }
        }
    }

    fn remove(&mut self, draft: &mut Draft, expiry: Option<Millis>, resource: [u8; 16]) {
        self.counter.claims = self.counter.claims.saturating_sub(1);
        draft.delete(self.subject.claim(resource));
        if let Some(expiry) = expiry {
            let index_key = self.subject.expiry(expiry, resource);
            self.counter.lapsed.iter_mut().for_each(|lapsed| lapsed.removed(&index_key));
            self.counter.lapsed.take_if(|lapsed| lapsed.claims == 0);
            draft.delete(index_key);
        }
    }

    /// Takes one step towards no longer counting the claims that have expired.
    fn catch_up(&mut self, draft: &mut Draft) -> Result<(), Stop> {
        if self.counter.lapsed.is_none() {
            let earliest = self.earliest(draft)?;
            let are_few = earliest.get(REAPED_AT_ONCE).is_none_or(|it| it.0 > draft.moment.arrived);
            if are_few || self.counter.claims <= REAPED_BY_A_CALL {
                self.reap(draft, &earliest);
                return Ok(());
            }
        }
        self.changed = true;
        self.counter.lapsed.get_or_insert_default().count_more(draft, self.subject)
    }

    /// The expiries and resources of the claims that expire first. It returns one claim more than a
    /// step can delete, which shows when the next expiry is.
    fn earliest(&self, draft: &mut Draft) -> Result<Vec<(Millis, [u8; 16])>, Stop> {
        let index = self.subject.expiries();
        let page = draft.page(&index, Read::prefix(index.clone(), REAPED_AT_ONCE + 1))?;
        page.iter().map(|entry| Subject::split_expiry(&entry.key).ok_or(DAMAGED.into())).collect()
    }

    fn reap(&mut self, draft: &mut Draft, earliest: &[(Millis, [u8; 16])]) {
        self.changed = true;
        self.counter.next_expiry = None;
        for (reaped, &(expiry, resource)) in earliest.iter().enumerate() {
            // A replica whose clock is ahead may have counted this claim as expired already.
            let index_key = self.subject.expiry(expiry, resource);
            let is_counted = self.counter.lapsed.iter().any(|lapsed| lapsed.covers(&index_key));
            if (expiry > draft.moment.arrived && !is_counted) || reaped == REAPED_AT_ONCE {
                self.counter.next_expiry = Some(expiry);
                return;
            }
            self.remove(draft, Some(expiry), resource);
        }
        self.counter.lapsed = None;
    }
}

/// Gives back the claims that the record with this serial created and no other call has taken.
pub fn give_back_created(
    draft: &mut Draft,
    claims: &[stored::RecordClaim],
    serial: u64,
) -> Result<(), Stop> {
    let subjects = claims.iter().map(|claim| claim.subject[..].try_into().map(Subject));
    let subjects: Vec<_> = subjects.collect::<Result<_, _>>().map_err(|_| DAMAGED)?;
    draft.require(subjects.iter().map(|subject| subject.counter()))?;
    for (stored::RecordClaim { claim, .. }, subject) in claims.iter().zip(subjects) {
        let mut holdings = Holdings::read(draft, subject)?;
        let held = holdings.held(draft, &claim.resource)?;
        holdings.replace(draft, held.filter(|held| held.creator == Some(serial)), None);
        holdings.save(draft)?;
    }
    Ok(())
}

fn expiry(claim: &stored::Claim) -> Option<Millis> {
    claim.expire_time.map(from_proto_time)
}

pub fn ends(claim: &stored::Claim) -> Millis {
    expiry(claim).unwrap_or(Millis::MAX)
}
