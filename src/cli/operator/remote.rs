//! Calls the first replica that answers.

use std::{error::Error, fmt, num::NonZero, time::Duration};

use anyhow::Context;
use tonic::{
    Code, Request, Response, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::Channel,
};
use tonic_types::StatusExt;

use crate::cli::{connection::Connection, output::escaped};

/// Longer than the ledger takes to give up on its store.
const PATIENCE: Duration = Duration::from_secs(20);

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
            // Only a failure of the connection has a source.
            let status = match std::iter::successors(status.source(), |e| (*e).source()).last() {
                Some(cause) => Status::unavailable(format!("cannot reach {url}: {cause}")),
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

#[derive(Clone, Copy, clap::Args)]
pub struct Paging {
    /// Stop after this many
    #[arg(long, value_name = "COUNT", default_value = "1000")]
    limit: NonZero<usize>,
}

impl Paging {
    /// Follows page tokens. Also says whether it reached the end.
    pub async fn collect<T>(
        self,
        mut page: impl AsyncFnMut(String) -> Result<(Vec<T>, String), Refused>,
    ) -> Result<(Vec<T>, bool), Refused> {
        let limit = self.limit.get();
        let (mut items, mut token) = page(String::new()).await?;
        while !token.is_empty() && items.len() <= limit {
            let (more, next) = page(token).await?;
            items.extend(more);
            token = next;
        }
        let complete = items.len() <= limit;
        if !complete {
            items.truncate(limit);
            eprintln!("Showing only the first {limit}: raise --limit for more.");
        }
        Ok((items, complete))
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

/// A call's failure, worded for a person.
#[derive(Debug)]
pub struct Refused(Status);

impl Refused {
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
