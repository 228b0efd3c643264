//! What the holder of a token can do: Commit, Extend and Release.

use std::time::Duration;

use bytes::Bytes;

use super::{record::Record, response};
use crate::{
    ledger::{
        Decision, Draft, Error, Namespaces, Stop, Token,
        format::stored::{self, Stage},
        proto_duration,
        request::check,
    },
    policy::MAX_RESPONSE_BYTES,
    proto,
};

/// A longer reason is cut, since to refuse the Release for it would leave the key held.
const MAX_REASON_BYTES: usize = 256;

/// The token's record, unless another attempt or an operator has taken it over.
fn own_record(draft: &mut Draft, token: &Token) -> Result<Record, Error> {
    let record = Record::at(draft, token.address)?;
    record.filter(|record| record.is_of_attempt(&token.nonce)).ok_or(Error::ReservationLost)
}

pub struct Commit {
    token: Token,
    response: stored::Response,
    retention: Option<Duration>,
    give_back_claims: bool,
}

impl Commit {
    pub fn new(namespaces: &Namespaces, request: proto::CommitRequest) -> Result<Self, Error> {
        let token = Token::parse(&request.token)?;
        let namespace = namespaces.with_id(token.namespace());
        let max_bytes = namespace.map_or(MAX_RESPONSE_BYTES, |found| found.max_response_bytes);
        Ok(Self {
            token,
            response: response::pack(request.response.unwrap_or_default(), max_bytes),
            retention: namespace.map(|found| found.retention),
            give_back_claims: request.give_back_claims,
        })
    }
}

impl Decision for Commit {
    type Answer = proto::CommitResponse;
    const FINISHES: bool = true;

    fn roots(&self) -> Vec<Bytes> {
        vec![self.token.address.family.prefix()]
    }

    fn weight(&self) -> usize {
        self.response.length as usize
    }

    fn decide(&self, draft: &mut Draft) -> Result<Self::Answer, Stop> {
        let mut record = own_record(draft, &self.token)?;
        let body_omitted = match &record.stored.response {
            Some(saved) if saved.digest == self.response.digest => saved.body_omitted,
            Some(_) => return Err(Error::AlreadyCommitted.into()),
            None if record.stage() != Stage::Begun => return Err(Error::ReservationLost.into()),
            None => {
                if self.give_back_claims {
                    record.give_back_claims(draft)?;
                }
                record.commit(draft, &self.response, self.retention)?;
                self.response.body_omitted
            }
        };
        Ok(proto::CommitResponse { body_omitted })
    }
}

pub struct Extend {
    token: Token,
    hold: Option<Duration>,
    checkpoint: Option<proto::Checkpoint>,
}

impl Extend {
    pub fn new(namespaces: &Namespaces, request: proto::ExtendRequest) -> Result<Self, Error> {
        let token = Token::parse(&request.token)?;
        request.checkpoint.iter().try_for_each(check::checkpoint)?;
        let policy_hold = namespaces.with_id(token.namespace()).map(|found| found.hold);
        let hold = check::hold(request.hold)?.or(policy_hold);
        // A slice would keep the whole request in memory, which `weight` does not count.
        let checkpoint = request.checkpoint.map(|checkpoint| proto::Checkpoint {
            data: Bytes::copy_from_slice(&checkpoint.data),
            ..checkpoint
        });
        Ok(Self { token, hold, checkpoint })
    }
}

impl Decision for Extend {
    type Answer = proto::ExtendResponse;
    const FINISHES: bool = true;

    fn roots(&self) -> Vec<Bytes> {
        vec![self.token.address.family.prefix()]
    }

    fn weight(&self) -> usize {
        self.checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.data.len())
    }

    fn decide(&self, draft: &mut Draft) -> Result<Self::Answer, Stop> {
        let mut record = own_record(draft, &self.token)?;
        match record.stage() {
            Stage::Begun => {}
            Stage::Committed => return Err(Error::AlreadyCommitted.into()),
            Stage::Released | Stage::Freed => return Err(Error::ReservationLost.into()),
        }
        let step = |checkpoint: &Option<proto::Checkpoint>| checkpoint.as_ref().map(|it| it.step);
        if step(&self.checkpoint) > step(&record.stored.checkpoint) {
            record.stored.checkpoint.clone_from(&self.checkpoint);
        }
        let last_hold = record.stored.holds.last().map(|hold| Duration::from_millis(hold.millis));
        let hold = self.hold.or(last_hold).ok_or_else(|| check::missing("hold"))?;
        record.hold(draft, hold)?;
        Ok(proto::ExtendResponse { hold: Some(proto_duration(hold)) })
    }
}

pub struct Release {
    token: Token,
    no_effect: bool,
    reason: String,
}

impl Release {
    pub fn new(request: &proto::ReleaseRequest) -> Result<Self, Error> {
        let proto::ReleaseRequest { token, no_effect, reason, .. } = request;
        let reason = reason[..reason.floor_char_boundary(MAX_REASON_BYTES)].to_owned();
        Ok(Self { token: Token::parse(token)?, no_effect: *no_effect, reason })
    }
}

impl Decision for Release {
    type Answer = proto::ReleaseResponse;
    const FINISHES: bool = true;

    fn roots(&self) -> Vec<Bytes> {
        vec![self.token.address.family.prefix()]
    }

    fn decide(&self, draft: &mut Draft) -> Result<Self::Answer, Stop> {
        let mut record = own_record(draft, &self.token)?;
        let nothing_happened =
            self.no_effect && record.stored.attempt == 1 && record.stored.checkpoint.is_none();
        match record.stage() {
            Stage::Begun if nothing_happened => record.free(draft)?,
            Stage::Begun => record.abandon(draft, &self.reason),
            Stage::Committed => return Err(Error::AlreadyCommitted.into()),
            Stage::Released | Stage::Freed => {}
        }
        Ok(proto::ReleaseResponse {})
    }
}
