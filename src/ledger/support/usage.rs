//! GetUsage and ResetUsage.

use bytes::Bytes;

use super::rule::Rule;
use crate::{
    ledger::{Decision, Draft, Error, Namespaces, Stop, counter, quotas::Share, request::check},
    policy::SCOPE,
    proto,
};

/// Reads one rule's usage. A namespace may have more rules than fit in a step, so GetUsage makes a
/// decision of each.
pub struct ReadUsage(Rule);

impl ReadUsage {
    pub fn all(
        namespaces: &Namespaces,
        request: &proto::GetUsageRequest,
    ) -> Result<Vec<Self>, Error> {
        let proto::GetUsageRequest { namespace, scope, attributes } = request;
        let (_, namespace) = namespaces.named(namespace)?;
        check::text("scope", scope)?;
        check::attributes("attributes", attributes)?;
        let is_given = |name: &String| match name.as_str() {
            SCOPE => !scope.is_empty(),
            name => attributes.get(name).is_some_and(|value| !value.is_empty()),
        };
        let limits = (namespace.limits.iter())
            .filter(|limit| limit.is_for(attributes) && limit.per.iter().all(is_given))
            .map(|limit| Rule::of_limit(namespace, limit, scope, attributes));
        let quotas = (namespace.quotas.iter())
            .filter(|quota| quota.per.iter().all(is_given))
            .map(|quota| Share::new(namespace, quota, attributes).map(Rule::Quota));
        limits.chain(quotas).map(|rule| rule.map(Self)).collect()
    }
}

impl Decision for ReadUsage {
    type Answer = proto::Usage;

    fn roots(&self) -> Vec<Bytes> {
        self.0.roots()
    }

    fn decide(&self, draft: &mut Draft) -> Result<proto::Usage, Stop> {
        self.0.usage(draft)
    }
}

pub struct ResetUsage(Rule);

impl ResetUsage {
    pub fn new(namespaces: &Namespaces, request: &proto::ResetUsageRequest) -> Result<Self, Error> {
        let proto::ResetUsageRequest { namespace, rule, subject } = request;
        let (_, namespace) = namespaces.named(namespace)?;
        check::required_text("rule", rule)?;
        check::attributes("subject", subject)?;
        match Rule::named(namespace, rule, subject, "")? {
            Rule::Quota(_) => {
                let problem =
                    format!("{rule:?} is a quota; give its claims back with UpdateClaims");
                Err(Error::bad("rule", problem))
            }
            limit => Ok(Self(limit)),
        }
    }
}

impl Decision for ResetUsage {
    type Answer = proto::ResetUsageResponse;
    const FINISHES: bool = true;

    fn roots(&self) -> Vec<Bytes> {
        self.0.roots()
    }

    fn decide(&self, draft: &mut Draft) -> Result<Self::Answer, Stop> {
        let cleared = Some(self.0.usage(draft)?);
        for subject in self.0.subjects() {
            let mut counter = counter::load(draft, subject)?;
            // The next tally has another epoch, so earlier work cannot be refunded to it.
            if !counter.tallies.is_empty() {
                counter.tallies.clear();
                counter::save(draft, subject, &counter)?;
            }
        }
        Ok(proto::ResetUsageResponse { cleared })
    }

    /// Deciding again could clear what was charged after the first write.
    fn is_repeatable(_: &Self::Answer) -> bool {
        false
    }
}
