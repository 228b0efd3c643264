//! The Batch call: many independent calls that enter the batcher together.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use foldhash::HashSet;
use futures_util::future::join_all;
use prost::Message;

use super::{
    Context, Engine, Replied, budgets,
    call::{Call, PendingReply},
};
use crate::{
    ledger::{
        Commit, Decision, Draft, Error, Extend, NamespaceId, Release, Reserve, Reserved, Stop, Try,
    },
    memory::{Budget, Room},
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
    Reserve(PendingReply<(Reserved, Option<Room>)>),
    Commit(PendingReply<proto::CommitResponse>),
    Extend(PendingReply<proto::ExtendResponse>),
    Release(PendingReply<proto::ReleaseResponse>),
}

/// A result whose saved response is still packed.
type Decided = Result<ItemResult<Box<((Reserved, Option<Room>), Option<Revision>)>>, Error>;

impl Engine {
    /// Returns a result for each item, in order. An item that is already an error keeps its place.
    pub async fn batch(
        &self,
        items: Vec<Result<(Option<NamespaceId>, Item), Error>>,
        context: &Context,
    ) -> Vec<Result<ItemResult, Error>> {
        let mut decided = Vec::with_capacity(items.len());
        for sent in self.send_all(items, context) {
            decided.push(receive(sent).await);
        }
        make_fit(&mut decided);

        // Only a replay may have to wait for the store, so only replays get futures.
        let (mut results, mut replays) = (Vec::with_capacity(decided.len()), Vec::new());
        for (index, decided) in decided.into_iter().enumerate() {
            results.push(decided.map(|decided| match decided {
                ItemResult::Reserve(reserved) => {
                    let (replied, saved) = Replied::of(reserved.0.0, reserved.1);
                    replays.extend(saved.map(|saved| (index, saved)));
                    ItemResult::Reserve(Box::new(replied))
                }
                ItemResult::Commit(response) => ItemResult::Commit(response),
                ItemResult::Extend(response) => ItemResult::Extend(response),
                ItemResult::Release(response) => ItemResult::Release(response),
            }));
        }
        let unpack = async |(index, saved)| (index, self.unpack(saved, context).await);
        for (index, unpacked) in join_all(replays.into_iter().map(unpack)).await {
            match (unpacked, &mut results[index]) {
                (Ok(saved), Ok(ItemResult::Reserve(replied))) => replied.replay(saved),
                (Ok(_), _) => unreachable!("only a Reserve replays"),
                (Err(error), result) => *result = Err(error),
            }
        }
        results
    }

    fn send_all(
        &self,
        items: Vec<Result<(Option<NamespaceId>, Item), Error>>,
        context: &Context,
    ) -> Vec<Result<Sent, Error>> {
        let namespaces = self.namespaces();
        let mut calls = Vec::with_capacity(items.len());
        let mut reserved = HashSet::default();
        let answers = Budget::new(2 * MAX_RESPONSE_BYTES);
        let mut context = context.clone();
        let sent = items.into_iter().map(|item| {
            let (namespace, item) = item?;
            context.namespace = namespace;
            let context = &context;
            match item {
                Item::Reserve(request) => {
                    let reserve =
                        Reserve::new(&namespaces, request, rand::random(), context.trace.clone())?;
                    let may_acquire = reserve.key_id().is_none_or(|id| reserved.insert(id));
                    let attempt = Try {
                        reserve: Arc::new(reserve),
                        waited: Duration::ZERO,
                        patient: false,
                        may_acquire,
                    };
                    self.add(&mut calls, Bounded { attempt, answers: answers.clone() }, context)
                        .map(Sent::Reserve)
                }
                Item::Commit(request) => self
                    .add(&mut calls, Commit::new(&namespaces, request)?, context)
                    .map(Sent::Commit),
                Item::Extend(request) => self
                    .add(&mut calls, Extend::new(&namespaces, request)?, context)
                    .map(Sent::Extend),
                Item::Release(request) => {
                    self.add(&mut calls, Release::new(&request)?, context).map(Sent::Release)
                }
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
    ) -> Result<PendingReply<D::Answer>, Error> {
        let (call, pending) = self.shared.admit(decision, context)?;
        calls.push(call);
        Ok(pending)
    }
}

/// A Reserve that takes room from `answers` if its answer is large, as an answer with a checkpoint
/// can be. The answers of one batch thus never take much more memory than the reply can carry.
struct Bounded {
    attempt: Try,
    answers: Budget,
}

impl Decision for Bounded {
    type Answer = (Reserved, Option<Room>);

    fn roots(&self) -> Vec<Bytes> {
        self.attempt.roots()
    }

    fn weight(&self) -> usize {
        self.attempt.weight()
    }

    fn decide(&self, draft: &mut Draft) -> Result<Self::Answer, Stop> {
        let reserved = self.attempt.decide(draft)?;
        let bytes = reserved.answer.encoded_len();
        if bytes <= budgets::ITEM_BYTES {
            return Ok((reserved, None));
        }
        // As in `make_fit`, other answers cannot use up the space of reservations.
        let is_acquired = reserved.answer.reservation.is_some();
        let bound = if is_acquired { usize::MAX } else { MAX_RESPONSE_BYTES };
        let room = self.answers.up_to(bound).take(bytes).ok_or(Error::BatchFull)?;
        Ok((reserved, Some(room)))
    }

    fn is_repeatable((reserved, _): &Self::Answer) -> bool {
        Try::is_repeatable(reserved)
    }
}

async fn receive(sent: Result<Sent, Error>) -> Decided {
    Ok(match sent? {
        Sent::Reserve(pending) => ItemResult::Reserve(Box::new(pending.reply().await?)),
        Sent::Commit(pending) => ItemResult::Commit(pending.reply().await?.0),
        Sent::Extend(pending) => ItemResult::Extend(pending.reply().await?.0),
        Sent::Release(pending) => ItemResult::Release(pending.reply().await?.0),
    })
}

/// Turns the answers that do not fit into BATCH_FULL, before any large response is read.
/// Reservations get the space first, since their keys are already held.
fn make_fit(decided: &mut [Decided]) {
    let mut free = MAX_RESPONSE_BYTES.saturating_sub(decided.len() * ITEM_BYTES);
    for is_acquired in [true, false] {
        for result in &mut *decided {
            let Ok(ItemResult::Reserve(reserved)) = result else { continue };
            let Reserved { answer, saved, .. } = &reserved.0.0;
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
