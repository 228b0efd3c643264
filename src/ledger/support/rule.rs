//! One subject of one limit or quota, whichever kind the rule is.

use std::sync::Arc;

use bytes::Bytes;

use crate::{
    ledger::{
        Draft, Error, NamespaceId, Stop,
        format::keys::Subject,
        limits::{Demand, Meter},
        quotas::Share,
        request::check::Attributes,
    },
    policy::{Limit, Namespace, SCOPE},
    proto,
};

pub enum Rule {
    /// The subject as it was given. If a path would spell it otherwise, that spelling follows.
    Limit(Vec<Demand>),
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
            Self::of_limit(namespace, limit, values.get(SCOPE).map_or("", String::as_str), values)
        } else if let Some(quota) = namespace.quotas.iter().find(|quota| quota.name == name) {
            check(&quota.per)?;
            Share::new(namespace, quota, values).map(Self::Quota)
        } else {
            Err(Error::bad(format!("{prefix}rule"), format!("{name:?} is no limit or quota")))
        }
    }

    /// Calls give a value either as an attribute, which counts as it is spelled, or in their path.
    /// Whoever asks about the subject need not know which, so the rule covers both.
    pub fn of_limit(
        namespace: &Namespace,
        limit: &Arc<Limit>,
        scope: &str,
        values: &Attributes,
    ) -> Result<Self, Error> {
        let mut demands = vec![Demand::new(namespace, limit, scope, values, 0)?];
        let mut in_path = values.clone();
        for (_, value) in in_path.iter_mut().filter(|(name, _)| limit.parameters.contains(name)) {
            *value = namespace.paths.parameter(value);
        }
        if in_path != *values {
            demands.push(Demand::new(namespace, limit, scope, &in_path, 0)?);
        }
        Ok(Self::Limit(demands))
    }

    pub fn subjects(&self) -> Vec<Subject> {
        match self {
            Self::Limit(demands) => demands.iter().map(|demand| demand.subject).collect(),
            Self::Quota(share) => vec![share.subject],
        }
    }

    pub fn roots(&self) -> Vec<Bytes> {
        counters(&self.subjects())
    }

    /// Reading may first remove expired claims or lapsed places, in steps of their own.
    pub fn usage(&self, draft: &mut Draft) -> Result<proto::Usage, Stop> {
        match self {
            Self::Limit(demands) => {
                let usage = demands.iter().map(|demand| Ok(Meter::read(draft, demand)?.usage()));
                let usage: Vec<_> = usage.collect::<Result<_, Stop>>()?;
                Ok(usage.into_iter().max_by_key(|usage| usage.used).expect("there is a subject"))
            }
            Self::Quota(share) => Ok(share.read(draft)?.usage(share)),
        }
    }
}

/// The roots of a call about these subjects.
pub fn counters(subjects: &[Subject]) -> Vec<Bytes> {
    subjects.iter().map(|subject| subject.counter()).collect()
}

/// A hash in hex, which names a subject without showing its values.
pub fn subject_hash(namespace: &str, rule: &str, values: &Attributes) -> String {
    hex::encode(Subject::as_given(NamespaceId::full_name(namespace), rule, values).0)
}
