//! Turns the history's requests into calls of an engine, and their answers into replies.

use std::{sync::Mutex, time::Duration};

use super::{
    history::{Ask, Attempt, Name, Reply, Request},
    messages::{
        QUOTA, SCOPE, attributes, begin, checkpoint, claims, costs, duration, key, reserve,
        resolve, response,
    },
    scenario::RATE_MAX,
};
use crate::{
    engine::{Context, Engine, Item, ItemResult},
    ledger::{Error, Millis},
    proto::{self, Outcome, State},
};

#[derive(Default)]
pub struct Wire {
    names: Mutex<Vec<String>>,
}

impl Wire {
    pub async fn send(&self, engine: &Engine, request: Request) -> Reply {
        self.try_send(engine, request, &Context::default()).await.unwrap_or_else(Reply::Failed)
    }

    pub async fn send_batch(&self, engine: &Engine, requests: &[Request]) -> Vec<Reply> {
        let items = requests.iter().map(|request| Ok((None, self.item(*request))));
        let results = engine.batch(items.collect(), &Context::default()).await;
        assert_eq!(results.len(), requests.len());
        let reply = |(request, result): (&Request, Result<_, _>)| {
            result.map_or_else(Reply::Failed, |result| self.answered(*request, result))
        };
        requests.iter().zip(results).map(reply).collect()
    }

    async fn try_send(
        &self,
        engine: &Engine,
        request: Request,
        context: &Context,
    ) -> Result<Reply, Error> {
        match request {
            Request::Reserve(_)
            | Request::Commit { .. }
            | Request::Extend { .. }
            | Request::Release { .. } => {
                let result = match self.item(request) {
                    Item::Reserve(it) => {
                        ItemResult::Reserve(engine.reserve(it, context).await?.into())
                    }
                    Item::Commit(it) => ItemResult::Commit(engine.commit(it, context).await?),
                    Item::Extend(it) => ItemResult::Extend(engine.extend(it, context).await?),
                    Item::Release(it) => ItemResult::Release(engine.release(it, context).await?),
                };
                Ok(self.answered(request, result))
            }
            Request::Get { key: number } => {
                let record = Some(proto::get_request::Record::Key(key(number)));
                let found = engine.get(proto::GetRequest { record }, context).await?;
                Ok(self.met(found.record.unwrap()))
            }
            Request::Resolve { on, number, verdict } => {
                let request = resolve(self.text(on.record), number, verdict);
                let reservation = engine.resolve(request, context).await?.reservation;
                Ok(reservation.map_or(Reply::Done, |it| self.acquired(on.key, it)))
            }
            Request::Redact { on } => {
                let request = proto::RedactRequest { record_id: self.text(on.record) };
                engine.redact(request, context).await.map(|_| Reply::Done)
            }
            Request::Forget { on } => {
                let request = proto::ForgetRequest { record_id: self.text(on.record) };
                engine.forget(request, context).await.map(|_| Reply::Done)
            }
            Request::Admit { cost } => {
                let (proto::Key { scope, method, path, .. }, cost) = (key(0), Some(cost));
                let request = proto::AdmitRequest { scope, method, path, cost, ..<_>::default() };
                let answer = engine.admit(request, context).await?.response;
                let total = used(&answer.usage, "total");
                Ok(if answer.admitted { Reply::Admitted { total } } else { Reply::RateLimited })
            }
            Request::Begin { price, hold } => {
                let answer = engine.admit(begin(price, hold), context).await?.response;
                Ok(answer.refusal.map(refused).unwrap_or_else(|| Reply::Begun {
                    ticket: self.name(answer.ticket),
                    hold: millis(answer.hold),
                }))
            }
            Request::Keep { ticket, hold } => {
                let (ticket, hold) = (self.text(ticket), duration(hold));
                let request = proto::ExtendRequest { ticket, hold, ..Default::default() };
                engine.extend(request, context).await.map(|_| Reply::Done)
            }
            Request::Settle { ticket, cost } => {
                let request =
                    proto::SettleRequest { ticket: self.text(ticket), costs: costs(cost) };
                engine.settle(request, context).await.map(|_| Reply::Done)
            }
            Request::GetUsage => {
                let (scope, attributes) = (SCOPE.into(), attributes(""));
                let request = proto::GetUsageRequest { scope, attributes, ..<_>::default() };
                let usage = engine.get_usage(request, context).await?.usage;
                Ok(Reply::Usage { tokens: used(&usage, "tokens"), places: used(&usage, "running") })
            }
            Request::UpdateClaims { take, give_back } => {
                let (take, give_back) = (claims(take), claims(give_back));
                let request = proto::UpdateClaimsRequest { take, give_back, ..<_>::default() };
                let applied = engine.update_claims(request, context).await?.applied;
                Ok(if applied { Reply::Done } else { Reply::QuotaExceeded })
            }
            Request::ListClaims => {
                let request = proto::ListClaimsRequest { quota: QUOTA.into(), ..<_>::default() };
                let listed = engine.list_claims(request, context).await?;
                let resources = listed.claims.iter().map(|it| it.resource.parse().unwrap());
                Ok(Reply::Claims {
                    resources: resources.collect(),
                    used: listed.usage.unwrap().used,
                })
            }
            Request::SetOverride => {
                let subject = [("scope".into(), SCOPE.into())].into();
                let wanted = proto::Override {
                    rule: "rate".into(),
                    subject,
                    max: Some(RATE_MAX),
                    ..Default::default()
                };
                let request =
                    proto::SetOverrideRequest { r#override: Some(wanted), ..<_>::default() };
                engine.set_override(request, context).await.map(|_| Reply::Done)
            }
        }
    }

    fn item(&self, request: Request) -> Item {
        match request {
            Request::Reserve(ask) => Item::Reserve(reserve(ask)),
            Request::Commit { by, response: number, give_back: give_back_claims, cost } => {
                let (token, response) = (self.text(by.token), Some(response(number)));
                let costs = costs(cost);
                Item::Commit(proto::CommitRequest { token, response, give_back_claims, costs })
            }
            Request::Extend { by, hold, checkpoint: step } => {
                let (token, hold) = (self.text(by.token), duration(hold));
                let checkpoint = step.map(checkpoint);
                Item::Extend(proto::ExtendRequest { token, hold, checkpoint, ..<_>::default() })
            }
            Request::Release { by, no_effect, cost } => {
                let (token, costs) = (self.text(by.token), costs(cost));
                Item::Release(proto::ReleaseRequest { token, no_effect, costs, ..<_>::default() })
            }
            other => panic!("a batch cannot carry {other:?}"),
        }
    }

    fn answered(&self, request: Request, result: ItemResult) -> Reply {
        match (request, result) {
            (Request::Reserve(ask), ItemResult::Reserve(it)) => self.reserved(ask, it.response),
            (Request::Commit { .. }, ItemResult::Commit(_))
            | (Request::Extend { .. }, ItemResult::Extend(_))
            | (Request::Release { .. }, ItemResult::Release(_)) => Reply::Done,
            _ => panic!("{request:?} got another item's answer"),
        }
    }

    fn acquired(&self, key: u32, it: proto::Reservation) -> Reply {
        let (record, token) = (self.name(it.record_id), self.name(it.token));
        Reply::Acquired {
            attempt: Attempt { key, record, number: it.attempt, token, fence: it.fence },
            hold: millis(it.hold),
            checkpoint: it.checkpoint.filter(|it| *it == checkpoint(it.step)).map(|it| it.step),
        }
    }

    fn reserved(&self, ask: Ask, answer: proto::ReserveResponse) -> Reply {
        let is_held = answer.record.as_ref().is_some_and(|it| it.state() == State::InProgress);
        match answer.outcome() {
            Outcome::Acquired => self.acquired(ask.key, answer.reservation.unwrap()),
            Outcome::InProgress if !is_held => Reply::Preceded,
            Outcome::Replayed | Outcome::InProgress | Outcome::Unresolved => {
                self.met(proto::Record { response: answer.response, ..answer.record.unwrap() })
            }
            Outcome::NotReplayable => {
                let proto::Record { id, labels, .. } = answer.record.unwrap();
                assert!(labels.is_empty(), "a redacted record has labels");
                Reply::NotReplayable { record: self.name(id) }
            }
            Outcome::Conflict => Reply::Conflict { record: self.name(answer.record.unwrap().id) },
            Outcome::RateLimited => refused(answer.refusal.unwrap()),
            Outcome::QuotaExceeded => Reply::QuotaExceeded,
            other => panic!("no client earns {other:?}"),
        }
    }

    fn met(&self, met: proto::Record) -> Reply {
        let (state, record, number) = (met.state(), self.name(met.id), met.attempt);
        match state {
            State::Committed
                if let Some(it) = met.response.as_ref().filter(|it| it.body_omitted) =>
            {
                assert!(it.body.is_empty() && met.labels.is_empty(), "it is only partly redacted");
                Reply::Redacted { record, response: it.status }
            }
            State::Committed => {
                let whole = met.response.filter(|it| it.body == response(it.status).body);
                Reply::Replayed { record, response: whole.map(|it| it.status) }
            }
            State::InProgress => Reply::InProgress { record, number },
            _ => Reply::Unresolved { record, number },
        }
    }

    fn name(&self, text: String) -> Name {
        let mut names = self.names.lock().unwrap();
        names.iter().position(|known| *known == text).unwrap_or_else(|| {
            names.push(text);
            names.len() - 1
        })
    }

    fn text(&self, name: Name) -> String {
        self.names.lock().unwrap()[name].clone()
    }
}

fn refused(refusal: proto::Refusal) -> Reply {
    match refusal.rule.as_str() {
        "tokens" => Reply::OutOfTokens,
        "running" => Reply::Busy,
        _ => Reply::RateLimited,
    }
}

fn used(usage: &[proto::Usage], rule: &str) -> u64 {
    usage.iter().find(|usage| usage.rule == rule).unwrap().used
}

fn millis(length: Option<prost_types::Duration>) -> Millis {
    Duration::try_from(length.unwrap()).unwrap().as_millis() as Millis
}
