//! Extend, which renews a hold and may save a checkpoint.

use std::time::Duration;

use bytes::Bytes;

use super::attempt::own_record;
use crate::{
    ledger::{
        Decision, Draft, Error, Namespaces, Stop, Token, format::stored::Stage, hold,
        limits::ExtendTicket, proto_duration, request::check,
    },
    proto,
};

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
