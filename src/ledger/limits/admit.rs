//! Admit, which charges the limits for a request that has no key.

use std::sync::Arc;

use bytes::Bytes;

use super::{
    demand::{Asked, Limits},
    meters::Reach,
    ticket::NewTicket,
};
use crate::{
    ledger::{
        Decision, Draft, Error, Namespaces, Nonce, Stop,
        request::{Endpoint, check},
    },
    policy::Namespace,
    proto,
};

pub struct Admit {
    limits: Limits,
    ticket: NewTicket,
    namespace: Arc<Namespace>,
}

pub struct Admitted {
    pub response: proto::AdmitResponse,
    /// The shadow limits that would have refused.
    pub shadowed: Vec<String>,
}

impl Admit {
    pub fn new(
        namespaces: &Namespaces,
        request: &proto::AdmitRequest,
        nonce: Nonce,
    ) -> Result<Self, Error> {
        let proto::AdmitRequest { namespace, scope, method, path, attributes, cost, costs, hold } =
            request;
        let (id, namespace) = namespaces.named(namespace)?;
        check::text("scope", scope)?;
        check::text("method", method)?;
        check::path("path", path)?;
        check::attributes("attributes", attributes)?;
        let hold = check::hold(*hold)?.unwrap_or(namespace.hold);
        let (endpoint, _) = Endpoint::of(namespace, method, path);
        let asked = Asked { scope, attributes, cost: *cost, costs };
        let limits = Limits::matching(namespace, &endpoint.target(namespace), &asked)?;
        check::at_most("path", limits.count(), check::MAX_RULES, "matching rules")?;
        let ticket = NewTicket::new(id, namespace, nonce, hold);
        Ok(Self { limits, ticket, namespace: namespace.clone() })
    }
}

impl Decision for Admit {
    type Answer = Admitted;

    fn roots(&self) -> Vec<Bytes> {
        self.limits.roots().collect()
    }

    fn decide(&self, draft: &mut Draft) -> Result<Admitted, Stop> {
        let mut meters = self.limits.read(draft)?;
        let mut response = proto::AdmitResponse::default();
        if let Some(refusal) = meters.refusal(Reach::Work) {
            (response.refusal, response.response) =
                refusal.render(&self.namespace.errors, meters.headers());
        } else {
            (response.ticket, response.hold) = self.ticket.issue(draft, &mut meters)?;
            response.admitted = true;
            response.headers = meters.headers();
        }
        response.usage = meters.usage();
        Ok(Admitted { response, shadowed: meters.shadowed })
    }

    /// A counter does not say who charged it, so deciding again could charge the call twice.
    fn is_repeatable(_: &Admitted) -> bool {
        false
    }
}
