//! `semel gateway`.

use std::{collections::BTreeSet, net::SocketAddr, time::Duration};

use anyhow::ensure;
use clap::builder::{BoolishValueParser, NonEmptyStringValueParser};
use http::{HeaderName, Method, Uri};
use ipnet::IpNet;
use tokio::sync::watch;

use super::{
    connection::Connection,
    process::{listen, raise_open_files_limit, shutdown_signal},
};
use crate::{
    client::Client,
    gateway::{
        ErrorFormat, ErrorStyle, Gateway, KeySources, MAX_CONNECTIONS, Origin, Settings, Sources,
        Statuses, is_cost_name,
    },
    telemetry,
};

/// Each half of the budget must hold the largest response that can be kept.
const MIN_BUFFERED_BYTES: usize = 4 << 20;

#[derive(clap::Args)]
#[command(after_help = "SOURCES is a comma-separated list, of which the first present wins: \
    header:NAME, cookie:NAME, query:NAME, json:POINTER, length:POINTER, auth:HEADER, \
    address, const:TEXT.")]
pub struct Args {
    /// Where to serve the API
    #[arg(long, env = "SEMEL_LISTEN", value_name = "ADDRESS", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,

    /// Where to serve /livez, /readyz and /metrics
    #[arg(
        long,
        env = "SEMEL_OPS_LISTEN",
        value_name = "ADDRESS",
        default_value = "127.0.0.1:9465"
    )]
    ops_listen: SocketAddr,

    /// The API behind the gateway, such as http://127.0.0.1:3000
    #[arg(long, env = "SEMEL_UPSTREAM", value_name = "URL", value_parser = origin)]
    upstream: Uri,

    /// The namespace of the ledger's policy that applies
    #[arg(long, env = "SEMEL_NAMESPACE", value_name = "NAME", default_value = "default")]
    namespace: String,

    /// The header that holds the key
    #[arg(long, env = "SEMEL_KEY_HEADER", value_name = "NAME", default_value = "Idempotency-Key")]
    key_header: HeaderName,

    /// Where the key is, in place of --key-header. For example json:/id
    #[arg(long, env = "SEMEL_KEY", value_name = "SOURCES", conflicts_with = "key_header")]
    key: Option<KeySources>,

    /// Whose key it is. A request with no scope gets 401
    #[arg(long, env = "SEMEL_SCOPE", value_name = "SOURCES")]
    scope: Sources,

    /// An attribute for limits and ceilings. Repeat the flag, or separate several with `;`
    #[arg(long, env = "SEMEL_ATTRIBUTE", value_name = "NAME=SOURCES")]
    #[arg(value_delimiter = ';', value_parser = attribute)]
    attribute: Vec<(String, Sources)>,

    /// An estimate for limits with that named cost. Repeat the flag, or separate several with `;`
    #[arg(long, env = "SEMEL_COST", value_name = "NAME=SOURCES")]
    #[arg(value_delimiter = ';', value_parser = cost)]
    cost: Vec<(String, Sources)>,

    /// The API's auth service, asked about every request before the ledger is
    #[arg(long, env = "SEMEL_AUTH_URL", value_name = "URL", value_parser = url)]
    auth_url: Option<Uri>,

    /// The proxies whose X-Forwarded-For the source `address` believes
    #[arg(long, env = "SEMEL_TRUSTED_PROXIES", value_name = "CIDR[,CIDR]")]
    #[arg(value_delimiter = ',', value_parser = network)]
    trusted_proxies: Vec<IpNet>,

    /// Let through paths with `//`, `;`, `\`, `%2F` or `?_method=`, if the API takes them literally
    #[arg(long, env = "SEMEL_ALLOW_AMBIGUOUS_PATHS", value_parser = BoolishValueParser::new())]
    allow_ambiguous_paths: bool,

    /// The upstream's statuses that mean it did nothing. They free the key
    #[arg(long, env = "SEMEL_FREE_STATUSES", value_name = "STATUSES")]
    #[arg(default_value = "307,308,401,403,408,425,429")]
    free_statuses: Statuses,

    /// Of the others, those that leave it unknown what it did. All the rest are committed
    #[arg(long, env = "SEMEL_ABANDON_STATUSES", value_name = "STATUSES", default_value = "5xx")]
    abandon_statuses: Statuses,

    /// While the ledger is down, pass requests with these methods and no key, without limits
    #[arg(long, env = "SEMEL_PASS_WHEN_DOWN", value_name = "METHOD[,METHOD]")]
    #[arg(value_delimiter = ',', value_parser = method)]
    pass_when_down: Vec<Method>,

    /// The format of the gateway's own errors. Match the policy's `errors.format`
    #[arg(long, env = "SEMEL_ERROR_FORMAT", value_name = "FORMAT", default_value = "envelope")]
    error_format: ErrorFormat,

    /// The `type` of those errors in the format `problem`. Match the policy's `errors.type`
    #[arg(long, env = "SEMEL_PROBLEM_TYPE", value_name = "URI", default_value = "about:blank")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    problem_type: String,

    /// A header that tells SDKs whether to retry those errors. Match `errors.retry_header`
    #[arg(long, env = "SEMEL_RETRY_HEADER", value_name = "NAME")]
    retry_header: Option<HeaderName>,

    /// The origins whose pages may read Semel's refusals and headers, or *
    #[arg(long, env = "SEMEL_CORS_ORIGINS", value_name = "ORIGINS", value_delimiter = ',')]
    cors_origins: Vec<Origin>,

    /// The largest body of a request with a key
    #[arg(long, env = "SEMEL_MAX_BODY_BYTES", value_name = "BYTES", default_value_t = 10 << 20)]
    max_body_bytes: usize,

    /// The most memory for bodies: half for requests, half for responses
    #[arg(long, env = "SEMEL_MAX_BUFFERED_BYTES", value_name = "BYTES")]
    #[arg(default_value_t = 256 << 20)]
    max_buffered_bytes: usize,

    /// How long a client may idle, take over a request's head or body, or leave a response unread
    #[arg(long, env = "SEMEL_CLIENT_TIMEOUT", value_name = "TIME", default_value = "75s")]
    #[arg(value_parser = timeout)]
    client_timeout: Duration,

    /// How long the upstream and the auth service have to answer
    #[arg(long, env = "SEMEL_UPSTREAM_TIMEOUT", value_name = "TIME", default_value = "60s")]
    #[arg(value_parser = timeout)]
    upstream_timeout: Duration,

    /// How long requests under way have to finish after SIGTERM
    #[arg(long, env = "SEMEL_DRAIN_TIMEOUT", value_name = "TIME", default_value = "75s")]
    #[arg(value_parser = timeout)]
    drain_timeout: Duration,

    /// Send the ledger unary calls, for a proxy that should balance each call
    #[arg(long, env = "SEMEL_NO_LEDGER_STREAM", value_parser = BoolishValueParser::new())]
    no_ledger_stream: bool,

    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    args.check()?;
    let telemetry = telemetry::init("semel-gateway")?;
    let shutdown = shutdown_signal()?;
    // Each client's connection may need a second connection, to the API.
    raise_open_files_limit(MAX_CONNECTIONS, 2);

    let mut ledger =
        Client::from_channels(args.connection.channels()?)?.use_stream(!args.no_ledger_stream);
    if let Some(token) = args.connection.token() {
        ledger = ledger.token(token)?;
    }
    let (address, ops_address) = (args.listen, args.ops_listen);
    let gateway = Gateway::new(args.into_settings(), ledger)?;
    let listener = listen("HTTP", address)?;

    // The gateway is ready even while the ledger is down, because taking every pod out of service
    // would help nobody.
    let (ready, readiness) = watch::channel(true);
    telemetry.serve_ops(listen("ops", ops_address)?, readiness);
    let stop = async {
        shutdown.await;
        ready.send_replace(false);
    };
    gateway.serve(listener, stop).await;
    Ok(())
}

impl Args {
    fn check(&self) -> anyhow::Result<()> {
        let mut reads_auth_reply = self.scope.reads_auth_reply()
            || self.key.as_ref().is_some_and(|key| key.0.reads_auth_reply());
        for (flag, named) in [("--attribute", &self.attribute), ("--cost", &self.cost)] {
            let mut names = BTreeSet::new();
            for (name, sources) in named {
                ensure!(names.insert(name), "{flag} {name} is given twice");
                reads_auth_reply |= sources.reads_auth_reply();
            }
        }
        ensure!(!reads_auth_reply || self.auth_url.is_some(), "an auth: source needs --auth-url");
        let least = self.max_body_bytes.saturating_mul(2).max(MIN_BUFFERED_BYTES);
        ensure!(
            self.max_buffered_bytes >= least,
            "--max-buffered-bytes must be at least {least}: 4 MiB, and twice --max-body-bytes"
        );
        Ok(())
    }

    fn into_settings(self) -> Settings {
        Settings {
            upstream: self.upstream,
            auth_url: self.auth_url,
            namespace: self.namespace,
            key: self.key.unwrap_or_else(|| KeySources::header(self.key_header)),
            scope: self.scope,
            attributes: self.attribute,
            costs: self.cost,
            trusted_proxies: self.trusted_proxies,
            allow_ambiguous_paths: self.allow_ambiguous_paths,
            free_statuses: self.free_statuses,
            abandon_statuses: self.abandon_statuses,
            pass_when_down: self.pass_when_down,
            errors: ErrorStyle {
                format: self.error_format,
                problem_type: self.problem_type,
                retry_header: self.retry_header,
            },
            cors_origins: self.cors_origins,
            max_body_bytes: self.max_body_bytes,
            max_buffered_bytes: self.max_buffered_bytes,
            client_timeout: self.client_timeout,
            upstream_timeout: self.upstream_timeout,
            drain_timeout: self.drain_timeout,
        }
    }
}

fn url(text: &str) -> anyhow::Result<Uri> {
    let url: Uri = text.parse()?;
    ensure!(
        matches!(url.scheme_str(), Some("http" | "https")),
        "start it with http:// or https://"
    );
    Ok(url)
}

fn origin(text: &str) -> anyhow::Result<Uri> {
    let url = url(text)?;
    ensure!(url.path() == "/" && url.query().is_none(), "give no path: requests keep their own");
    Ok(url)
}

fn attribute(text: &str) -> Result<(String, Sources), String> {
    match text.trim().split_once('=') {
        Some((name, sources)) if !name.is_empty() => Ok((name.into(), sources.parse()?)),
        _ => Err("write it as NAME=SOURCES, such as amount=json:/amount".into()),
    }
}

fn cost(text: &str) -> Result<(String, Sources), String> {
    match text.trim().split_once('=') {
        Some((name, sources)) if is_cost_name(name) => Ok((name.into(), sources.parse()?)),
        _ => Err("write it as NAME=SOURCES, such as tokens=json:/max_tokens, \
                  with a name of up to 64 of A-Z a-z 0-9 _ . -"
            .into()),
    }
}

fn method(text: &str) -> anyhow::Result<Method> {
    Ok(text.trim().to_uppercase().parse()?)
}

fn network(text: &str) -> Result<IpNet, std::net::AddrParseError> {
    text.trim().parse().or_else(|_| text.trim().parse::<std::net::IpAddr>().map(IpNet::from))
}

fn timeout(text: &str) -> anyhow::Result<Duration> {
    let timeout = super::duration::parse(text)?;
    ensure!(
        !timeout.is_zero() && timeout <= Duration::from_hours(24),
        "it must be from 1ms to 24h"
    );
    Ok(timeout)
}
