//! SetOverride, which gives one subject its own maximum.
//!
//! The maximum is stored in the subject's counter, where every decision sees it. A copy is stored
//! under the namespace, where ListOverrides finds it.

use std::time::Duration;

use bytes::Bytes;

use super::rule::{Rule, counters};
use crate::{
    ledger::{
        Decision, Draft, Error, Keyring, Millis, NamespaceId, Namespaces, Stop, counter,
        format::keys::Subject,
        request::check,
        time::{LONGEST_LEASE_MILLIS, from_proto_time},
    },
    proto,
    store::Entry,
};

pub struct SetOverride {
    namespace: NamespaceId,
    /// The subject as it was given, which alone is listed, and then any other spelling of it.
    subjects: Vec<Subject>,
    /// An error if the policy has no such rule, or the rule has other subjects. The call may still
    /// remove an override that an earlier policy left behind. Otherwise it gets this error.
    rule: Result<Rule, Error>,
    wanted: proto::Override,
}

impl SetOverride {
    pub fn new(namespaces: &Namespaces, request: proto::SetOverrideRequest) -> Result<Self, Error> {
        let (id, namespace) = namespaces.named(&request.namespace)?;
        let wanted = request.r#override.ok_or_else(|| check::missing("override"))?;
        check::required_text("override.rule", &wanted.rule)?;
        check::attributes("override.subject", &wanted.subject)?;
        if let Some(time) = &wanted.expire_time {
            check::timestamp("override.expire_time", time)?;
            wanted.max.ok_or_else(|| Error::bad("override.expire_time", "needs a max"))?;
        }

        let rule = Rule::named(namespace, &wanted.rule, &wanted.subject, "override.");
        if let (Err(error), Some(_)) = (&rule, wanted.max) {
            return Err(error.clone());
        }
        let as_given = |_| vec![Subject::as_given(&namespace.name, &wanted.rule, &wanted.subject)];
        let subjects = rule.as_ref().map_or_else(as_given, Rule::subjects);
        Ok(Self { namespace: id, subjects, rule, wanted })
    }

    /// Returns whether the subject had an override.
    fn replace(
        &self,
        draft: &mut Draft,
        subject: Subject,
        wanted: Option<&proto::Override>,
    ) -> Result<bool, Stop> {
        let mut counter = counter::load(draft, subject)?;
        let had_one = counter.max.is_some();
        counter.max = wanted.and_then(|wanted| wanted.max);
        counter.max_expire_time = wanted.and_then(expiry);
        // Setting the same override again rewrites it, which moves it to a new encryption key.
        if had_one || wanted.is_some() {
            counter::save(draft, subject, &counter)?;
        }
        let listed = subject.listed_override(self.namespace);
        match (wanted.filter(|_| subject == self.subjects[0]), counter.max_expire_time) {
            (Some(wanted), Some(expiry)) => {
                let life = expiry.saturating_sub(draft.moment.arrived).min(LONGEST_LEASE_MILLIS);
                draft.put_for(listed, wanted, Duration::from_millis(life))?;
            }
            (Some(wanted), None) => draft.put(listed, wanted, None),
            (None, _) if had_one => draft.delete(listed),
            (None, _) => {}
        }
        Ok(had_one)
    }
}

impl Decision for SetOverride {
    type Answer = proto::SetOverrideResponse;
    const FINISHES: bool = true;

    fn roots(&self) -> Vec<Bytes> {
        counters(&self.subjects)
    }

    fn decide(&self, draft: &mut Draft) -> Result<Self::Answer, Stop> {
        if expiry(&self.wanted).is_some_and(|expiry| expiry <= draft.moment.arrived) {
            return Err(Error::bad("override.expire_time", "has already passed").into());
        }
        if let Ok(rule) = &self.rule {
            // Any steps that reading needs are made before this call writes.
            rule.usage(draft)?;
        }
        let wanted = Some(&self.wanted).filter(|wanted| wanted.max.is_some());
        let mut had_one = false;
        for subject in &self.subjects {
            had_one |= self.replace(draft, *subject, wanted)?;
        }
        let usage = match &self.rule {
            Ok(rule) => Some(rule.usage(draft)?),
            Err(_) if had_one || draft.moment.in_doubt => None,
            Err(error) => return Err(error.clone().into()),
        };
        Ok(proto::SetOverrideResponse { usage })
    }
}

/// Decodes a stored override. Returns `None` if the override has expired.
pub fn listed_override(
    keyring: &Keyring,
    entry: &Entry,
    now: Millis,
) -> Result<Option<proto::Override>, Error> {
    let listed = keyring.decode(entry)?;
    Ok(Some(listed).filter(|listed| expiry(listed).is_none_or(|expiry| expiry > now)))
}

fn expiry(wanted: &proto::Override) -> Option<Millis> {
    wanted.expire_time.map(from_proto_time)
}
