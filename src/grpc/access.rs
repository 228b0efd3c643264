//! Who is calling, and what they may do.

use std::sync::{Arc, LazyLock};

use http::{HeaderMap, header::AUTHORIZATION};
use tokio::sync::watch;

use super::{Clients, tls::Peer};
use crate::ledger::NamespaceId;

#[derive(Debug)]
pub struct Caller {
    pub(super) name: String,
    /// `None` allows them all.
    pub(super) namespaces: Option<Vec<NamespaceId>>,
    pub(super) admin: bool,
}

impl Caller {
    /// Where there is no clients file, whoever is let in may do everything.
    pub(super) fn unrestricted(name: &str) -> Arc<Self> {
        Arc::new(Self { name: name.to_owned(), namespaces: None, admin: true })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn may_use(&self, namespace: NamespaceId) -> bool {
        self.namespaces.as_ref().is_none_or(|allowed| allowed.contains(&namespace))
    }

    pub fn is_admin(&self) -> bool {
        self.admin
    }
}

/// Who is let in.
pub enum Access {
    Anyone,
    /// Anyone whose certificate the client authority signed.
    AnyCertificate,
    Clients(watch::Receiver<Clients>),
}

impl Access {
    /// Decided for each call, so that a client who is removed loses its open connections too.
    pub(super) fn authenticate(&self, headers: &HeaderMap, peer: &Peer) -> Option<Arc<Caller>> {
        static ANONYMOUS: LazyLock<Arc<Caller>> =
            LazyLock::new(|| Caller::unrestricted("anonymous"));

        match self {
            Self::Anyone => Some(ANONYMOUS.clone()),
            Self::AnyCertificate => Some(Caller::unrestricted(peer.names.first()?)),
            // A wrong token is refused whatever the certificate, which may be a proxy's.
            Self::Clients(clients) => match headers.get(AUTHORIZATION) {
                Some(value) => clients.borrow().with_token(bearer_token(value.as_bytes())?),
                None => clients.borrow().with_certificate(&peer.names),
            },
        }
    }
}

fn bearer_token(authorization: &[u8]) -> Option<&[u8]> {
    const SCHEME: &[u8] = b"Bearer ";
    let (scheme, token) = authorization.split_at_checked(SCHEME.len())?;
    scheme.eq_ignore_ascii_case(SCHEME).then(|| token.trim_ascii())
}
