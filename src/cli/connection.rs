//! The flags for reaching a ledger.

use std::path::PathBuf;

use tonic::transport::{Certificate, Channel, ClientTlsConfig, Identity};

use super::reload::read_text;
use crate::client;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Reaching the ledger")]
pub struct Connection {
    /// The ledger's replicas, or one address in front of them
    #[arg(
        long,
        env = "SEMEL_LEDGER",
        value_name = "URL[,URL]",
        value_delimiter = ',',
        default_value = "http://127.0.0.1:50051"
    )]
    pub ledger: Vec<String>,

    /// A token from `semel token`. Prefer the variable: other users can see flags
    #[arg(long, env = "SEMEL_TOKEN", hide_env_values = true)]
    token: Option<String>,

    /// The authority that signed the ledger's certificate [default: the system's]
    #[arg(long, env = "SEMEL_LEDGER_CA", value_name = "FILE")]
    ledger_ca: Option<PathBuf>,

    /// A client certificate to show the ledger
    #[arg(long, env = "SEMEL_LEDGER_CERT", value_name = "FILE", requires = "ledger_key")]
    ledger_cert: Option<PathBuf>,

    /// That certificate's private key
    #[arg(long, env = "SEMEL_LEDGER_KEY", value_name = "FILE", requires = "ledger_cert")]
    ledger_key: Option<PathBuf>,
}

impl Connection {
    /// One channel for each URL, which connects on first use and again after a failure.
    pub fn channels(&self) -> anyhow::Result<Vec<Channel>> {
        let has_files = self.ledger_ca.is_some() || self.ledger_cert.is_some();
        let tls = has_files.then(|| self.tls()).transpose()?;
        self.ledger
            .iter()
            .map(|url| Ok(client::internal::channel(url.trim(), tls.as_ref())?))
            .collect()
    }

    /// The bearer token, without the line ending that a file or a Secret may have added.
    pub fn token(&self) -> Option<&str> {
        self.token.as_deref().map(str::trim).filter(|token| !token.is_empty())
    }

    fn tls(&self) -> anyhow::Result<ClientTlsConfig> {
        let tls = match &self.ledger_ca {
            Some(ca) => {
                ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read_text(ca)?))
            }
            None => ClientTlsConfig::new().with_native_roots(),
        };
        Ok(match self.ledger_cert.as_ref().zip(self.ledger_key.as_ref()) {
            Some((cert, key)) => {
                tls.identity(Identity::from_pem(read_text(cert)?, read_text(key)?))
            }
            None => tls,
        })
    }
}
