//! The flags of `semel serve` that keep callers out and data secret.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::{Context, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use clap::builder::BoolishValueParser;
use tokio::sync::watch;

use super::reload::{File, follow};
use crate::grpc::{Access, Clients, Tls};

pub type EncryptionKeys = Vec<[u8; 32]>;

#[derive(clap::Args)]
#[command(next_help_heading = "Security (each file reloads when it changes)")]
pub struct Security {
    /// Who may call, by token or certificate. `semel token` makes an entry
    #[arg(long, env = "SEMEL_CLIENTS", value_name = "FILE")]
    clients: Option<PathBuf>,

    /// Serve beyond loopback without --clients
    #[arg(long, env = "SEMEL_ALLOW_ANONYMOUS", value_parser = BoolishValueParser::new())]
    allow_anonymous: bool,

    /// The certificate chain to serve gRPC with, in PEM
    #[arg(long, env = "SEMEL_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// That certificate's private key
    #[arg(long, env = "SEMEL_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// The authority that signs clients' certificates
    #[arg(long, env = "SEMEL_TLS_CLIENT_CA", value_name = "FILE", requires = "tls_cert")]
    tls_client_ca: Option<PathBuf>,

    /// Keys that encrypt the store's values, one a line, from `openssl rand -base64 32`. The first
    /// encrypts; all decrypt
    #[arg(long, env = "SEMEL_ENCRYPTION_KEYS", value_name = "FILE")]
    encryption_keys: Option<PathBuf>,
}

impl Security {
    pub fn access(&self, address: SocketAddr) -> anyhow::Result<Access> {
        let is_exposed = !address.ip().to_canonical().is_loopback();
        if let Some(path) = &self.clients {
            if is_exposed && self.tls_cert.is_none() {
                tracing::warn!("tokens cross the network in the clear: there is no --tls-cert");
            }
            let has_client_ca = self.tls_client_ca.is_some();
            let parse = move |files: &[File]| {
                let clients = Clients::parse(&files[0].text).context(names(files))?;
                if clients.has_certificates() && !has_client_ca {
                    tracing::warn!("no `certificate` client can call: there is no --tls-client-ca");
                }
                Ok(clients)
            };
            return follow("clients", &[path], parse).map(Access::Clients);
        }
        ensure!(
            !is_exposed || self.allow_anonymous,
            "--listen {address} is not a loopback address, and nothing says who may call. Give \
             --clients FILE (see `semel token --help`), or --allow-anonymous to let whoever \
             connects read and change every record"
        );
        Ok(if self.tls_client_ca.is_some() { Access::AnyCertificate } else { Access::Anyone })
    }

    pub fn tls(&self) -> anyhow::Result<Option<watch::Receiver<Tls>>> {
        let paths = [&self.tls_cert, &self.tls_key, &self.tls_client_ca];
        let paths: Vec<_> = paths.into_iter().filter_map(Option::as_deref).collect();
        let parse = |files: &[File]| {
            let client_ca = files.get(2).map(|file| file.text.as_str());
            Tls::from_pem(&files[0].text, &files[1].text, client_ca).context(names(files))
        };
        (!paths.is_empty()).then(|| follow("tls", &paths, parse)).transpose()
    }

    pub fn encryption_keys(&self) -> anyhow::Result<Option<watch::Receiver<EncryptionKeys>>> {
        let Some(path) = &self.encryption_keys else { return Ok(None) };
        let parse = |files: &[File]| parse_keys(&files[0].text).context(names(files));
        follow("encryption_keys", &[path], parse).map(Some)
    }

    /// What grpcurl needs to get in.
    pub fn grpcurl_flags(&self) -> String {
        let transport = if self.tls_cert.is_some() { "-cacert ca.pem" } else { "-plaintext" };
        let credential = match (&self.clients, &self.tls_client_ca) {
            (Some(_), _) => r#" -H "authorization: Bearer $SEMEL_TOKEN""#,
            (None, Some(_)) => " -cert client.pem -key client-key.pem",
            (None, None) => "",
        };
        format!("{transport}{credential}")
    }
}

fn names(files: &[File]) -> String {
    files.iter().map(|file| file.name.as_str()).collect::<Vec<_>>().join(", ")
}

fn parse_keys(text: &str) -> anyhow::Result<EncryptionKeys> {
    let mut keys = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        let line = line.split('#').next().unwrap_or_default().trim();
        if !line.is_empty() {
            // The decoders' own errors quote the key.
            let bytes = hex::decode(line).ok().or_else(|| BASE64_STANDARD.decode(line).ok());
            keys.push(
                bytes.and_then(|bytes| bytes.try_into().ok()).with_context(|| {
                    format!("line {number}: a key is 32 bytes in base64 or hex")
                })?,
            );
        }
    }
    // Otherwise a truncated file would quietly turn encryption off.
    ensure!(!keys.is_empty(), "it has no key; `openssl rand -base64 32` makes one");
    Ok(keys)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_keep_their_order() {
        let (new, old) = (BASE64_STANDARD.encode([1; 32]), hex::encode([2; 32]));
        let text = format!("# Newest first\r\n{new} # May\r\n\r\n  {old}");
        assert_eq!(parse_keys(&text).unwrap(), [[1; 32], [2; 32]]);
    }

    #[test]
    fn a_bad_key_is_located_and_not_shown() {
        let error = parse_keys(&format!("\n{}", BASE64_STANDARD.encode([1; 16]))).unwrap_err();
        assert_eq!(format!("{error:#}"), "line 2: a key is 32 bytes in base64 or hex");
        assert!(parse_keys("# none\n").unwrap_err().to_string().contains("no key"));
    }
}
