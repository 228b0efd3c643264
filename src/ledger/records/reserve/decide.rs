//! How Reserve decides. The rows are those of the table in `docs/reference/api.md`.

use bytes::Bytes;

use super::{
    call::{Reserved, Try},
    checked::{Keyed, Kind},
    meet::Course,
};
use crate::{
    ledger::{
        Decision, Draft, Error, Stop,
        format::stored::{self, Stage},
        limits::{Meters, Reach},
        millis,
        quotas::{Claimed, Taker},
        records::record::Record,
        refusal::{Refusal, header},
    },
    proto::{self, Outcome},
};

impl Decision for Try {
    type Answer = Reserved;

    fn roots(&self) -> Vec<Bytes> {
        let keyed = self.reserve.keyed().into_iter();
        let own =
            keyed.flat_map(|keyed| [keyed.family.prefix()].into_iter().chain(keyed.claims.roots()));
        own.chain(self.reserve.limits.roots()).collect()
    }

    fn weight(&self) -> usize {
        self.reserve.weight()
    }

    fn decide(&self, draft: &mut Draft) -> Result<Reserved, Stop> {
        let reserve = &*self.reserve;
        let mut reserved = Reserved::default();
        let mut meters = reserve.limits.read(draft)?;
        let mut family = match reserve.keyed() {
            Some(keyed) => Record::family(draft, keyed.family)?,
            None => Vec::new(),
        };

        if let Some(reservation) = self.own_reservation(draft, &mut family)? {
            reserved.answer.reservation = Some(reservation);
            return Ok(self.finish(reserved, Outcome::Acquired, None, meters));
        }

        // An earlier write of this call got no reply. It may have begun an attempt, which a resend
        // may have ended since. Acquiring again would make that ended attempt's token work again.
        let may_have_acquired = draft.moment.in_doubt && !family.is_empty();

        // Rows 4 to 9.
        let course = match &reserve.kind {
            Kind::Exempt(ticket) => self.under_ceilings(Course::Exempt(ticket)),
            Kind::Invalid(wording, _) => Course::Refuse(Outcome::Invalid, Refusal::new(wording)),
            Kind::Keyed(keyed) => self.meet(draft, keyed, family, &mut reserved)?,
        };
        if may_have_acquired
            && (matches!(course, Course::Create(..) | Course::TakeOver(..))
                || (self.patient && reserved.held.is_some()))
        {
            return Err(Error::StoreUnavailable.into());
        }
        let reach = match course {
            Course::Refuse(..) | Course::Replay => Reach::Request,
            Course::Exempt(_) | Course::Create(..) | Course::TakeOver(..) => Reach::Work,
        };

        // Rows 3 and 10.
        if let Some(refusal) = meters.refusal(reach) {
            let reserved = Reserved { answer: reserved.answer, ..Reserved::default() };
            return self.refuse_work(draft, reserved, Outcome::RateLimited, refusal, meters);
        }

        // Rows 11 and 12.
        let (outcome, refusal) = match course {
            Course::Refuse(Outcome::InProgress, refusal) if self.patient => {
                return Ok(self.finish(reserved, Outcome::InProgress, Some(refusal), meters));
            }
            Course::Refuse(outcome, refusal) => (outcome, Some(refusal)),
            Course::Replay => (Outcome::Replayed, None),
            Course::Exempt(ticket) => {
                (reserved.answer.ticket, reserved.answer.hold) =
                    ticket.issue(draft, &mut meters)?;
                (Outcome::Exempt, None)
            }
            Course::TakeOver(keyed, mut record, twins) => {
                twins.into_iter().for_each(|twin| twin.fence_out(draft));
                reserved.answer.reservation =
                    Some(self.acquire(draft, keyed, &mut record, &mut meters)?);
                (Outcome::Acquired, None)
            }
            Course::Create(keyed, tombstone) => {
                let Claimed { result, usage } =
                    keyed.claims.apply(draft, Taker::Record(keyed.serial))?;
                reserved.answer.usage = usage;
                match result {
                    Ok(claims) => {
                        let mut record = self.new_record(draft, keyed, claims)?;
                        reserved.answer.reservation =
                            Some(self.acquire(draft, keyed, &mut record, &mut meters)?);
                        tombstone.into_iter().for_each(|key| draft.delete(key));
                        (Outcome::Acquired, None)
                    }
                    Err(quota) => (
                        Outcome::QuotaExceeded,
                        Some(Refusal::by_rule(&quota.name, &quota.wording)),
                    ),
                }
            }
        };
        // Work was charged as it began.
        if !matches!(outcome, Outcome::Acquired | Outcome::Exempt) {
            meters.charge(draft, Reach::Request, None)?;
        }
        match refusal {
            Some(refusal) if outcome == Outcome::QuotaExceeded => {
                self.refuse_work(draft, reserved, outcome, refusal, meters)
            }
            refusal => Ok(self.finish(reserved, outcome, refusal, meters)),
        }
    }

    /// A record shows which call wrote it, but a counter does not. Deciding any other outcome
    /// again could therefore charge the call twice.
    fn is_repeatable(reserved: &Reserved) -> bool {
        reserved.answer.outcome() == Outcome::Acquired
    }
}

impl Try {
    /// Finds an attempt that is already this caller's. Either the caller has sent the call again
    /// (row 2), or this very call wrote the record and the store's reply was lost.
    fn own_reservation(
        &self,
        draft: &mut Draft,
        family: &mut Vec<Record>,
    ) -> Result<Option<proto::Reservation>, Stop> {
        let Some(keyed) = self.reserve.keyed().filter(|_| self.may_acquire) else {
            return Ok(None);
        };
        let is_resend = |record: &Record| {
            !keyed.attempt_id.is_empty()
                && record.stored.attempt_id == keyed.attempt_id
                && self.differences(keyed, record).is_empty()
        };
        let own = family.iter().position(|record| {
            record.stage() == Stage::Begun
                && (record.is_of_attempt(&keyed.nonce) || is_resend(record))
        });
        let Some(own) = own else { return Ok(None) };
        let mut record = family.swap_remove(own).pinned(draft);
        if !record.is_of_attempt(&keyed.nonce) {
            match record.hold(draft, keyed.hold) {
                // The attempt has lapsed and other work has its place, so it counts as abandoned.
                Err(Stop::Failed(Error::ReservationLost)) => {
                    family.push(record);
                    return Ok(None);
                }
                result => result?,
            }
            record.save(draft, None);
        }
        Ok(Some(self.reservation(keyed, &record)))
    }

    fn new_record(
        &self,
        draft: &mut Draft,
        keyed: &Keyed,
        claims: Vec<stored::RecordClaim>,
    ) -> Result<Record, Error> {
        let (namespace, endpoint) = (&self.reserve.namespace, &keyed.endpoint);
        let address = keyed.family.address(&endpoint.method, &endpoint.path);
        if draft.moment.nearly_full {
            return Err(Error::LedgerFull);
        }
        draft.surroundings.check_space_for(address)?;
        let stored = stored::Record {
            serial: keyed.serial,
            key: keyed.key.clone(),
            method: endpoint.method.clone(),
            path: endpoint.path.clone(),
            alias: endpoint.alias.clone(),
            endpoint_id: Some(keyed.endpoint_id),
            fingerprint: keyed.fingerprint.to_stored(),
            create_time: draft.moment.now,
            retention_millis: millis(namespace.retention),
            abandoned_retention_millis: millis(namespace.abandoned_retention),
            labels: keyed.labels.clone(),
            trace: keyed.trace.clone(),
            claims,
            ..Default::default()
        };
        Ok(Record { address, revision: None, lease: None, stored })
    }

    fn acquire(
        &self,
        draft: &mut Draft,
        keyed: &Keyed,
        record: &mut Record,
        meters: &mut Meters,
    ) -> Result<proto::Reservation, Stop> {
        record.begin_attempt(draft, &keyed.nonce, keyed.attempt_id.clone());
        record.hold(draft, keyed.hold)?;
        record.stored.charges = meters.charge(draft, Reach::Work, Some(&record.stored.holds))?;
        record.save(draft, None);
        Ok(self.reservation(keyed, record))
    }

    fn reservation(&self, keyed: &Keyed, record: &Record) -> proto::Reservation {
        record.reservation(Some(&self.reserve.namespace), self.waited + keyed.hold)
    }

    /// These refusals promise that the key was not taken. If an earlier write of this call got no
    /// reply, the key may have been taken, so the call fails instead.
    fn refuse_work(
        &self,
        draft: &Draft,
        reserved: Reserved,
        outcome: Outcome,
        refusal: Refusal,
        meters: Meters,
    ) -> Result<Reserved, Stop> {
        if draft.moment.in_doubt {
            return Err(Error::StoreUnavailable.into());
        }
        Ok(self.finish(reserved, outcome, Some(refusal), meters))
    }

    fn finish(
        &self,
        mut reserved: Reserved,
        outcome: Outcome,
        refusal: Option<Refusal>,
        meters: Meters,
    ) -> Reserved {
        let namespace = &self.reserve.namespace;
        let answer = &mut reserved.answer;
        answer.set_outcome(outcome);
        answer.usage.splice(..0, meters.usage());
        let mut headers = meters.headers();
        if let Some(refusal) = refusal {
            (answer.refusal, answer.response) = refusal.render(&namespace.errors, headers);
        } else if outcome == Outcome::Replayed {
            headers.push(header(&namespace.replay_header, "true"));
            answer.response = Some(proto::Response { headers, ..Default::default() });
        } else {
            answer.headers = headers;
        }
        reserved.shadowed = meters.shadowed;
        reserved
    }
}
