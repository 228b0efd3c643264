//! TLS for the gRPC port, and the names in a client's certificate.

use std::{io, sync::Arc};

use anyhow::{Context, ensure};
use rustls::{
    RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use x509_parser::{extensions::GeneralName, parse_x509_certificate};

#[derive(Clone)]
pub struct Tls(TlsAcceptor);

/// The other end of a connection.
#[derive(Default)]
pub struct Peer {
    /// The names in the peer's certificate, which the client authority signed. The list is empty if
    /// the peer showed no certificate.
    pub names: Vec<String>,
}

impl Tls {
    pub fn from_pem(chain: &str, key: &str, client_ca: Option<&str>) -> anyhow::Result<Self> {
        let provider = CryptoProvider::get_default().expect("installed at start-up");
        let verifier = match client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(client_ca) => {
                let mut roots = RootCertStore::empty();
                for root in certificates(client_ca).context("the client authority is unusable")? {
                    roots.add(root).context("the client authority is unusable")?;
                }
                // Health needs no credential, so the handshake accepts a client without a
                // certificate. Each call is checked instead.
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                    .allow_unauthenticated()
                    .build()?
            }
        };
        let chain = certificates(chain).context("the certificate is unusable")?;
        // The parser's own error can quote the key.
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
            .ok()
            .context("the key file holds no unencrypted PEM private key")?;
        let mut config = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, key)
            .context("the certificate and its key do not make a pair")?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Self(Arc::new(config).into()))
    }

    pub(super) async fn accept(&self, tcp: TcpStream) -> io::Result<(TlsStream<TcpStream>, Peer)> {
        let stream = self.0.accept(tcp).await?;
        let leaf = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let names = leaf.and_then(names).unwrap_or_default();
        Ok((stream, Peer { names }))
    }
}

fn certificates(pem: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>()?;
    ensure!(!found.is_empty(), "the file holds no PEM certificate");
    Ok(found)
}

/// The DNS names and URIs of a certificate. Its common name counts only where it has neither.
fn names(certificate: &CertificateDer) -> Option<Vec<String>> {
    let (_, certificate) = parse_x509_certificate(certificate).ok()?;
    let alternatives = certificate.subject_alternative_name().ok()?;
    let mut names: Vec<_> = alternatives
        .iter()
        .flat_map(|extension| &extension.value.general_names)
        .filter_map(|name| match name {
            GeneralName::DNSName(name) | GeneralName::URI(name) => Some((*name).to_owned()),
            _ => None,
        })
        .collect();
    if names.is_empty() {
        names.push(certificate.subject().iter_common_name().next()?.as_str().ok()?.to_owned());
    }
    Some(names)
}
