//! One subject of one limit or quota, whichever kind the rule is.

use crate::{
    ledger::{
        Draft, Error, NamespaceId, Namespaces, Stop,
        format::keys::Subject,
        limits::{Demand, Meter},
        quotas::Share,
        request::check::Attributes,
    },
    policy::Namespace,
    proto,
};

pub enum Rule {
    Limit(Demand),
    Quota(Share),
}

impl Rule {
    /// `values` must give exactly the names in the rule's `per`. Errors name the request's fields
    /// `rule` and `subject`, after `prefix`.
    pub fn named(
        namespace: &Namespace,
        name: &str,
        values: &Attributes,
        prefix: &str,
    ) -> Result<Self, Error> {
        let check = |per: &[String]| {
            let given = values.iter().map(|(name, value)| Some(name).filter(|_| !value.is_empty()));
            if per.iter().map(Some).eq(given) {
                return Ok(());
            }
            Err(Error::bad(
                format!("{prefix}subject"),
                format!("must give values for exactly {per:?}"),
            ))
        };
        if let Some(limit) = namespace.limits.iter().find(|limit| limit.name == name) {
            check(&limit.per)?;
            Demand::of_subject(namespace, limit, values).map(Self::Limit)
        } else if let Some(quota) = namespace.quotas.iter().find(|quota| quota.name == name) {
            check(&quota.per)?;
            Share::new(namespace, quota, values).map(Self::Quota)
        } else {
            Err(Error::bad(format!("{prefix}rule"), format!("{name:?} is no limit or quota")))
        }
    }

    pub fn subject(&self) -> Subject {
        match self {
            Self::Limit(demand) => demand.subject,
            Self::Quota(share) => share.subject,
        }
    }

    /// Reading may first remove expired claims or lapsed places, in steps of their own.
    pub fn usage(&self, draft: &mut Draft) -> Result<proto::Usage, Stop> {
        Ok(match self {
            Self::Limit(demand) => Meter::read(draft, demand)?.usage(),
            Self::Quota(share) => share.read(draft)?.usage(share),
        })
    }
}

/// A hash in hex, which names a subject without showing its values.
pub fn subject_hash(
    namespaces: &Namespaces,
    namespace: &str,
    rule: &str,
    values: &Attributes,
) -> String {
    let known = namespaces.named(namespace).and_then(|(_, it)| Rule::named(it, rule, values, ""));
    let as_given = |_| subject_as_given(NamespaceId::full_name(namespace), rule, values);
    hex::encode(known.map_or_else(as_given, |rule| rule.subject()).0)
}

/// For a rule that the policy does not have.
pub fn subject_as_given(namespace: &str, rule: &str, values: &Attributes) -> Subject {
    Subject::of(namespace, rule, values.iter().map(|(name, value)| [name.as_str(), value]))
}
