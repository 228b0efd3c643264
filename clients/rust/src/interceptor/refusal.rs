//! The statuses with which a call is turned away.

use std::{collections::HashMap, time::Duration};

use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::proto::{Outcome, Refusal};

pub(super) fn by_ledger(outcome: Outcome, refusal: Refusal) -> Status {
    let code = match outcome {
        Outcome::InProgress => Code::Aborted,
        Outcome::Conflict | Outcome::Invalid => Code::InvalidArgument,
        Outcome::RateLimited | Outcome::QuotaExceeded => Code::ResourceExhausted,
        Outcome::NotReplayable => Code::AlreadyExists,
        _ => Code::FailedPrecondition,
    };
    let rule = (!refusal.rule.is_empty()).then(|| ("rule".to_owned(), refusal.rule));
    let reason = refusal.code.to_ascii_uppercase();
    let mut details = ErrorDetails::with_error_info(reason, "semel", HashMap::from_iter(rule));
    if let Some(Ok(retry_after)) = refusal.retry_after.map(Duration::try_from) {
        details.set_retry_info(Some(retry_after));
    }
    Status::with_error_details(code, refusal.message, details)
}

pub(super) fn own(code: Code, reason: &str, message: impl Into<String>) -> Status {
    Status::with_error_details(code, message, details(reason))
}

pub(super) fn bad_request(message: impl Into<String>) -> Status {
    own(Code::InvalidArgument, "BAD_REQUEST", message)
}

pub(super) fn not_kept() -> Status {
    let message = "This request has been done, but its answer cannot be given again.";
    own(Code::AlreadyExists, "IDEMPOTENCY_RESPONSE_NOT_KEPT", message)
}

pub(super) fn ledger_unavailable() -> Status {
    let mut details = details("LEDGER_UNAVAILABLE");
    details.set_retry_info(Some(Duration::from_secs(1)));
    let message = "The call was not run, because its key could not be checked. Send it again.";
    Status::with_error_details(Code::Unavailable, message, details)
}

fn details(reason: &str) -> ErrorDetails {
    ErrorDetails::with_error_info(reason, "semel", HashMap::new())
}
