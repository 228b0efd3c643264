//! Where etcd is, and how to prove who we are.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use http::Uri;
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

use crate::store::pem::read_pem;

/// etcd hangs up on clients that ping more often than every 5 s, or with no call open.
const KEEP_ALIVE: Duration = Duration::from_secs(10);
const KEEP_ALIVE_TIMEOUT: Duration = Duration::from_secs(5);
/// h2 closes a connection whose unread small frames pass half its window, counting 256 bytes for
/// each. A watch on a busy ledger sends a frame for each write, so the default of 5 MiB is too
/// little. Memory stays bounded by each stream's own window.
const CONNECTION_WINDOW: u32 = 64 << 20;

/// This does not derive `Debug`, which would print the password.
#[derive(Clone, Default)]
pub struct EtcdSettings {
    /// Members of one cluster. A bare `host:port` uses TLS if `ca` or `identity` is set.
    pub endpoints: Vec<String>,
    /// Every key in etcd starts with this prefix and one slash.
    pub prefix: String,
    /// etcd's `--quota-backend-bytes`, which it reports itself only from 3.6.
    pub quota: Option<u64>,
    /// PEM certificates to trust instead of the system's.
    pub ca: Option<PathBuf>,
    /// A PEM client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// A user and password.
    pub login: Option<(String, String)>,
}

impl EtcdSettings {
    pub(super) fn check(&self) -> Result<()> {
        ensure!(!self.endpoints.is_empty(), "no etcd endpoint was given");
        if let Some((user, _)) = &self.login {
            ensure!(!user.is_empty(), "the etcd user's name is empty");
        }
        self.endpoints.iter().try_for_each(|url| self.endpoint(url).map(drop))
    }

    /// Reads the certificates afresh, so that a new connection uses renewed ones.
    pub(super) fn endpoint(&self, url: &str) -> Result<Endpoint> {
        let uri = self.uri(url.trim())?;
        let endpoint = Endpoint::from(uri.clone())
            .http2_keep_alive_interval(KEEP_ALIVE)
            .keep_alive_timeout(KEEP_ALIVE_TIMEOUT)
            .initial_connection_window_size(CONNECTION_WINDOW)
            // Frames still arrive for a watch that we have dropped. By default h2 counts each as an
            // error, and closes the connection after enough of them.
            .http2_max_local_error_reset_streams(None);
        if uri.scheme_str() == Some("http") {
            return Ok(endpoint);
        }
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        endpoint.tls_config(self.tls()?.domain_name(host)).with_context(|| match &self.identity {
            Some((certificate, key)) => {
                format!("cannot use {certificate:?} and {key:?} for TLS to {uri}")
            }
            None => format!("cannot set up TLS to {uri}"),
        })
    }

    fn uri(&self, url: &str) -> Result<Uri> {
        ensure!(!url.contains('@'), "an etcd endpoint cannot hold a user or password");
        let has_certificates = self.ca.is_some() || self.identity.is_some();
        let (scheme, address) =
            url.split_once("://").unwrap_or((if has_certificates { "https" } else { "http" }, url));
        let is_address = |uri: &Uri| {
            let (host, authority) = (uri.host(), uri.authority().map(|all| all.as_str()));
            let port_is_sound = uri.port().is_some() || host == authority;
            host != Some("") && port_is_sound && uri.path() == "/" && uri.query().is_none()
        };
        match (scheme, format!("{scheme}://{address}").parse().ok().filter(is_address)) {
            ("http", Some(_)) if has_certificates => {
                bail!("the etcd endpoint {url:?} must be https:// to use the certificates given")
            }
            ("http" | "https", Some(uri)) => Ok(uri),
            _ => {
                bail!("the etcd endpoint {url:?} is not like http://host:2379 or https://host:2379")
            }
        }
    }

    fn tls(&self) -> Result<ClientTlsConfig> {
        let tls = match &self.ca {
            Some(path) => {
                let pem = read_pem(path)?;
                let certificates = CertificateDer::pem_slice_iter(&pem).flatten();
                let (usable, _) = RootCertStore::empty().add_parsable_certificates(certificates);
                ensure!(usable > 0, "{path:?} holds no PEM certificate");
                ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem))
            }
            None => ClientTlsConfig::new().with_native_roots(),
        };
        Ok(match &self.identity {
            Some((certificate, key)) => {
                tls.identity(Identity::from_pem(read_pem(certificate)?, read_pem(key)?))
            }
            None => tls,
        })
    }
}
