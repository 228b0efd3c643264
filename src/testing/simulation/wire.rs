//! Turns the history's requests into calls of an engine, and their answers into replies.

use std::{sync::Mutex, time::Duration};

use super::{
    history::{Ask, Attempt, Name, Reply, Request},
    messages::{QUOTA, SCOPE, attributes, begin, claims, costs, duration, key, reserve, response},
    scenario::RATE_MAX,
};
use crate::{
    engine::{Context, Engine},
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

    async fn try_send(
        &self,
        engine: &Engine,
        request: Request,
        context: &Context,
    ) -> Result<Reply, Error> {
        match request {
            Request::Reserve(ask) => {
                Ok(self.reserved(ask, engine.reserve(reserve(ask), context).await?.response))
            }
            Request::Get { key: number } => {
                let record = Some(proto::get_request::Record::Key(key(number)));
                let found = engine.get(proto::GetRequest { record }, context).await?;
                Ok(self.met(found.record.unwrap()))
            }
            Request::Commit { by, response: number, give_back: give_back_claims, cost } => {
                let (token, response) = (self.text(by.token), Some(response(number)));
                let request =
                    proto::CommitRequest { token, response, give_back_claims, costs: costs(cost) };
                engine.commit(request, context).await.map(|_| Reply::Done)
            }
            Request::Extend { by, hold, checkpoint } => {
                let checkpoint = checkpoint.map(|step| proto::Checkpoint { step, data: "".into() });
                let (token, hold) = (self.text(by.token), duration(hold));
                let request =
                    proto::ExtendRequest { token, hold, checkpoint, ..Default::default() };
                engine.extend(request, context).await.map(|_| Reply::Done)
            }
            Request::Release { by, no_effect, cost } => {
                let (token, costs) = (self.text(by.token), costs(cost));
                let request = proto::ReleaseRequest { token, no_effect, costs, ..<_>::default() };
                engine.release(request, context).await.map(|_| Reply::Done)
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

    fn reserved(&self, ask: Ask, answer: proto::ReserveResponse) -> Reply {
        match answer.outcome() {
            Outcome::Acquired => {
                let it = answer.reservation.unwrap();
                let (record, token) = (self.name(it.record_id), self.name(it.token));
                let (key, number, fence) = (ask.key, it.attempt, it.fence);
                Reply::Acquired {
                    attempt: Attempt { key, record, number, token, fence },
                    hold: millis(it.hold),
                    checkpoint: it.checkpoint.map(|checkpoint| checkpoint.step),
                }
            }
            Outcome::Replayed | Outcome::InProgress | Outcome::Unresolved => {
                self.met(proto::Record { response: answer.response, ..answer.record.unwrap() })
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
