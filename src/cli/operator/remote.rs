//! Calls the first replica that answers.

use std::{error::Error, fmt, time::Duration};

use anyhow::Context;
use tonic::{
    Code, Request, Response, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::Channel,
};
use tonic_types::StatusExt;

use crate::cli::{connection::Connection, output::escaped};

/// This is longer than the ledger waits for its store, so that the ledger's own error arrives.
const PATIENCE: Duration = Duration::from_secs(20);

/// With this many calls, the ledger can write for many at once, and live traffic still has room.
pub const CALLS_IN_FLIGHT: usize = 32;

pub type Transport = InterceptedService<Channel, Bearer>;

pub struct Remote {
    replicas: Vec<(String, Transport)>,
}

impl Remote {
    pub fn new(connection: &Connection) -> anyhow::Result<Self> {
        let header = connection.token().map(|token| format!("Bearer {token}").parse());
        let bearer = Bearer(header.transpose().context("the token has a stray character")?);
        let channels = connection.channels()?.into_iter();
        let transports = channels.map(|channel| InterceptedService::new(channel, bearer.clone()));
        Ok(Self { replicas: connection.ledger.iter().cloned().zip(transports).collect() })
    }

    pub async fn call<T>(
        &self,
        call: impl AsyncFn(Transport) -> Result<Response<T>, Status>,
    ) -> Result<T, Refused> {
        let mut last = None;
        for (url, transport) in &self.replicas {
            let status = match tokio::time::timeout(PATIENCE, call(transport.clone())).await {
                Ok(Ok(reply)) => return Ok(reply.into_inner()),
                Ok(Err(status)) => status,
                Err(_) => Status::unavailable(format!("{url} did not answer in {PATIENCE:?}")),
            };
            // A status has a source only if the connection failed.
            let status = match std::iter::successors(status.source(), |e| (*e).source()).last() {
                Some(cause) => Status::unavailable(format!("cannot reach {url}: {cause}")),
                None if status.code() == Code::Unimplemented => Status::unimplemented(format!(
                    "{url} does not serve this call; if it runs an older Semel, such as 0.1.0, \
                     upgrade it first"
                )),
                None => status,
            };
            if status.code() != Code::Unavailable {
                return Err(Refused(status));
            }
            last = Some(status);
        }
        Err(Refused(last.expect("--ledger has a default")))
    }
}

#[derive(Clone)]
pub struct Bearer(Option<AsciiMetadataValue>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(header) = &self.0 {
            request.metadata_mut().insert("authorization", header.clone());
        }
        Ok(request)
    }
}

/// A failure, worded for a person. Its gRPC code chooses the exit code.
#[derive(Debug)]
pub struct Refused(Status);

impl Refused {
    pub fn bad_arguments(message: impl Into<String>) -> Self {
        Self(Status::invalid_argument(message))
    }

    pub fn wrong_state(message: impl Into<String>) -> Self {
        Self(Status::failed_precondition(message))
    }

    pub fn code(&self) -> Code {
        self.0.code()
    }
}

impl Error for Refused {}

impl fmt::Display for Refused {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", escaped(self.0.message()))?;
        if let Some(info) = self.0.get_details_error_info() {
            write!(formatter, " ({})", escaped(&info.reason))?;
        }
        if self.code() == Code::Unauthenticated {
            write!(formatter, ". Set SEMEL_TOKEN, or give --ledger-cert")?;
        }
        Ok(())
    }
}
