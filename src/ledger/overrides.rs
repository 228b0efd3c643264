//! SetOverride, which gives one subject its own maximum.
//!
//! The maximum is stored in the subject's counter, where every decision sees it. A copy is stored
//! under the namespace, where ListOverrides finds it.

use std::sync::Arc;

use bytes::Bytes;

use super::{
    Decision, Draft, Error, Keyring, NamespaceId, Namespaces, Stop, counter,
    format::keys::Subject,
    limits::Meter,
    quotas::Share,
    request::check::{self, Attributes},
};
use crate::{
    policy::{Limit, Quota},
    proto,
    store::Entry,
};

pub struct SetOverride {
    namespace: NamespaceId,
    subject: Subject,
    rule: Rule,
    wanted: proto::Override,
}

enum Rule {
    Limit(Arc<Limit>),
    Quota(Arc<Quota>),
    /// The policy has no such rule, or the rule has other subjects. The call may still remove an
    /// override that an earlier policy left behind. Otherwise it gets this error.
    Gone(Error),
}

impl SetOverride {
    pub fn new(namespaces: &Namespaces, request: proto::SetOverrideRequest) -> Result<Self, Error> {
        let (id, namespace) = namespaces.named(&request.namespace)?;
        let wanted = request.r#override.ok_or_else(|| check::missing("override"))?;
        check::required_text("override.rule", &wanted.rule)?;
        check::attributes("override.subject", &wanted.subject)?;

        let name = &wanted.rule;
        let limit = namespace.limits.iter().find(|limit| limit.name == *name);
        let quota = namespace.quotas.iter().find(|quota| quota.name == *name);
        let found = (limit.map(|limit| (&limit.per, Rule::Limit(limit.clone()))))
            .or(quota.map(|quota| (&quota.per, Rule::Quota(quota.clone()))));
        let given =
            wanted.subject.iter().map(|(name, value)| Some(name).filter(|_| !value.is_empty()));
        let rule = match found {
            Some((per, rule)) if per.iter().map(Some).eq(given) => rule,
            Some((per, _)) => Rule::Gone(Error::bad(
                "override.subject",
                format!("must give values for exactly {per:?}"),
            )),
            None => {
                Rule::Gone(Error::bad("override.rule", format!("{name:?} is no limit or quota")))
            }
        };
        if let (Rule::Gone(error), Some(_)) = (&rule, wanted.max) {
            return Err(error.clone());
        }
        let subject = subject(&namespace.name, name, &wanted.subject);
        Ok(Self { namespace: id, subject, rule, wanted })
    }

    fn share(&self, quota: &Arc<Quota>) -> Share {
        Share { quota: quota.clone(), subject: self.subject }
    }
}

impl Decision for SetOverride {
    type Answer = proto::SetOverrideResponse;
    const FINISHES: bool = true;

    fn roots(&self) -> Vec<Bytes> {
        vec![self.subject.counter()]
    }

    fn decide(&self, draft: &mut Draft) -> Result<Self::Answer, Stop> {
        if let Rule::Quota(quota) = &self.rule {
            // Reading the quota first removes its expired claims, in steps of their own.
            self.share(quota).read(draft)?;
        }
        let mut counter = counter::load(draft, self.subject)?;
        let changes = counter.max != self.wanted.max;
        // Setting the same override again rewrites it, which moves it to a new encryption key.
        if changes || counter.max.is_some() {
            counter.max = self.wanted.max;
            counter::save(draft, self.subject, &counter)?;
            let listed = self.subject.listed_override(self.namespace);
            match counter.max {
                Some(_) => draft.put(listed, &self.wanted, None),
                None => draft.delete(listed),
            }
        }
        let usage = match &self.rule {
            Rule::Limit(limit) => Some(Meter::read(draft, limit, self.subject)?.usage()),
            Rule::Quota(quota) => Some(self.share(quota).read(draft)?.usage(quota)),
            Rule::Gone(_) if changes || draft.moment.in_doubt => None,
            Rule::Gone(error) => return Err(error.clone().into()),
        };
        Ok(proto::SetOverrideResponse { usage })
    }
}

pub fn listed_override(keyring: &Keyring, entry: &Entry) -> Result<proto::Override, Error> {
    keyring.decode(entry)
}

/// A hash in hex, which names a subject without showing its values.
pub fn subject_hash(namespace: &str, rule: &str, values: &Attributes) -> String {
    hex::encode(subject(NamespaceId::full_name(namespace), rule, values).0)
}

fn subject(namespace: &str, rule: &str, values: &Attributes) -> Subject {
    Subject::of(namespace, rule, values.iter().map(|(name, value)| [name.as_str(), value]))
}
