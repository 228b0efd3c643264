//! What the work knows of its attempt, and what it can do with it.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};
use tonic::{Code, Status};

use super::Client;
use crate::proto::{Checkpoint, ExtendRequest, Reservation};

/// One attempt at the work. Clones are the same attempt.
#[derive(Clone)]
pub struct Attempt(Arc<Shared>);

#[derive(Default)]
struct Shared {
    reservation: Reservation,
    /// Absent for an exempt request without a place, which holds nothing.
    holder: Option<Holder>,
    gives_back_claims: AtomicBool,
    /// The names of the request's estimates.
    estimated: Vec<String>,
    true_costs: Mutex<BTreeMap<String, u64>>,
}

struct Holder {
    client: Client,
    /// The call that renews the hold.
    extend: ExtendRequest,
    /// The key or place is surely held until this time, by this process's monotonic clock.
    held_until: watch::Sender<Instant>,
}

/// What the call that starts an attempt asked for, and when that call was sent.
pub(super) struct Terms {
    client: Client,
    hold: Option<prost_types::Duration>,
    estimated: Vec<String>,
    sent: Instant,
}

impl Terms {
    pub fn new(
        client: &Client,
        hold: Option<prost_types::Duration>,
        estimates: &BTreeMap<String, u64>,
        sent: Instant,
    ) -> Self {
        Self { client: client.clone(), hold, estimated: estimates.keys().cloned().collect(), sent }
    }
}

impl Attempt {
    /// The attempt's number, fence and record id, with the checkpoint and claims it inherits.
    /// For an exempt request all are empty, and the number is 0.
    pub fn reservation(&self) -> &Reservation {
        &self.0.reservation
    }

    /// Names the key in your own database. Unlike the record id, it is the same after the key was
    /// freed and on a new, empty ledger. It is empty for an exempt request, or on a 0.1.0 ledger.
    pub fn key_id(&self) -> &str {
        &self.0.reservation.key_id
    }

    /// Saves how far the work has come, for an attempt that resumes it. `step` must grow.
    /// For an exempt request it does nothing.
    pub async fn checkpoint(&self, step: u32, data: impl Into<Bytes>) -> Result<(), Status> {
        if self.reservation().token.is_empty() {
            return Ok(());
        }
        self.extend(Some(Checkpoint { step, data: data.into() })).await
    }

    /// States a true cost, which replaces the estimate of that name however the work ends. The last
    /// amount counts, so work that streams can state its running total.
    pub fn set_cost(&self, name: impl Into<String>, amount: u64) {
        let mut costs = self.0.true_costs.lock().unwrap_or_else(PoisonError::into_inner);
        costs.insert(name.into(), amount);
    }

    /// Makes the Commit give the key's claims back. Call it when the work has failed for good and
    /// created nothing.
    pub fn give_back_claims(&self) {
        self.0.gives_back_claims.store(true, Relaxed);
    }

    /// Whether another attempt may have the key or the place: the ledger said so, or the hold ran
    /// out before it could be extended. Start nothing irreversible while this is true.
    pub fn is_lost(&self) -> bool {
        self.held_until().is_some_and(|until| until <= Instant::now())
    }

    /// Completes when [`Attempt::is_lost`] becomes true, for use in `select!`.
    pub async fn lost(&self) {
        let Some(holder) = &self.0.holder else { return std::future::pending().await };
        let mut held_until = holder.held_until.subscribe();
        while !self.is_lost() {
            let until = *held_until.borrow_and_update();
            tokio::select! {
                () = sleep_until(until) => {}
                _ = held_until.changed() => {}
            }
        }
    }

    /// States that no work ran, so that every estimate is given back.
    #[doc(hidden)]
    pub fn charge_nothing(&self) {
        for name in &self.0.estimated {
            self.set_cost(name, 0);
        }
    }

    /// `place` is the reply's `hold`, which is set if the work has a place to keep.
    pub(super) fn exempt(terms: Terms, ticket: &str, place: Option<prost_types::Duration>) -> Self {
        let extend = place.map(|_| ExtendRequest { ticket: ticket.into(), ..Default::default() });
        Self::new(terms, Reservation::default(), extend, place)
    }

    pub(super) fn acquired(terms: Terms, reservation: Reservation) -> Self {
        let extend = ExtendRequest { token: reservation.token.clone(), ..Default::default() };
        let granted = reservation.hold;
        Self::new(terms, reservation, Some(extend), granted)
    }

    fn new(
        Terms { client, hold, estimated, sent }: Terms,
        reservation: Reservation,
        extend: Option<ExtendRequest>,
        granted: Option<prost_types::Duration>,
    ) -> Self {
        let holder = extend.map(|extend| Holder {
            client,
            extend: ExtendRequest { hold, ..extend },
            held_until: watch::Sender::new(end_of(granted, sent)),
        });
        Self(Arc::new(Shared { reservation, holder, estimated, ..Shared::default() }))
    }

    pub(super) fn true_costs(&self) -> BTreeMap<String, u64> {
        self.0.true_costs.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(super) fn gives_back_claims(&self) -> bool {
        self.0.gives_back_claims.load(Relaxed)
    }

    pub(super) fn held_until(&self) -> Option<Instant> {
        self.0.holder.as_ref().map(|holder| *holder.held_until.borrow())
    }

    pub(super) async fn extend(&self, checkpoint: Option<Checkpoint>) -> Result<(), Status> {
        let Some(Holder { client, extend, held_until }) = &self.0.holder else { return Ok(()) };
        let request = ExtendRequest { checkpoint, ..extend.clone() };
        match client.replicas.timed_call(&request, client.resend_for).await {
            Ok((reply, sent)) => {
                held_until.send_modify(|until| *until = end_of(reply.hold, sent).max(*until));
                Ok(())
            }
            Err(status) => {
                if status.code() == Code::FailedPrecondition {
                    held_until.send_replace(Instant::now());
                }
                Err(status)
            }
        }
    }
}

fn end_of(hold: Option<prost_types::Duration>, sent: Instant) -> Instant {
    hold.and_then(|hold| sent.checked_add(hold.try_into().ok()?)).unwrap_or(sent)
}
