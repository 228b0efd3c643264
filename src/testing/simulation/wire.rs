//! Turns the history's requests into calls of an engine, and their answers into replies.

use std::{sync::Mutex, time::Duration};

use bytes::Bytes;
use rand::{Rng, SeedableRng, rngs::Xoshiro256PlusPlus};

use super::{
    history::{Ask, Attempt, Name, Reply, Request},
    scenario::{RATE_MAX, expiry, is_limited},
    time::EPOCH,
};
use crate::{
    engine::{Context, Engine},
    ledger::{Error, Millis},
    proto::{self, Outcome, State},
};

const SCOPE: &str = "merchant";
const QUOTA: &str = "things";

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
            Request::Commit { by, response: number, give_back: give_back_claims } => {
                let (token, response) = (self.token(by), Some(response(number)));
                let request = proto::CommitRequest {
                    token,
                    response,
                    give_back_claims,
                    ..Default::default()
                };
                engine.commit(request, context).await.map(|_| Reply::Done)
            }
            Request::Extend { by, hold, checkpoint } => {
                let checkpoint = checkpoint.map(|step| proto::Checkpoint { step, data: "".into() });
                let (token, hold) = (self.token(by), duration(hold));
                let request =
                    proto::ExtendRequest { token, hold, checkpoint, ..Default::default() };
                engine.extend(request, context).await.map(|_| Reply::Done)
            }
            Request::Release { by, no_effect } => {
                let request = proto::ReleaseRequest {
                    token: self.token(by),
                    no_effect,
                    reason: String::new(),
                    ..Default::default()
                };
                engine.release(request, context).await.map(|_| Reply::Done)
            }
            Request::Admit { cost } => {
                let (proto::Key { scope, method, path, .. }, cost) = (key(0), Some(cost));
                let request = proto::AdmitRequest { scope, method, path, cost, ..<_>::default() };
                let answer = engine.admit(request, context).await?.response;
                let total = answer.usage.iter().find(|usage| usage.rule == "total").unwrap().used;
                Ok(if answer.admitted { Reply::Admitted { total } } else { Reply::RateLimited })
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
                    hold: Duration::try_from(it.hold.unwrap()).unwrap().as_millis() as Millis,
                    checkpoint: it.checkpoint.map(|checkpoint| checkpoint.step),
                }
            }
            Outcome::Replayed | Outcome::InProgress | Outcome::Unresolved => {
                self.met(proto::Record { response: answer.response, ..answer.record.unwrap() })
            }
            Outcome::Conflict => Reply::Conflict { record: self.name(answer.record.unwrap().id) },
            Outcome::RateLimited => Reply::RateLimited,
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

    fn token(&self, attempt: Attempt) -> String {
        self.names.lock().unwrap()[attempt.token].clone()
    }
}

fn key(number: u32) -> proto::Key {
    let path = if is_limited(number) { "/limited" } else { "/free" }.into();
    let (scope, value, method) = (SCOPE.into(), number.to_string(), "POST".into());
    proto::Key { namespace: String::new(), scope, value, method, path }
}

fn reserve(ask: Ask) -> proto::ReserveRequest {
    let body = proto::payload::Content::Body(format!(r#"{{"amount":{}}}"#, ask.body).into());
    proto::ReserveRequest {
        key: Some(key(ask.key)),
        payload: Some(proto::Payload {
            content_type: "application/json".into(),
            content: Some(body),
        }),
        hold: duration(ask.hold),
        wait: duration(ask.wait),
        attempt_id: ask.attempt_id.map(|id| id.to_string()).unwrap_or_default(),
        claims: claims(ask.claim),
        resume: Some(ask.resume),
        ..Default::default()
    }
}

/// Every fourth response is too large to be stored in its record, even when it is compressed.
fn response(number: u32) -> proto::Response {
    let mut body = vec![0; if number.is_multiple_of(4) { 5000 } else { 8 }];
    Xoshiro256PlusPlus::seed_from_u64(number.into()).fill_bytes(&mut body);
    proto::Response { status: number, body: Bytes::from(body), ..Default::default() }
}

fn claims(resource: Option<u32>) -> Vec<proto::Claim> {
    let time = |at| prost_types::Timestamp { seconds: ((EPOCH + at) / 1000) as i64, nanos: 0 };
    Vec::from_iter(resource.map(|resource| proto::Claim {
        quota: QUOTA.into(),
        resource: resource.to_string(),
        expire_time: expiry(resource).map(time),
    }))
}

fn duration(length: Millis) -> Option<prost_types::Duration> {
    Duration::from_millis(length).try_into().ok()
}
