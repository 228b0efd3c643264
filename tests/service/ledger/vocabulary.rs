//! What the tests in this folder, and those of faults, are written in.

pub use std::time::{Duration, Instant, SystemTime};
use std::{collections::BTreeMap, fmt::Debug};

pub use futures_util::future::join_all;
pub use semel::proto::{Outcome::*, *};
pub use tokio::time::sleep;
pub use tonic::{Code, Status};
use tonic_types::StatusExt;

pub use super::calls::{change_policy, learns_namespace};
pub(crate) use crate::support::on_every_store;
pub use crate::support::{
    BuildReserve, Cluster, Etcd, Launch, PATIENCE, Replica, Store, admit, claim, eventually, pairs,
    patiently, reason, request, response, seconds,
};

/// A hold is 30 s by default, which a stalled machine could outlast.
pub const PLAIN: &str = "[namespace.default]\nhold = '10m'";

/// Asserts that the call failed for this reason, under the status code that goes with it.
#[track_caller]
pub fn assert_fails(result: Result<impl Debug, Status>, expected: ErrorReason) {
    let code = match expected {
        ErrorReason::BadRequest | ErrorReason::UnknownNamespace => Code::InvalidArgument,
        ErrorReason::NoRecord => Code::NotFound,
        ErrorReason::ReservationLost | ErrorReason::AlreadyCommitted => Code::FailedPrecondition,
        ErrorReason::StoreUnavailable => Code::Unavailable,
        ErrorReason::LedgerFull => Code::ResourceExhausted,
        ErrorReason::UnreadableRecord => Code::DataLoss,
        other => panic!("no test here expects {other:?}"),
    };
    let status = result.expect_err("the call fails");
    assert_eq!((status.code(), reason(&status)), (code, expected), "{}", status.message());
}

/// Asserts a BAD_REQUEST that names the field, and returns all that it says.
#[track_caller]
pub fn assert_bad_request(result: Result<impl Debug, Status>, field: &str) -> String {
    let Err(status) = result else { panic!("a bad {field} was accepted: {result:?}") };
    assert_fails(Err::<(), _>(status.clone()), ErrorReason::BadRequest);
    let violations = status.get_details_bad_request().expect("a BadRequest").field_violations;
    let Some(violation) = violations.iter().find(|violation| violation.field.contains(field))
    else {
        panic!("{field} is not named in {violations:?}")
    };
    format!("{} {}", status.message(), violation.description)
}

/// The outcome, HTTP status and code of a refused Reserve.
#[track_caller]
pub fn refused(reply: &ReserveResponse) -> (Outcome, u32, &str) {
    match (&reply.response, &reply.refusal, &reply.reservation) {
        (Some(response), Some(refusal), None) => (reply.outcome(), response.status, &refusal.code),
        _ => panic!("not a refusal: {reply:?}"),
    }
}

/// The body of a replay.
#[track_caller]
pub fn replayed(reply: &ReserveResponse) -> &str {
    assert_eq!(reply.outcome(), Replayed, "{reply:?}");
    str::from_utf8(&reply.response.as_ref().unwrap().body).unwrap()
}

/// A header's values, joined as HTTP joins them.
pub fn header(headers: &[Header], name: &str) -> Option<String> {
    let named = headers.iter().filter(|header| header.name.eq_ignore_ascii_case(name));
    named.map(|header| header.value.clone()).reduce(|list, value| format!("{list}, {value}"))
}

pub fn response_header(response: &Option<Response>, name: &str) -> Option<String> {
    header(&response.as_ref().expect("a response").headers, name)
}

#[track_caller]
pub fn usage_of<'a>(usage: &'a [Usage], rule: &str) -> &'a Usage {
    let Some(found) = usage.iter().find(|usage| usage.rule == rule) else {
        panic!("no {rule} in {usage:?}")
    };
    found
}

/// The `costs` of a call.
pub fn tokens(amount: u64) -> BTreeMap<String, u64> {
    [("tokens".into(), amount)].into()
}

pub fn count(outcomes: &[Outcome], wanted: Outcome) -> usize {
    outcomes.iter().filter(|&&outcome| outcome == wanted).count()
}

pub fn duration(duration: Option<prost_types::Duration>) -> Duration {
    duration.expect("a duration").try_into().unwrap()
}

pub fn time(timestamp: Option<prost_types::Timestamp>) -> SystemTime {
    timestamp.expect("a time").try_into().unwrap()
}

/// Asserts that this many seconds have passed, give or take the rounding of stored times.
#[track_caller]
pub fn assert_lasted(start: Instant, seconds: u64) {
    let elapsed = start.elapsed();
    assert!(elapsed + Duration::from_millis(5) >= Duration::from_secs(seconds), "only {elapsed:?}");
}

pub fn extension(token: &str, hold: i64) -> ExtendRequest {
    ExtendRequest {
        token: token.into(),
        hold: seconds(hold),
        checkpoint: None,
        ..Default::default()
    }
}

pub fn saving(token: &str, step: u32, data: &str) -> ExtendRequest {
    ExtendRequest {
        token: token.into(),
        hold: None,
        checkpoint: checkpoint(step, data),
        ..Default::default()
    }
}

pub fn checkpoint(step: u32, data: &str) -> Option<Checkpoint> {
    Some(Checkpoint { step, data: data.to_owned().into() })
}

/// A claim that ends at a whole second, at least so many seconds from now.
pub fn expiring(claim: Claim, seconds: i64) -> Claim {
    let now = prost_types::Timestamp::from(SystemTime::now());
    let end = prost_types::Timestamp { seconds: now.seconds + 1 + seconds, nanos: 0 };
    Claim { expire_time: Some(end), ..claim }
}

/// Whose claims they are.
#[derive(Clone)]
pub struct Owner {
    pub namespace: &'static str,
    pub attributes: BTreeMap<String, String>,
}

impl Owner {
    pub fn account(account: &str) -> Self {
        Self { namespace: "", attributes: pairs(&[("account", account)]) }
    }

    pub fn request(&self, key: &str) -> ReserveRequest {
        request(key).namespace(self.namespace).with(|it| it.attributes = self.attributes.clone())
    }

    pub fn take(&self, claims: impl IntoIterator<Item = Claim>) -> UpdateClaimsRequest {
        UpdateClaimsRequest {
            namespace: self.namespace.into(),
            attributes: self.attributes.clone(),
            take: claims.into_iter().collect(),
            ..Default::default()
        }
    }

    pub fn give_back(&self, claims: impl IntoIterator<Item = Claim>) -> UpdateClaimsRequest {
        UpdateClaimsRequest { give_back: claims.into_iter().collect(), ..self.take([]) }
    }

    pub fn listing(&self, quota: &str) -> ListClaimsRequest {
        ListClaimsRequest {
            namespace: self.namespace.into(),
            quota: quota.into(),
            attributes: self.attributes.clone(),
            ..Default::default()
        }
    }
}
