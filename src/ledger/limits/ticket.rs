//! Tickets, by which work without a key is settled: issuing one, Settle, and Extend.
//!
//! A ticket is the random name of a stored value, which holds the work's charges. So a ticket can
//! be neither forged nor edited, and the replicas need no secret. Work with nothing to settle gets
//! a blank ticket, for which nothing is stored.

use std::time::Duration;

use bytes::Bytes;

use super::{
    meters::{Meters, Reach},
    settle::{TrueCosts, keep_places},
};
use crate::{
    ledger::{
        Decision, Draft, Error, NamespaceId, Namespaces, Nonce, Stop, TOMBSTONE_LIFE, Ticket,
        format::stored, hold, millis, proto_duration, request::check,
    },
    policy::Namespace,
    proto,
};

const LONGEST_LIFE: Duration = Duration::from_hours(24);

/// The ticket that a call gets if its work is let through.
pub struct NewTicket {
    namespace: NamespaceId,
    nonce: Nonce,
    hold: Duration,
    retention: Duration,
}

impl NewTicket {
    pub fn new(id: NamespaceId, namespace: &Namespace, nonce: Nonce, hold: Duration) -> Self {
        Self { namespace: id, nonce, hold, retention: namespace.retention }
    }

    /// Charges the work. Returns its ticket, and its hold if it took a place.
    pub fn issue(
        &self,
        draft: &mut Draft,
        meters: &mut Meters,
    ) -> Result<(String, Option<prost_types::Duration>), Stop> {
        let hold = meters.need_hold().then_some(self.hold);
        let holds = hold.map(|hold| hold::extended(draft, &[], hold)).transpose()?;
        let holds = holds.unwrap_or_default();
        let charges = meters.charge(draft, Reach::Work, Some(&holds))?;
        let ticket =
            Ticket { namespace: self.namespace, nonce: self.nonce, is_blank: charges.is_empty() };
        if let Some(key) = ticket.key() {
            if draft.moment.nearly_full {
                return Err(Error::LedgerFull.into());
            }
            // Looking makes a guard, so a delayed copy of this step cannot undo a Settle.
            if draft.get(&key).is_some() {
                return Err(Error::StoreUnavailable.into());
            }
            let retention_millis = millis(self.retention);
            save(draft, key, &stored::Ticket { charges, holds, retention_millis })?;
        }
        Ok((ticket.text(), hold.map(proto_duration)))
    }
}

pub struct Settle {
    key: Bytes,
    costs: TrueCosts,
}

impl Settle {
    /// Returns `None` for a blank ticket, which leaves nothing to do.
    pub fn new(request: proto::SettleRequest) -> Result<Option<Self>, Error> {
        let key = Ticket::parse(&request.ticket)?.key();
        Ok(key.map(|key| Self { key, costs: TrueCosts::new(request.costs) }))
    }
}

impl Decision for Settle {
    type Answer = proto::SettleResponse;
    const FINISHES: bool = true;

    fn roots(&self) -> Vec<Bytes> {
        vec![self.key.clone()]
    }

    fn weight(&self) -> usize {
        self.costs.weight()
    }

    fn decide(&self, draft: &mut Draft) -> Result<Self::Answer, Stop> {
        let ticket = load(draft, &self.key)?;
        if ticket != stored::Ticket::default() {
            self.costs.settle(draft, &ticket.charges, &ticket.holds)?;
            save(draft, self.key.clone(), &stored::Ticket::default())?;
        }
        Ok(proto::SettleResponse {})
    }
}

pub struct ExtendTicket {
    pub key: Bytes,
    hold: Option<Duration>,
}

impl ExtendTicket {
    pub fn new(namespaces: &Namespaces, request: &proto::ExtendRequest) -> Result<Self, Error> {
        let ticket = Ticket::parse(&request.ticket)?;
        if !request.token.is_empty() {
            return Err(Error::bad("ticket", "cannot be sent with a token"));
        }
        if request.checkpoint.is_some() {
            return Err(Error::bad("checkpoint", "cannot be saved for work that has a ticket"));
        }
        let policy_hold = namespaces.with_id(ticket.namespace).map(|found| found.hold);
        let hold = check::hold(request.hold)?.or(policy_hold);
        Ok(Self { key: ticket.key().ok_or(Error::ReservationLost)?, hold })
    }

    /// Returns the length of the hold.
    pub fn apply(&self, draft: &mut Draft) -> Result<Duration, Stop> {
        let ticket = load(draft, &self.key)?;
        let latest = hold::latest_length(&ticket.holds).ok_or(Error::ReservationLost)?;
        let hold = self.hold.unwrap_or(latest);
        let holds = hold::extended(draft, &ticket.holds, hold)?;
        let charges = keep_places(draft, &ticket.charges, &ticket.holds, &holds)?;
        save(draft, self.key.clone(), &stored::Ticket { charges, holds, ..ticket })?;
        Ok(hold)
    }
}

fn load(draft: &mut Draft, key: &Bytes) -> Result<stored::Ticket, Error> {
    draft.load(key)?.ok_or_else(|| Error::bad("ticket", "has expired, or is another ledger's"))
}

fn save(draft: &mut Draft, key: Bytes, ticket: &stored::Ticket) -> Result<(), Stop> {
    // A ticket must outlast the longest hold, as a tombstone does.
    let life = Duration::from_millis(ticket.retention_millis).clamp(TOMBSTONE_LIFE, LONGEST_LIFE);
    let lease = draft.retention(life)?;
    draft.put(key, ticket, Some(lease));
    Ok(())
}
