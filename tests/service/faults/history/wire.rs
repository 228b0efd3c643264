//! Sends a history's calls to a replica, and reads their answers.

use std::{collections::BTreeMap, sync::LazyLock};

use jiff::{Timestamp, tz::TimeZone};
use semel::client::internal::{Link, Transport};
use semel::proto::{
    self, ErrorReason, Outcome, State, batch_request::item::Call as Item,
    batch_response::item::Result as ItemResult, get_request, ledger_client::LedgerClient,
};
use tonic::{Status, transport::Channel};
use tonic_types::StatusExt;

use super::{
    metering::Price,
    operation::{Answer, Call, Finish, Key, Reserve, Tenant, tenant_of},
};
use crate::support::{BuildReserve, admit, claim, noise, pairs, reason, request, response};

pub async fn send(replica: Channel, call: &Call) -> Answer {
    let mut ledger = LedgerClient::new(replica);
    let answer = async {
        let admitted = |reply: tonic::Response<proto::AdmitResponse>| {
            if reply.get_ref().admitted { Answer::Done } else { Answer::RateLimited }
        };
        let applied = |reply: tonic::Response<proto::UpdateClaimsResponse>| {
            if reply.get_ref().applied { Answer::Done } else { Answer::QuotaExceeded }
        };
        Ok(match *call {
            Call::Reserve(..) | Call::Finish(..) => match item(call) {
                Item::Reserve(call) => reserved(ledger.reserve(call).await?.into_inner()),
                Item::Commit(call) => ledger.commit(call).await.map(|_| Answer::Done)?,
                Item::Extend(call) => ledger.extend(call).await.map(|_| Answer::Done)?,
                Item::Release(call) => ledger.release(call).await.map(|_| Answer::Done)?,
            },
            Call::Get(key) => {
                let record = request_for(key).key.map(get_request::Record::Key);
                found(ledger.get(proto::GetRequest { record }).await?.into_inner().record.unwrap())
            }
            Call::Admit(tenant) => {
                let (scope, attributes) = (tenant.to_string(), pairs(&[("metered", "yes")]));
                admitted(ledger.admit(proto::AdmitRequest { scope, attributes, ..admit() }).await?)
            }
            Call::Pace(pace) => {
                let path = format!("/{pace:?}");
                admitted(ledger.admit(proto::AdmitRequest { path, ..admit() }).await?)
            }
            Call::Begin(tenant, Price { plan, estimate }) => {
                let (scope, attributes, costs) =
                    (tenant.to_string(), priced(plan), costs(estimate));
                let request = proto::AdmitRequest { scope, attributes, costs, ..admit() };
                let reply = ledger.admit(request).await?.into_inner();
                reply.refusal.map_or(Answer::Begun(reply.ticket.into()), limited)
            }
            Call::Keep(_, ref ticket) => {
                let request = proto::ExtendRequest { ticket: ticket.to_string(), ..<_>::default() };
                ledger.extend(request).await.map(|_| Answer::Done)?
            }
            Call::Settle(_, ref ticket, cost) => {
                let request =
                    proto::SettleRequest { ticket: ticket.to_string(), costs: costs(cost) };
                ledger.settle(request).await.map(|_| Answer::Done)?
            }
            Call::GetUsage(tenant) => {
                let (scope, attributes) = (tenant.to_string(), priced(""));
                let request = proto::GetUsageRequest { scope, attributes, ..Default::default() };
                let usage = ledger.get_usage(request).await?.into_inner().usage;
                let used = |rule| usage.iter().find(|usage| usage.rule == rule).unwrap().used;
                Answer::Usage {
                    tokens: used("tokens"),
                    recent: used("recent"),
                    places: used("running"),
                }
            }
            Call::Take(tenant, resource) => {
                applied(ledger.update_claims(update(tenant, Some(resource), None)).await?)
            }
            Call::GiveBack(tenant, resource) => {
                applied(ledger.update_claims(update(tenant, None, Some(resource))).await?)
            }
        })
    };
    answer.await.unwrap_or_else(|status| failed(&status))
}

/// The calls must be [`Call::Reserve`] or [`Call::Finish`].
pub async fn send_batch(replica: Channel, calls: &[Call]) -> Vec<Answer> {
    let items = calls.iter().map(|call| proto::batch_request::Item { call: Some(item(call)) });
    let batch = proto::BatchRequest { items: items.collect() };
    let answer = |item: proto::batch_response::Item| match item.result.unwrap() {
        ItemResult::Reserve(reply) => reserved(reply),
        ItemResult::Failure(failure) => refused(failure.reason(), &failure.message),
        ItemResult::Commit(_) | ItemResult::Extend(_) | ItemResult::Release(_) => Answer::Done,
    };
    match LedgerClient::new(replica).batch(batch).await {
        Ok(reply) => reply.into_inner().items.into_iter().map(answer).collect(),
        Err(status) => vec![failed(&status); calls.len()],
    }
}

/// The call must be one that a batch can hold. It is a unary call while no stream is open.
pub async fn send_streamed(replica: &Link, call: &Call) -> Answer {
    let answer = match item(call) {
        Item::Reserve(call) => replica.send(&call, Transport::Stream).await.map(reserved),
        Item::Commit(call) => replica.send(&call, Transport::Stream).await.map(|_| Answer::Done),
        Item::Extend(call) => replica.send(&call, Transport::Stream).await.map(|_| Answer::Done),
        Item::Release(call) => replica.send(&call, Transport::Stream).await.map(|_| Answer::Done),
    };
    answer.unwrap_or_else(|status| failed(&status))
}

pub fn listing(tenant: Tenant) -> proto::ListClaimsRequest {
    let attributes = pairs(&[("account", &tenant.to_string())]);
    proto::ListClaimsRequest { quota: "projects".into(), attributes, ..Default::default() }
}

fn request_for(key: Key) -> proto::ReserveRequest {
    request(&key.to_string()).scope(&tenant_of(key).to_string())
}

fn item(call: &Call) -> Item {
    match call {
        &Call::Reserve(key, Reserve { attempt_id, body, resume, metered, price }) => {
            let mut request = request_for(key).json(&body.to_string());
            request.attempt_id = attempt_id.to_string();
            request.resume = Some(resume);
            if metered {
                let account = tenant_of(key).to_string();
                request.attributes = pairs(&[("metered", "yes"), ("account", &account)]);
                request.claims.push(project(attempt_id));
            }
            if let Some(Price { plan, estimate }) = price {
                request.attributes.extend(priced(plan));
                request.costs = costs(estimate);
            }
            Item::Reserve(request)
        }
        Call::Finish(_, token, finish) => {
            let token = token.to_string();
            match *finish {
                Finish::Commit { response: id, cost } => {
                    let (response, costs) = (Some(response(body(id))), costs(cost));
                    Item::Commit(proto::CommitRequest { token, response, costs, ..<_>::default() })
                }
                Finish::Extend => {
                    Item::Extend(proto::ExtendRequest { token, ..Default::default() })
                }
                Finish::Release { no_effect, cost } => {
                    let (reason, costs) = (String::new(), costs(cost));
                    Item::Release(proto::ReleaseRequest { token, no_effect, reason, costs })
                }
            }
        }
        other => panic!("a batch cannot hold {other:?}"),
    }
}

/// The attributes of work that has a price.
fn priced(plan: &str) -> BTreeMap<String, String> {
    // The billing day is about two weeks from today, so that no month ends during a run.
    static SINCE: LazyLock<String> = LazyLock::new(|| {
        ((TimeZone::UTC.to_datetime(Timestamp::now()).day() + 13) % 28 + 1).to_string()
    });
    let mut attributes = pairs(&[("priced", "yes"), ("since", &SINCE), ("plan", plan)]);
    attributes.retain(|_, value| !value.is_empty());
    attributes
}

fn costs(tokens: Option<u64>) -> BTreeMap<String, u64> {
    tokens.map(|tokens| ("tokens".into(), tokens)).into_iter().collect()
}

fn update(tenant: Tenant, take: Option<u64>, give_back: Option<u64>) -> proto::UpdateClaimsRequest {
    proto::UpdateClaimsRequest {
        attributes: listing(tenant).attributes,
        take: take.into_iter().map(project).collect(),
        give_back: give_back.into_iter().map(project).collect(),
        ..Default::default()
    }
}

fn project(resource: u64) -> proto::Claim {
    claim("projects", &resource.to_string())
}

/// Starts with its id. One in 64 is large enough to be stored apart from its record.
fn body(id: u64) -> Vec<u8> {
    [id.to_be_bytes().into(), noise(id, if id.is_multiple_of(64) { 5000 } else { 24 })].concat()
}

fn replayed(response: Option<proto::Response>) -> Answer {
    let bytes = response.unwrap_or_default().body;
    match bytes.first_chunk().map(|id| u64::from_be_bytes(*id)) {
        Some(id) if bytes == body(id) => Answer::Replayed(id),
        _ => Answer::Unexpected(format!("a replay that nobody committed: {bytes:?}")),
    }
}

fn reserved(reply: proto::ReserveResponse) -> Answer {
    match reply.outcome() {
        Outcome::Acquired => {
            let proto::Reservation { token, attempt, fence, .. } = reply.reservation.unwrap();
            Answer::Acquired { token: token.into(), attempt, fence }
        }
        Outcome::Replayed => replayed(reply.response),
        Outcome::InProgress => Answer::InProgress,
        Outcome::Unresolved => Answer::Unresolved,
        Outcome::Conflict => Answer::Conflict,
        Outcome::RateLimited => limited(reply.refusal.unwrap()),
        Outcome::QuotaExceeded => Answer::QuotaExceeded,
        other => Answer::Unexpected(format!("{other:?}")),
    }
}

fn limited(refusal: proto::Refusal) -> Answer {
    match refusal.rule.as_str() {
        "tokens" => Answer::OutOfTokens,
        "running" => Answer::Busy,
        _ => Answer::RateLimited,
    }
}

fn found(record: proto::Record) -> Answer {
    match record.state() {
        State::Committed => replayed(record.response),
        State::InProgress => Answer::InProgress,
        State::Abandoned => Answer::Unresolved,
        State::Unspecified => Answer::Unexpected(format!("{record:?}")),
    }
}

/// A status without a reason is the connection's, and not the replica's.
fn failed(status: &Status) -> Answer {
    match status.get_details_error_info() {
        Some(_) => refused(reason(status), status.message()),
        None => Answer::Unknown,
    }
}

fn refused(reason: ErrorReason, message: &str) -> Answer {
    match reason {
        ErrorReason::StoreUnavailable | ErrorReason::Overloaded => Answer::Unknown,
        ErrorReason::ReservationLost => Answer::ReservationLost,
        ErrorReason::AlreadyCommitted => Answer::AlreadyCommitted,
        ErrorReason::NoRecord => Answer::NoRecord,
        other => Answer::Unexpected(format!("{other:?}: {message}")),
    }
}
