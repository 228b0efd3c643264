//! A reverse proxy that gives any HTTP API idempotency keys and rate limits.
//!
//! It knows nothing of the policy. Each request gets exactly one Reserve, whose outcome says
//! whether the upstream may see it.

mod address;
mod answer;
mod attempt;
mod auth;
mod buffer;
mod coding;
mod cors;
mod costs;
mod describe;
mod error;
mod exempt;
mod headers;
mod json;
mod key;
mod metrics;
mod path;
mod query;
mod relay;
mod replay;
mod request;
mod response_budget;
mod server;
mod socket;
mod sources;
mod statuses;
mod upload;
mod upstream;

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderName, Method, Uri};
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};
use ipnet::IpNet;
use tokio_util::task::TaskTracker;

use self::{
    auth::AuthService, metrics::Metrics, response_budget::ResponseBudget, upstream::Upstream,
};
pub use self::{
    cors::Origin,
    costs::is_cost_name,
    error::{ErrorFormat, ErrorStyle},
    key::KeySources,
    server::MAX_CONNECTIONS,
    sources::Sources,
    statuses::Statuses,
};
use crate::{client::Client, memory::Budget};

type Body = UnsyncBoxBody<Bytes, hyper::Error>;
type Response = http::Response<Body>;

/// The flags of `semel gateway`, which describe each.
pub struct Settings {
    pub upstream: Uri,
    pub auth_url: Option<Uri>,
    pub namespace: String,
    pub key: KeySources,
    pub scope: Sources,
    pub attributes: Vec<(String, Sources)>,
    pub costs: Vec<(String, Sources)>,
    pub trusted_proxies: Vec<IpNet>,
    pub allow_ambiguous_paths: bool,
    pub free_statuses: Statuses,
    pub abandon_statuses: Statuses,
    pub pass_when_down: Vec<Method>,
    pub errors: ErrorStyle,
    pub cors_origins: Vec<Origin>,
    pub max_body_bytes: usize,
    pub max_buffered_bytes: usize,
    pub client_timeout: Duration,
    pub upstream_timeout: Duration,
    pub drain_timeout: Duration,
}

impl Settings {
    fn all_sources(&self) -> impl Iterator<Item = &Sources> {
        let named = self.attributes.iter().chain(&self.costs);
        named.map(|(_, sources)| sources).chain([&self.scope, &self.key.0])
    }
}

pub struct Gateway {
    settings: Settings,
    ledger: Client,
    upstream: Upstream,
    auth: Option<AuthService>,
    /// The request headers that decide anything here.
    read_headers: Vec<HeaderName>,
    /// The budgets are apart, so that new requests cannot take the room that finished work needs.
    request_budget: Budget,
    response_budget: ResponseBudget,
    /// Connections, and the attempts that outlive them. A drain waits for all.
    tasks: TaskTracker,
    metrics: Metrics,
}

impl Gateway {
    /// Long enough to ride out a replica's restart; the end user's own retries do the rest.
    const RESEND_FOR: Duration = Duration::from_secs(2);

    pub fn new(settings: Settings, ledger: Client) -> anyhow::Result<Self> {
        let timeout = settings.upstream_timeout;
        let source_headers = settings.all_sources().flat_map(Sources::request_headers);
        Ok(Self {
            ledger: ledger.resend_for(Self::RESEND_FOR),
            upstream: Upstream::new(&settings.upstream, timeout)?,
            auth: settings
                .auth_url
                .as_ref()
                .map(|url| AuthService::new(url, timeout))
                .transpose()?,
            read_headers: source_headers.cloned().chain([headers::X_FORWARDED_FOR]).collect(),
            request_budget: Budget::new(settings.max_buffered_bytes / 2),
            response_budget: ResponseBudget::new(settings.max_buffered_bytes / 2),
            tasks: TaskTracker::new(),
            metrics: Metrics::new(),
            settings,
        })
    }
}

fn whole_body(bytes: impl Into<Bytes>) -> Body {
    http_body_util::Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}
