//! The Batch call: many independent calls that enter the batcher together.

use std::{sync::Arc, time::Duration};

use foldhash::HashSet;
use futures_util::future::join_all;
use prost::Message;

use super::{Context, Engine, Replied, call::Call, inbox::Receipt};
use crate::{
    ledger::{Commit, Decision, Error, Extend, Release, Reserve, Reserved, Try},
    proto,
    store::Revision,
};

pub type Item = proto::batch_request::item::Call;

const MAX_RESPONSE_BYTES: usize = 4 << 20;
/// Covers an item's framing, or a failure in its place.
const ITEM_BYTES: usize = 256;

pub enum ItemResult<R = Box<Replied<proto::ReserveResponse>>> {
    Reserve(R),
    Commit(proto::CommitResponse),
    Extend(proto::ExtendResponse),
    Release(proto::ReleaseResponse),
}

enum Sent {
    Reserve(Receipt<Reserved>),
    Commit(Receipt<proto::CommitResponse>),
    Extend(Receipt<proto::ExtendResponse>),
    Release(Receipt<proto::ReleaseResponse>),
}

/// A result whose saved response is still packed.
type Decided = Result<ItemResult<(Reserved, Revision)>, Error>;

impl Engine {
    /// Items that have already failed keep their places.
    pub async fn batch(
        &self,
        items: Vec<Result<Item, Error>>,
        context: &Context,
    ) -> Vec<Result<ItemResult, Error>> {
        let mut decided = Vec::with_capacity(items.len());
        for sent in self.send_all(items, context) {
            decided.push(receive(sent).await);
        }
        make_fit(&mut decided);
        join_all(decided.into_iter().map(async |decided| {
            Ok(match decided? {
                ItemResult::Reserve((reserved, written)) => {
                    ItemResult::Reserve(Box::new(self.complete(reserved, written, context).await?))
                }
                ItemResult::Commit(response) => ItemResult::Commit(response),
                ItemResult::Extend(response) => ItemResult::Extend(response),
                ItemResult::Release(response) => ItemResult::Release(response),
            })
        }))
        .await
    }

    fn send_all(
        &self,
        items: Vec<Result<Item, Error>>,
        context: &Context,
    ) -> Vec<Result<Sent, Error>> {
        let namespaces = self.namespaces();
        let mut calls = Vec::with_capacity(items.len());
        let mut reserved = HashSet::default();
        let sent = items.into_iter().map(|item| match item? {
            Item::Reserve(request) => {
                let reserve =
                    Reserve::new(&namespaces, request, rand::random(), context.trace.clone())?;
                let may_acquire = reserve.record_name().is_none_or(|name| reserved.insert(name));
                let attempt = Try {
                    reserve: Arc::new(reserve),
                    waited: Duration::ZERO,
                    patient: false,
                    may_acquire,
                };
                self.add(&mut calls, attempt, context).map(Sent::Reserve)
            }
            Item::Commit(request) => {
                self.add(&mut calls, Commit::new(&namespaces, request)?, context).map(Sent::Commit)
            }
            Item::Extend(request) => {
                self.add(&mut calls, Extend::new(&namespaces, request)?, context).map(Sent::Extend)
            }
            Item::Release(request) => {
                self.add(&mut calls, Release::new(&request)?, context).map(Sent::Release)
            }
        });
        let sent = sent.collect();
        self.shared.inbox.send(calls);
        sent
    }

    fn add<D: Decision>(
        &self,
        calls: &mut Vec<Call>,
        decision: D,
        context: &Context,
    ) -> Result<Receipt<D::Answer>, Error> {
        let (call, receipt) = self.shared.admit(decision, context.deadline)?;
        calls.push(call);
        Ok(receipt)
    }
}

async fn receive(sent: Result<Sent, Error>) -> Decided {
    Ok(match sent? {
        Sent::Reserve(receipt) => ItemResult::Reserve(receipt.reply().await?),
        Sent::Commit(receipt) => ItemResult::Commit(receipt.reply().await?.0),
        Sent::Extend(receipt) => ItemResult::Extend(receipt.reply().await?.0),
        Sent::Release(receipt) => ItemResult::Release(receipt.reply().await?.0),
    })
}

/// Turns the answers that do not fit into BATCH_FULL, before any large response is read.
/// Reservations have the first call on the space, since their keys are already held.
fn make_fit(decided: &mut [Decided]) {
    let mut free = MAX_RESPONSE_BYTES.saturating_sub(decided.len() * ITEM_BYTES);
    for is_acquired in [true, false] {
        for result in &mut *decided {
            let Ok(ItemResult::Reserve((Reserved { answer, saved, .. }, _))) = result else {
                continue;
            };
            if answer.reservation.is_some() == is_acquired {
                let saved = saved.as_ref().map_or(0, |saved| saved.unpacked_bytes());
                match free.checked_sub(answer.encoded_len() + saved) {
                    Some(left) => free = left,
                    None => *result = Err(Error::BatchFull),
                }
            }
        }
    }
}
