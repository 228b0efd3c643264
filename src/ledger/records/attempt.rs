//! How the holder of a token ends its attempt: Commit and Release.

use std::time::Duration;

use bytes::Bytes;

use super::{record::Record, response};
use crate::{
    ledger::{
        Decision, Draft, Error, Namespaces, Stop, Token,
        format::stored::{self, Stage},
        limits::TrueCosts,
    },
    policy::MAX_RESPONSE_BYTES,
    proto,
};

/// A longer reason is cut, since to refuse the Release for it would leave the key held.
const MAX_REASON_BYTES: usize = 256;

/// The token's record, unless another attempt or an operator has taken it over.
pub(super) fn own_record(draft: &mut Draft, token: &Token) -> Result<Record, Error> {
    let record = Record::at(draft, token.address)?;
    record.filter(|record| record.is_of_attempt(&token.nonce)).ok_or(Error::ReservationLost)
}

pub struct Commit {
    token: Token,
    response: stored::Response,
    retention: Option<Duration>,
    give_back_claims: bool,
    costs: TrueCosts,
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
            costs: TrueCosts::new(request.costs),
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
        self.response.length as usize + self.costs.weight()
    }

    fn decide(&self, draft: &mut Draft) -> Result<Self::Answer, Stop> {
        let mut record = own_record(draft, &self.token)?;
        let body_omitted = match &record.stored.response {
            Some(saved) if saved.digest == self.response.digest => saved.body_omitted,
            Some(_) => return Err(Error::AlreadyCommitted.into()),
            None if record.stage() != Stage::Begun => return Err(Error::ReservationLost.into()),
            None => {
                record.settle(draft, &self.costs)?;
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

pub struct Release {
    token: Token,
    no_effect: bool,
    reason: String,
    costs: TrueCosts,
}

impl Release {
    pub fn new(request: &proto::ReleaseRequest) -> Result<Self, Error> {
        let proto::ReleaseRequest { token, no_effect, reason, costs } = request;
        let reason = reason[..reason.floor_char_boundary(MAX_REASON_BYTES)].to_owned();
        let costs = TrueCosts::new(costs.clone());
        Ok(Self { token: Token::parse(token)?, no_effect: *no_effect, reason, costs })
    }
}

impl Decision for Release {
    type Answer = proto::ReleaseResponse;
    const FINISHES: bool = true;

    fn roots(&self) -> Vec<Bytes> {
        vec![self.token.address.family.prefix()]
    }

    fn weight(&self) -> usize {
        self.costs.weight()
    }

    fn decide(&self, draft: &mut Draft) -> Result<Self::Answer, Stop> {
        let mut record = own_record(draft, &self.token)?;
        if record.stage() == Stage::Begun {
            record.settle(draft, &self.costs)?;
        }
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
