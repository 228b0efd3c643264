//! Sends a history's calls to a replica, and reads their answers.

use std::{collections::BTreeMap, error::Error, iter::successors, sync::LazyLock};

use jiff::{Timestamp, tz::TimeZone};
use semel::client::internal::{Link, Transport};
use semel::proto::{
    self, AbandonCause, ErrorReason, Outcome, State, batch_request::item::Call as Item,
    batch_response::item::Result as ItemResult, get_request,
};
use tonic::{ConnectError, Status};
use tonic_types::StatusExt;

use super::{
    metering::Price,
    operation::{
        Answer, Call, Finish, Key, Record, Reserve, Route, Serial, Standing, Tenant, tenant_of,
    },
};
use crate::support::{BuildReserve, admit, claim, noise, pairs, reason, request, response};

/// The label by which a record names the Reserve that made it.
const CREATOR: &str = "creator";

pub async fn send(replica: &Link, route: Route, serial: Serial, call: &Call) -> Answer {
    let by = if route == Route::Stream { Transport::Stream } else { Transport::Unary };
    let admitted = |reply: proto::AdmitResponse| {
        if reply.admitted { Answer::Done } else { Answer::RateLimited }
    };
    let applied = |reply: proto::UpdateClaimsResponse| {
        if reply.applied { Answer::Done } else { Answer::QuotaExceeded }
    };
    let answer = async {
        Ok(match *call {
            Call::Reserve(..) | Call::Finish(..) => match item(serial, call) {
                Item::Reserve(call) => reserved(replica.send(&call, by).await?),
                Item::Commit(call) => replica.send(&call, by).await.map(|_| Answer::Done)?,
                Item::Extend(call) => replica.send(&call, by).await.map(|_| Answer::Done)?,
                Item::Release(call) => replica.send(&call, by).await.map(|_| Answer::Done)?,
            },
            Call::Get(key) => {
                let record = request_for(key).key.map(get_request::Record::Key);
                found(replica.send(&proto::GetRequest { record }, by).await?.record.unwrap())
            }
            Call::Admit(tenant) => {
                let (scope, attributes) = (tenant.to_string(), pairs(&[("metered", "yes")]));
                let request = proto::AdmitRequest { scope, attributes, ..admit() };
                admitted(replica.send(&request, by).await?)
            }
            Call::Pace(pace) => {
                let request = proto::AdmitRequest { path: format!("/{pace:?}"), ..admit() };
                admitted(replica.send(&request, by).await?)
            }
            Call::Begin(tenant, Price { plan, estimate }) => {
                let (scope, attributes, costs) =
                    (tenant.to_string(), priced(plan), costs(estimate));
                let request = proto::AdmitRequest { scope, attributes, costs, ..admit() };
                let reply = replica.send(&request, by).await?;
                reply.refusal.map_or(Answer::Begun(reply.ticket.into()), limited)
            }
            Call::Keep(_, ref ticket) => {
                let request = proto::ExtendRequest { ticket: ticket.to_string(), ..<_>::default() };
                replica.send(&request, by).await.map(|_| Answer::Done)?
            }
            Call::Settle(_, ref ticket, cost) => {
                let request =
                    proto::SettleRequest { ticket: ticket.to_string(), costs: costs(cost) };
                replica.send(&request, by).await.map(|_| Answer::Done)?
            }
            Call::GetUsage(tenant) => {
                let (scope, mut attributes) = (tenant.to_string(), priced(""));
                attributes.extend(pairs(&[("metered", "yes")]));
                let request = proto::GetUsageRequest { scope, attributes, ..Default::default() };
                let usage = replica.send(&request, by).await?.usage;
                let used = |rule| usage.iter().find(|usage| usage.rule == rule).unwrap().used;
                Answer::Usage {
                    tokens: used("tokens"),
                    recent: used("recent"),
                    places: used("running"),
                    total: used("total"),
                }
            }
            Call::Take(tenant, resource) => {
                applied(replica.send(&update(tenant, Some(resource), None), by).await?)
            }
            Call::GiveBack(tenant, resource) => {
                applied(replica.send(&update(tenant, None, Some(resource)), by).await?)
            }
        })
    };
    answer.await.unwrap_or_else(|status| failed(&status))
}

/// The calls must be [`Call::Reserve`] or [`Call::Finish`].
pub async fn send_batch(replica: &Link, first: Serial, calls: &[Call]) -> Vec<Answer> {
    let items = (first..).zip(calls).map(|(serial, call)| item(serial, call));
    let items = items.map(|item| proto::batch_request::Item { call: Some(item) });
    let batch = proto::BatchRequest { items: items.collect() };
    let answer = |item: proto::batch_response::Item| match item.result.unwrap() {
        ItemResult::Reserve(reply) => reserved(reply),
        ItemResult::Failure(failure) => refused(failure.reason(), &failure.message),
        ItemResult::Commit(_) | ItemResult::Extend(_) | ItemResult::Release(_) => Answer::Done,
    };
    match replica.send(&batch, Transport::Unary).await {
        Ok(reply) => reply.items.into_iter().map(answer).collect(),
        Err(status) => vec![failed(&status); calls.len()],
    }
}

pub fn listing(tenant: Tenant) -> proto::ListClaimsRequest {
    let attributes = pairs(&[("account", &tenant.to_string())]);
    proto::ListClaimsRequest { quota: "projects".into(), attributes, ..Default::default() }
}

fn request_for(key: Key) -> proto::ReserveRequest {
    request(&key.to_string()).scope(&tenant_of(key).to_string())
}

fn item(serial: Serial, call: &Call) -> Item {
    match call {
        &Call::Reserve(key, Reserve { attempt_id, body, resume, metered, price }) => {
            let mut request = request_for(key).json(&body.to_string());
            request.attempt_id = attempt_id.to_string();
            request.resume = Some(resume);
            request.labels.insert(CREATOR.into(), serial.to_string());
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
                    let (reason, costs) = (serial.to_string(), costs(cost));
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
    let standing = match (record.state(), record.abandon_cause()) {
        (State::Committed, _) => match replayed(record.response.clone()) {
            Answer::Replayed(response) => Some(Standing::Committed(response)),
            _ => None,
        },
        (State::InProgress, _) => Some(Standing::Held),
        (State::Abandoned, AbandonCause::HoldLapsed) => Some(Standing::Lapsed),
        (State::Abandoned, AbandonCause::Released) => {
            record.release_reason.parse().ok().map(Standing::Released)
        }
        _ => None,
    };
    let creator = record.labels.get(CREATOR).and_then(|serial| serial.parse().ok());
    match (creator, standing) {
        (Some(creator), Some(standing)) => {
            Answer::Found(Record { creator, attempt: record.attempt, standing })
        }
        _ => Answer::Unexpected(format!("{record:?}")),
    }
}

/// A status without a reason is the connection's, and not the replica's. Tonic hands a
/// [`ConnectError`] to a call in place of sending it, and never sends a call twice.
fn failed(status: &Status) -> Answer {
    let mut causes = successors(status.source(), |&cause| cause.source());
    match status.get_details_error_info() {
        Some(_) => refused(reason(status), status.message()),
        None if causes.any(|cause| cause.is::<ConnectError>()) => Answer::NeverSent,
        None => Answer::Unknown,
    }
}

fn refused(reason: ErrorReason, message: &str) -> Answer {
    match reason {
        ErrorReason::StoreUnavailable => Answer::Unknown,
        ErrorReason::Overloaded => Answer::Overloaded,
        ErrorReason::ReservationLost => Answer::ReservationLost,
        ErrorReason::AlreadyCommitted => Answer::AlreadyCommitted,
        ErrorReason::NoRecord => Answer::NoRecord,
        other => Answer::Unexpected(format!("{other:?}: {message}")),
    }
}

mod tests {
    use tokio::io::AsyncReadExt;
    use tonic::transport::Endpoint;

    use super::*;
    use crate::faults::network::listen;

    #[tokio::test]
    async fn only_a_call_that_had_no_connection_was_never_sent() {
        let (listener, url) = listen();
        let connect = || Link::new(Endpoint::from_shared(url.clone()).unwrap().connect_lazy());
        let hang_up = async move {
            let (mut connection, _) = listener.accept().await.unwrap();
            connection.read_u8().await.unwrap();
        };
        let admit = async || send(&connect(), Route::Alone, 0, &Call::Admit(0)).await;
        assert_eq!(tokio::join!(admit(), hang_up).0, Answer::Unknown);
        assert_eq!(admit().await, Answer::NeverSent);
    }
}
