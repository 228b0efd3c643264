//! What the calling service did wrong, and failures of the ledger. Each is an `ErrorReason`.

use crate::store;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{field} {problem}")]
    BadRequest { field: String, problem: String },
    #[error("the policy has no namespace {0:?}")]
    UnknownNamespace(String),
    #[error("there is no such record")]
    NoRecord,
    #[error("this attempt no longer holds the key; stop working")]
    ReservationLost,
    #[error("this attempt has committed, and that response stands")]
    AlreadyCommitted,
    #[error("the store did not answer, so the call may or may not have applied; send it again")]
    StoreUnavailable,
    #[error("this replica is overloaded and applied nothing; send the call again shortly")]
    Overloaded,
    #[error("the store is full, or nearly so and keeping what is left for Commits and replays")]
    LedgerFull,
    #[error("the call has no token or certificate that the clients file knows")]
    BadCredentials,
    #[error("this client may not make that call, or not in that namespace")]
    NotAllowed,
    #[error("a stored value cannot be read: {0}")]
    UnreadableRecord(&'static str),
    #[error("this answer did not fit its batch's 4 MiB; ask for it alone")]
    BatchFull,
    #[error("{0}")]
    WrongState(String),
}

impl Error {
    pub fn bad(field: impl Into<String>, problem: impl Into<String>) -> Self {
        Self::BadRequest { field: field.into(), problem: problem.into() }
    }
}

impl From<store::Error> for Error {
    fn from(_: store::Error) -> Self {
        Self::StoreUnavailable
    }
}
