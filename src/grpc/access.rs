//! Finds out who is calling.

use std::sync::{Arc, LazyLock};

use http::{HeaderMap, header::AUTHORIZATION};
use tokio::sync::watch;

use super::{caller::Caller, clients_file::Clients, tls::Peer};

/// Who is let in.
pub enum Access {
    Anyone,
    /// Anyone whose certificate the client authority signed.
    AnyCertificate,
    Clients(watch::Receiver<Clients>),
}

impl Access {
    /// Runs for each call, so that a client who is removed is refused on its open connections too.
    pub(super) fn authenticate(&self, headers: &HeaderMap, peer: &Peer) -> Option<Arc<Caller>> {
        static ANONYMOUS: LazyLock<Arc<Caller>> =
            LazyLock::new(|| Caller::unrestricted("anonymous"));

        match self {
            Self::Anyone => Some(ANONYMOUS.clone()),
            Self::AnyCertificate => Some(Caller::unrestricted(peer.names.first()?)),
            // A wrong token is refused even with a good certificate, which may belong to a proxy.
            Self::Clients(clients) => match headers.get(AUTHORIZATION) {
                Some(value) => clients.borrow().with_token(bearer_token(value.as_bytes())?),
                None => clients.borrow().with_certificate(&peer.names),
            },
        }
    }
}

/// What a stream showed when it opened. It is checked again whenever the clients file has changed.
pub(super) struct Credential {
    headers: HeaderMap,
    clients: Option<watch::Receiver<Clients>>,
    caller: Option<Arc<Caller>>,
}

impl Credential {
    pub fn new(access: &Access, all_headers: &HeaderMap) -> Self {
        let authorization = all_headers.get(AUTHORIZATION).cloned();
        let headers = authorization.into_iter().map(|value| (AUTHORIZATION, value)).collect();
        let clients =
            if let Access::Clients(clients) = access { Some(clients.clone()) } else { None };
        Self { headers, clients, caller: None }
    }

    pub fn caller(&mut self, access: &Access, peer: &Peer) -> Option<Arc<Caller>> {
        if let Some(clients) = &mut self.clients
            && clients.has_changed().unwrap_or(false)
        {
            clients.mark_unchanged();
            self.caller = None;
        }
        if self.caller.is_none() {
            self.caller = access.authenticate(&self.headers, peer);
        }
        self.caller.clone()
    }
}

fn bearer_token(authorization: &[u8]) -> Option<&[u8]> {
    const SCHEME: &[u8] = b"Bearer ";
    let (scheme, token) = authorization.split_at_checked(SCHEME.len())?;
    scheme.eq_ignore_ascii_case(SCHEME).then(|| token.trim_ascii())
}
