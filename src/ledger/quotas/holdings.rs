//! One subject's claims under one quota: a counter, a key per claim and an index by expiry.
//!
//! Every change to a claim rewrites the counter, whose guard therefore covers the index too.

use std::sync::Arc;

use crate::{
    ledger::{
        Draft, Error, Millis, Stop, counter,
        format::{
            codec::DAMAGED,
            keys::{Subject, hash},
            stored,
        },
        request::check::{self, Attributes},
    },
    policy::{Namespace, Quota},
    proto,
};

/// Two deletions each, within one step's width.
const REAPED_AT_ONCE: usize = 48;

/// A quota, and whose share of it is meant.
#[derive(Clone)]
pub struct Share {
    pub quota: Arc<Quota>,
    pub subject: Subject,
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
        let values =
            quota.per.iter().map(|per| Ok([per, check::attribute(attributes, per, name)?]));
        let values: Vec<[&str; 2]> = values.collect::<Result<_, Error>>()?;
        Ok(Self { quota: quota.clone(), subject: Subject::of(&namespace.name, name, values) })
    }

    /// The counter, once the claims that had expired when the call arrived are gone.
    pub fn read(&self, draft: &mut Draft) -> Result<Holdings, Stop> {
        let mut holdings = Holdings::read(draft, self.subject)?;
        if holdings.counter.next_expiry.is_some_and(|expiry| expiry <= draft.moment.arrived) {
            holdings.reap(draft)?;
            return Err(Stop::Again);
        }
        Ok(holdings)
    }
}

/// Who takes a claim.
#[derive(Clone, Copy)]
pub enum Taker {
    /// The record with this serial. It can only lengthen a claim that is held.
    Record(u64),
    /// UpdateClaims, which sets the expiry as it likes.
    Update,
}

pub struct Holdings {
    subject: Subject,
    counter: stored::Counter,
    changed: bool,
    pub took_new: bool,
}

impl Holdings {
    fn read(draft: &mut Draft, subject: Subject) -> Result<Self, Error> {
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
        let held = self.held(draft, &claim.resource)?;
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

    pub fn is_over(&self, quota: &Quota) -> bool {
        self.took_new && self.counter.claims > self.counter.max.unwrap_or(quota.max)
    }

    pub fn usage(&self, quota: &Quota) -> proto::Usage {
        let (max, used) = (self.counter.max.unwrap_or(quota.max), self.counter.claims);
        let remaining = max.saturating_sub(used);
        proto::Usage { rule: quota.name.clone(), max, used, remaining, ..Default::default() }
    }

    pub fn save(&self, draft: &mut Draft) -> Result<(), Stop> {
        if self.changed { counter::save(draft, self.subject, &self.counter) } else { Ok(()) }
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
                draft.put(self.subject.expiry(expiry, resource), &(), None);
                let next = self.counter.next_expiry.map_or(expiry, |next| next.min(expiry));
                self.counter.next_expiry = Some(next);
            }
        }
    }

    fn remove(&mut self, draft: &mut Draft, expiry: Option<Millis>, resource: [u8; 16]) {
        self.counter.claims = self.counter.claims.saturating_sub(1);
        draft.delete(self.subject.claim(resource));
        if let Some(expiry) = expiry {
            draft.delete(self.subject.expiry(expiry, resource));
        }
    }

    fn reap(&mut self, draft: &mut Draft) -> Result<(), Stop> {
        let earliest = draft.page(self.subject.expiries(), REAPED_AT_ONCE + 1)?;
        self.counter.next_expiry = None;
        for (reaped, entry) in earliest.iter().enumerate() {
            let (expiry, resource) = Subject::split_expiry(&entry.key).ok_or(DAMAGED)?;
            if expiry > draft.moment.arrived || reaped == REAPED_AT_ONCE {
                self.counter.next_expiry = Some(expiry);
                break;
            }
            self.remove(draft, Some(expiry), resource);
        }
        counter::save(draft, self.subject, &self.counter)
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
    let time = claim.expire_time?;
    Some(
        (time.seconds as u64)
            .saturating_mul(1000)
            .saturating_add((time.nanos as u64).div_ceil(1_000_000)),
    )
}

pub fn ends(claim: &stored::Claim) -> Millis {
    expiry(claim).unwrap_or(Millis::MAX)
}
