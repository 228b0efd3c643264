//! The one place where errors become gRPC statuses.

use std::{collections::HashMap, time::Duration};

use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::{
    ledger::Error,
    proto::{ErrorReason, Failure},
};

const OVERLOAD_PAUSE: Duration = Duration::from_millis(100);

fn classify(error: &Error) -> (Code, ErrorReason) {
    match error {
        Error::BadRequest { .. } => (Code::InvalidArgument, ErrorReason::BadRequest),
        Error::UnknownNamespace(_) => (Code::InvalidArgument, ErrorReason::UnknownNamespace),
        Error::NoRecord => (Code::NotFound, ErrorReason::NoRecord),
        Error::ReservationLost => (Code::FailedPrecondition, ErrorReason::ReservationLost),
        Error::AlreadyCommitted => (Code::FailedPrecondition, ErrorReason::AlreadyCommitted),
        Error::StoreUnavailable => (Code::Unavailable, ErrorReason::StoreUnavailable),
        Error::Overloaded => (Code::Unavailable, ErrorReason::Overloaded),
        Error::LedgerFull => (Code::ResourceExhausted, ErrorReason::LedgerFull),
        Error::BadCredentials => (Code::Unauthenticated, ErrorReason::BadCredentials),
        Error::NotAllowed => (Code::PermissionDenied, ErrorReason::NotAllowed),
        Error::UnreadableRecord(_) => (Code::DataLoss, ErrorReason::UnreadableRecord),
        Error::BatchFull => (Code::ResourceExhausted, ErrorReason::BatchFull),
        Error::WrongState(_) => (Code::FailedPrecondition, ErrorReason::WrongState),
    }
}

/// The name of the error's reason, such as `NO_RECORD`.
pub fn reason(error: &Error) -> &'static str {
    classify(error).1.as_str_name().trim_start_matches("ERROR_REASON_")
}

pub fn with_message(error: &Error, message: String) -> Status {
    let mut details = ErrorDetails::with_error_info(reason(error), "semel", HashMap::new());
    match error {
        Error::BadRequest { field, problem } => {
            _ = details.add_bad_request_violation(field, problem)
        }
        Error::Overloaded => _ = details.set_retry_info(Some(OVERLOAD_PAUSE)),
        _ => {}
    }
    Status::with_error_details(classify(error).0, message, details)
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        with_message(&error, error.to_string())
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let (code, reason) = classify(&error);
        Self { code: code.into(), reason: reason.into(), message: error.to_string() }
    }
}
