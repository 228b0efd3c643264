//! What the holder of a token can do: Commit, Extend and Release.

use std::time::Duration;

use bytes::Bytes;

use super::{record::Record, response};
use crate::{
    ledger::{
        Decision, Draft, Error, Namespaces, Stop, Token,
        format::stored::{self, Stage},
        hold,
        limits::{ExtendTicket, TrueCosts},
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

/// Renews the hold of an attempt, or of work that has a ticket.
pub enum Extend {
    Token(ExtendToken),
    Ticket(ExtendTicket),
}

impl Extend {
    pub fn new(namespaces: &Namespaces, request: proto::ExtendRequest) -> Result<Self, Error> {
        if request.ticket.is_empty() {
            ExtendToken::new(namespaces, request).map(Self::Token)
        } else {
            ExtendTicket::new(namespaces, &request).map(Self::Ticket)
        }
    }
}

impl Decision for Extend {
    type Answer = proto::ExtendResponse;
    const FINISHES: bool = true;

    fn roots(&self) -> Vec<Bytes> {
        match self {
            Self::Token(extend) => vec![extend.token.address.family.prefix()],
            Self::Ticket(extend) => vec![extend.key.clone()],
        }
    }

    fn weight(&self) -> usize {
        match self {
            Self::Token(ExtendToken { checkpoint: Some(checkpoint), .. }) => checkpoint.data.len(),
            _ => 0,
        }
    }

    fn decide(&self, draft: &mut Draft) -> Result<Self::Answer, Stop> {
        let hold = match self {
            Self::Token(extend) => extend.apply(draft)?,
            Self::Ticket(extend) => extend.apply(draft)?,
        };
        Ok(proto::ExtendResponse { hold: Some(proto_duration(hold)) })
    }
}

pub struct ExtendToken {
    token: Token,
    hold: Option<Duration>,
    checkpoint: Option<proto::Checkpoint>,
}

impl ExtendToken {
    fn new(namespaces: &Namespaces, request: proto::ExtendRequest) -> Result<Self, Error> {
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

    /// Returns the length of the hold.
    fn apply(&self, draft: &mut Draft) -> Result<Duration, Stop> {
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
        let hold = self.hold.or(hold::latest_length(&record.stored.holds));
        let hold = hold.ok_or_else(|| check::missing("hold"))?;
        record.hold(draft, hold)?;
        record.save(draft, None);
        Ok(hold)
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
