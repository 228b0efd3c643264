//! libpq's TLS modes, on rustls.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use hyper_rustls::ConfigBuilderExt;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::store::pem::read_pem;

/// The URL's `sslmode`, `sslrootcert`, `sslcert` and `sslkey`.
#[derive(Clone, Default)]
pub struct Tls {
    pub mode: Option<Mode>,
    pub authorities: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl FromStr for Mode {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match text {
            "disable" => Self::Disable,
            "allow" | "prefer" => Self::Prefer,
            "require" | "no-verify" => Self::Require,
            "verify-ca" => Self::VerifyCa,
            "verify-full" => Self::VerifyFull,
            _ => bail!("its sslmode is not disable, prefer, require, verify-ca or verify-full"),
        })
    }
}

impl Tls {
    pub fn negotiation(&self) -> SslMode {
        match self.effective_mode() {
            Mode::Disable => SslMode::Disable,
            Mode::Prefer => SslMode::Prefer,
            Mode::Require | Mode::VerifyCa | Mode::VerifyFull => SslMode::Require,
        }
    }

    /// Reads the files afresh, so that a new connection uses renewed certificates.
    pub fn connector(&self) -> Result<MakeRustlsConnect> {
        #[expect(
            deprecated,
            reason = "unit tests install no provider, and this finds ring for them"
        )]
        let builder = ClientConfig::builder();
        let algorithms = builder.crypto_provider().signature_verification_algorithms;
        let builder = match (self.effective_mode(), self.own_authorities()?) {
            (Mode::VerifyFull, Some(roots)) => builder.with_root_certificates(roots),
            (Mode::VerifyFull, None) => {
                builder.with_native_roots().context("cannot load the system's authorities")?
            }
            (Mode::VerifyCa, None) => bail!("sslmode=verify-ca needs sslrootcert=FILE"),
            (_, roots) => {
                let verifier = Arc::new(AnyName { roots, algorithms });
                builder.dangerous().with_custom_certificate_verifier(verifier)
            }
        };
        let mut config = match (&self.certificate, &self.key) {
            (None, None) => builder.with_no_client_auth(),
            (Some(certificate), Some(key)) => {
                let private = PrivateKeyDer::from_pem_slice(&read_pem(key)?)
                    .map_err(|_| anyhow!("{key:?} holds no PEM private key"))?;
                builder
                    .with_client_auth_cert(certificates(certificate)?, private)
                    .with_context(|| format!("cannot use {certificate:?} with {key:?}"))?
            }
            _ => bail!("sslcert and sslkey must be given together"),
        };
        // `sslnegotiation=direct` needs this.
        config.alpn_protocols = vec![b"postgresql".into()];
        Ok(MakeRustlsConnect::new(config))
    }

    /// Anyone can get a certificate from the system's authorities, so with those the name counts.
    fn effective_mode(&self) -> Mode {
        if self.trusts_system() { Mode::VerifyFull } else { self.mode.unwrap_or(Mode::Prefer) }
    }

    fn trusts_system(&self) -> bool {
        self.authorities.as_deref() == Some(Path::new("system"))
    }

    fn own_authorities(&self) -> Result<Option<RootCertStore>> {
        let Some(path) = self.authorities.as_ref().filter(|_| !self.trusts_system()) else {
            return Ok(None);
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates(path)?);
        Ok(Some(roots))
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(&read_pem(path)?).flatten().collect();
    ensure!(!found.is_empty(), "{path:?} holds no PEM certificate");
    Ok(found)
}

/// Accepts a certificate for any host: from these authorities, or from anyone if there are none.
#[derive(Debug)]
struct AnyName {
    roots: Option<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let (parsed, all) = (ParsedCertificate::try_from(certificate)?, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, all)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
