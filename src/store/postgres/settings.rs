//! Where PostgreSQL is: a connection URL as libpq reads it, and the ledger's place there.

use std::fmt;
use std::mem::take;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, SslNegotiation};

use super::tls::{Mode, Tls};

const DEFAULT_PORT: u16 = 5432;
/// Often enough that a firewall does not forget an idle connection.
const KEEP_ALIVE: Duration = Duration::from_secs(30);
/// What providers put in their URLs for other drivers, and what Semel decides for itself.
const IGNORED_PARAMETERS: [&str; 19] = [
    "client_encoding",
    "connect_timeout",
    "connection_limit",
    "fallback_application_name",
    "gssencmode",
    "keepalives",
    "keepalives_count",
    "keepalives_idle",
    "keepalives_interval",
    "load_balance_hosts",
    "pgbouncer",
    "pool_timeout",
    "schema",
    "sslcompression",
    "sslsni",
    "supa",
    "target_session_attrs",
    "tcp_user_timeout",
    "uselibpqcompat",
];
/// libpq's variables, and the parameters for which they are the defaults.
const VARIABLES: [(&str, &str); 5] = [
    ("PGPASSWORD", "password"),
    ("PGSSLMODE", "sslmode"),
    ("PGSSLROOTCERT", "sslrootcert"),
    ("PGSSLCERT", "sslcert"),
    ("PGSSLKEY", "sslkey"),
];
/// No message about a URL quotes it, because a slip can put the password in any part.
const ESCAPING_HINT: &str = "percent-encode any of @ : / ? & % in the password";

/// Has no `Debug`, and shows no password.
#[derive(Clone)]
pub struct PostgresSettings {
    pub(super) hosts: Vec<Host>,
    /// Everything about a connection but its host and its TLS.
    pub(super) login: Config,
    pub(super) tls: Tls,
    pub(super) schema: String,
    pub quota: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    /// A name, an address, or the folder of a Unix socket.
    pub name: String,
    pub port: u16,
}

impl PostgresSettings {
    pub fn new(url: &str, schema: &str, quota: Option<u64>) -> Result<Self> {
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "_-".contains(letter);
        ensure!(
            (1..=63).contains(&schema.len()) && schema.chars().all(is_plain),
            "the PostgreSQL schema {schema:?} is not 1 to 63 letters, digits, _ and -"
        );
        let mut login = Config::new();
        login.application_name("semel").keepalives_idle(KEEP_ALIVE);
        let (hosts, tls, schema) = (Vec::new(), Tls::default(), schema.into());
        let mut settings = Self { hosts, login, tls, schema, quota };
        for (variable, name) in VARIABLES {
            if let Some(value) = std::env::var(variable).ok().filter(|value| !value.is_empty()) {
                settings.set(name, &value).with_context(|| format!("cannot use {variable}"))?;
            }
        }
        settings.read_url(url).context("cannot use the PostgreSQL URL")?;
        Ok(settings)
    }

    fn read_url(&mut self, url: &str) -> Result<()> {
        let url = url.trim_start_matches('\u{feff}').trim();
        let rest = ["postgres://", "postgresql://"].iter().find_map(|it| url.strip_prefix(it));
        let rest = rest.context("it is not like postgres://user:password@host:5432/database")?;
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
        let (credentials, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let pairs = query.split('&').filter(|pair| !pair.is_empty());
        let mut pairs: Vec<_> = pairs.map(|it| it.split_once('=').unwrap_or((it, ""))).collect();
        // A password with a bare / or ? would otherwise be shown as a host, a database or a name.
        let is_cut = database.contains('@') || pairs.iter().any(|(name, _)| name.contains('@'));
        ensure!(!is_cut, "it has an @ after the host: {ESCAPING_HINT}");

        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        for (name, value) in [("user", user), ("password", password), ("dbname", database)] {
            if !value.is_empty() {
                self.set(name, &decode(value)?)?;
            }
        }
        let hosts = hosts.split(',').filter(|host| !host.is_empty());
        self.hosts = hosts.map(Host::parse).collect::<Result<_>>()?;

        // Ports belong to hosts, whichever is written first.
        pairs.sort_by_key(|(name, _)| *name == "port");
        for (name, value) in pairs {
            self.set(name, &decode(value)?)?;
        }
        ensure!(self.hosts.iter().any(|host| !host.name.is_empty()), "it names no host");
        Ok(())
    }

    fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let file = || Some(PathBuf::from(value));
        match (name, value) {
            ("user", _) => _ = self.login.user(value),
            ("password", _) => _ = self.login.password(value),
            ("dbname", _) => _ = self.login.dbname(value),
            ("options", _) => _ = self.login.options(value),
            ("application_name", _) => _ = self.login.application_name(value),
            ("host", _) => {
                // As in libpq, the ports that stand before the database's name still apply.
                let mut ports = take(&mut self.hosts).into_iter().map(|it| it.port).cycle();
                let host = |name: &str| Host {
                    name: name.into(),
                    port: ports.next().unwrap_or(DEFAULT_PORT),
                };
                self.hosts = value.split(',').map(host).collect();
            }
            ("port", _) => {
                for (host, port) in self.hosts.iter_mut().zip(value.split(',').cycle()) {
                    host.port = parse_port(port)?;
                }
            }
            ("sslmode", _) => self.tls.mode = Some(value.parse()?),
            ("ssl", "true") => {
                let is_strict = |mode: &Mode| !matches!(mode, Mode::Disable | Mode::Prefer);
                self.tls.mode = self.tls.mode.filter(is_strict).or(Some(Mode::Require));
            }
            ("sslrootcert", _) => self.tls.authorities = file(),
            ("sslcert", _) => self.tls.certificate = file(),
            ("sslkey", _) => self.tls.key = file(),
            ("sslnegotiation", "postgres") | ("channel_binding", "prefer") => {}
            ("sslnegotiation", "direct") => _ = self.login.ssl_negotiation(SslNegotiation::Direct),
            ("channel_binding", "disable") => {
                self.login.channel_binding(ChannelBinding::Disable);
            }
            ("channel_binding", "require") => {
                self.login.channel_binding(ChannelBinding::Require);
            }
            ("ssl" | "sslnegotiation" | "channel_binding", _) => {
                bail!("its {name} has an unknown value")
            }
            _ if IGNORED_PARAMETERS.contains(&name) => {}
            // This could be the rest of a password that was given as a parameter.
            (_, "") => bail!("one of its parameters has no value: {ESCAPING_HINT}"),
            _ if could_be_a_parameter(name) && !value.contains('@') => {
                bail!("Semel does not know its parameter {name:?}")
            }
            _ => bail!("Semel does not know one of its parameters: {ESCAPING_HINT}"),
        }
        Ok(())
    }
}

impl Host {
    fn parse(text: &str) -> Result<Self> {
        let (name, port) = match text.rsplit_once(':') {
            Some((name, port)) if !text.ends_with(']') => (name, parse_port(port)?),
            _ => (text, DEFAULT_PORT),
        };
        Ok(Self { name: decode(name.trim_matches(['[', ']']))?, port })
    }

    pub fn is_socket(&self) -> bool {
        self.name.starts_with('/')
    }
}

/// Any other name may be part of a password, so no message quotes it.
fn could_be_a_parameter(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|letter| matches!(letter, 'a'..='z' | '_'))
}

fn parse_port(text: &str) -> Result<u16> {
    text.parse().map_err(|_| anyhow!("a port is not a number up to 65535: {ESCAPING_HINT}"))
}

fn decode(text: &str) -> Result<String> {
    let decoded = percent_decode_str(text).decode_utf8();
    Ok(decoded.map_err(|_| anyhow!("it has an escape that is not UTF-8: {ESCAPING_HINT}"))?.into())
}

impl fmt::Display for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self { name, port } if name.contains(':') => write!(formatter, "[{name}]:{port}"),
            Self { name, port } => write!(formatter, "{name}:{port}"),
        }
    }
}

impl fmt::Display for PostgresSettings {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts: Vec<_> = self.hosts.iter().map(Host::to_string).collect();
        write!(formatter, "PostgreSQL at {}", hosts.join(","))?;
        if let Some(database) = self.login.get_dbname() {
            write!(formatter, ", database {database}")?;
        }
        write!(formatter, ", schema {}", self.schema)
    }
}
