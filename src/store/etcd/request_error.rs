//! What a failed request says about whether it applied, and about the member that got it.

use std::error::Error as _;
use std::iter::successors;

use tonic::{Code, ConnectError};

use crate::store::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The request did not apply, and another member or a fresh login may do better.
    Misdirected,
    /// The request may have applied, and the member may have failed.
    Unanswered,
    /// The request did not apply, and sending it again at once would not help.
    Refused,
    PermissionDenied,
    AuthDisabled,
    Compacted,
    LeaseEnded,
    TooLarge,
    Full,
}

#[derive(Clone, Debug)]
pub struct RequestError {
    pub kind: Kind,
    pub reason: String,
    /// The connection was made, and then broke.
    pub broke: bool,
}

impl RequestError {
    pub fn new(kind: Kind, reason: impl Into<String>) -> Self {
        Self { kind, reason: reason.into(), broke: false }
    }

    pub fn timed_out() -> Self {
        Self::new(Kind::Unanswered, "timed out")
    }

    /// Whether to look for a member again.
    pub fn ends_session(&self) -> bool {
        matches!(self.kind, Kind::Misdirected | Kind::Unanswered)
    }
}

impl From<etcd_client::Error> for RequestError {
    fn from(error: etcd_client::Error) -> Self {
        let etcd_client::Error::GRpcStatus(status) = error else {
            return Self::new(Kind::Unanswered, error.to_string());
        };
        // A status that has a cause was made by our own client, so its code did not come from etcd.
        let causes = || successors(status.source(), |cause| (*cause).source());
        match causes().last() {
            None => Self::new(kind_of_answer(status.code(), status.message()), status.message()),
            Some(root) if causes().any(|cause| cause.is::<ConnectError>()) => {
                Self::new(Kind::Misdirected, root.to_string())
            }
            Some(root) => Self { broke: true, ..Self::new(Kind::Unanswered, root.to_string()) },
        }
    }
}

impl From<RequestError> for Error {
    fn from(failure: RequestError) -> Self {
        match failure.kind {
            Kind::Unanswered => Self::Unknown(failure.reason),
            Kind::LeaseEnded => Self::LeaseEnded,
            Kind::TooLarge => Self::TooLarge,
            Kind::Full => Self::Full,
            Kind::Misdirected
            | Kind::Refused
            | Kind::PermissionDenied
            | Kind::AuthDisabled
            | Kind::Compacted => Self::Unavailable(failure.reason),
        }
    }
}

/// Goes by the message, as etcd's own client does, because errors share codes and the codes differ
/// between versions. After an error that we do not know, the request may have applied.
fn kind_of_answer(code: Code, message: &str) -> Kind {
    match message.strip_prefix("etcdserver: ").unwrap_or(message) {
        "no leader"
        | "not capable"
        | "rpc not supported for learner"
        | "invalid auth token"
        | "revision of auth store is old"
        | "user name is empty" => Kind::Misdirected,
        "too many requests" => Kind::Refused,
        "permission denied" => Kind::PermissionDenied,
        "authentication is not enabled" => Kind::AuthDisabled,
        "mvcc: required revision has been compacted" => Kind::Compacted,
        "requested lease not found" => Kind::LeaseEnded,
        "request is too large" | "too many operations in txn request" | "too large lease TTL" => {
            Kind::TooLarge
        }
        "mvcc: database space exceeded" => Kind::Full,
        other if other.starts_with("grpc: received message larger than max") => Kind::TooLarge,
        _ if code == Code::InvalidArgument => Kind::Refused,
        _ => Kind::Unanswered,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_refusals_count_as_not_applied() {
        for (code, message, kind) in [
            (Code::Unavailable, "etcdserver: no leader", Kind::Misdirected),
            (Code::Unknown, "etcdserver: too many requests", Kind::Refused),
            (Code::ResourceExhausted, "etcdserver: too many requests", Kind::Refused),
            (Code::Unavailable, "etcdserver: leader changed", Kind::Unanswered),
            (Code::Unavailable, "etcdserver: request timed out", Kind::Unanswered),
            (Code::Unavailable, "etcdserver: server stopped", Kind::Unanswered),
            (Code::Cancelled, "context canceled", Kind::Unanswered),
            (Code::ResourceExhausted, "grpc: trying to send message larger", Kind::Unanswered),
            (Code::Internal, "something new", Kind::Unanswered),
        ] {
            assert_eq!(kind_of_answer(code, message), kind, "{message}");
        }
    }
}
