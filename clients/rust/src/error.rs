//! What can go wrong, in the work and around it.

use tonic::Status;
use tonic_types::StatusExt;

use crate::proto::{ErrorReason, Response};

/// How work ends when it has no response to replay. The `?` operator turns an error into
/// [`Failure::Unknown`].
#[derive(Debug)]
pub enum Failure<E> {
    /// The work may have changed something, so the attempt is abandoned.
    Unknown(E),
    /// The work surely changed nothing. A first attempt without a checkpoint frees the key.
    NoEffect(E),
}

impl<E> Failure<E> {
    pub(super) fn into_inner(self) -> E {
        let (Self::Unknown(error) | Self::NoEffect(error)) = self;
        error
    }
}

impl<E> From<E> for Failure<E> {
    fn from(error: E) -> Self {
        Self::Unknown(error)
    }
}

/// Why [`Client::once`](super::Client::once) or [`Client::meter`](super::Client::meter) has no answer.
#[derive(Debug, thiserror::Error)]
pub enum Error<E> {
    /// The ledger refused the call or could not be reached. The work did not run.
    #[error("the key could not be reserved")]
    Ledger(#[source] Status),
    /// The work ran and failed.
    #[error(transparent)]
    Work(E),
    /// The work ran, but its response is not known to be saved: another attempt has taken the key
    /// over, or the ledger stayed unavailable.
    #[error("the work is done, but could not be committed")]
    NotCommitted {
        /// What the work returned.
        response: Response,
        /// Why the last Commit failed.
        #[source]
        status: Status,
    },
}

/// Why a [`Client`](super::Client) could not be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SetupError {
    /// The list of replicas is empty.
    #[error("no replica was given")]
    NoReplicas,
    /// A URL, or the TLS settings for it, cannot be used.
    #[error("cannot use {url}")]
    Url {
        /// The URL as given.
        url: String,
        /// What is wrong.
        source: tonic::transport::Error,
    },
    /// A URL has no scheme, or has a scheme that would leave the TLS settings unused.
    #[error("{0} must start with https://, or with http:// where there are no TLS settings")]
    Scheme(String),
    /// The token cannot be sent in a header.
    #[error("the token is not printable ASCII")]
    Token,
}

/// The ledger's reason for a failed call. `Unspecified` where the ledger itself did not answer.
pub fn reason(status: &Status) -> ErrorReason {
    status
        .get_details_error_info()
        .filter(|info| info.domain == "semel")
        .and_then(|info| ErrorReason::from_str_name(&format!("ERROR_REASON_{}", info.reason)))
        .unwrap_or_default()
}
