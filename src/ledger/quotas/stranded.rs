//! Finds and clears the claims that no call can reach, because their quota has left the policy.

use std::sync::Arc;

use bytes::Bytes;

use super::holdings::Holdings;
use crate::{
    ledger::{
        Decision, Draft, Error, Keyring, NamespaceId, Namespaces, Stop,
        format::{
            keys::{COUNTERS, Subject},
            stored::{Counter, Origin},
        },
        request::check::{self, Attributes},
    },
    policy::Namespace,
    proto::{self, list_stranded_claims_response as listed},
    store::Entry,
};

/// The stranded claims that a call asks about.
pub struct Stranded {
    namespace: String,
    /// `None` if the namespace has left the policy.
    policy: Option<Arc<Namespace>>,
    /// Empty for every quota.
    quota: String,
    /// The subject that the call spells out. Its hash proves the origin of a counter that has none.
    named: (Subject, Origin),
    only_named: bool,
}

/// What a listing makes of one counter.
pub enum Finding {
    Stranded(listed::Subject),
    /// It has claims, and nothing says under which quota.
    Unidentified,
    Unreadable,
    Nothing,
}

impl Stranded {
    pub fn new(
        namespaces: &Namespaces,
        namespace: &str,
        quota: &str,
        subject: &Attributes,
    ) -> Result<Self, Error> {
        check::text("namespace", namespace)?;
        check::text("quota", quota)?;
        check::attributes("subject", subject)?;
        if quota.is_empty() && !subject.is_empty() {
            return Err(Error::bad("subject", "needs a quota"));
        }
        let namespace = NamespaceId::full_name(namespace);
        let origin = Origin::new(namespace, quota, subject.keys());
        Ok(Self {
            namespace: namespace.to_owned(),
            policy: namespaces.with_id(NamespaceId::of(namespace)).cloned(),
            quota: quota.to_owned(),
            named: (Subject::as_given(namespace, quota, subject), origin),
            only_named: !subject.is_empty(),
        })
    }

    /// The counters to look at. Those of all namespaces and rules lie together.
    pub fn prefix(&self) -> Bytes {
        if self.only_named { self.named.0.counter() } else { COUNTERS }
    }

    pub fn examine(&self, keyring: &Keyring, entry: &Entry) -> Finding {
        // A key of another length belongs to a nested ledger.
        let Some(subject) = Subject::of_counter(&entry.key) else { return Finding::Nothing };
        // The counter may be any namespace's, so it must not end this namespace's listing.
        let Ok(counter) = keyring.decode::<Counter>(entry) else { return Finding::Unreadable };
        match self.origin(subject, &counter) {
            _ if counter.claims == 0 => Finding::Nothing,
            Some(origin) if self.includes(origin) => Finding::Stranded(listed::Subject {
                quota: origin.quota.clone(),
                id: hex::encode(subject.0),
                claims: counter.claims,
            }),
            Some(_) => Finding::Nothing,
            None => Finding::Unidentified,
        }
    }

    fn origin<'a>(&'a self, subject: Subject, counter: &'a Counter) -> Option<&'a Origin> {
        counter.origin.as_ref().or((subject == self.named.0).then_some(&self.named.1))
    }

    fn includes(&self, origin: &Origin) -> bool {
        origin.is_in(&self.namespace)
            && (self.quota.is_empty() || self.quota == origin.quota)
            && !self.policy.as_ref().is_some_and(|namespace| origin.is_quota_of(namespace))
    }
}

/// One step of ClearStrandedClaims. It leaves the subject's count true, so the clearing can stop
/// after any step, and the claims that remain count again if their quota returns.
pub struct ClearStranded {
    stranded: Stranded,
    subject: Subject,
}

impl ClearStranded {
    pub fn new(
        namespaces: &Namespaces,
        request: &proto::ClearStrandedClaimsRequest,
    ) -> Result<Self, Error> {
        let proto::ClearStrandedClaimsRequest { namespace, quota, subject_id, subject } = request;
        check::required_text("quota", quota)?;
        let stranded = Stranded::new(namespaces, namespace, quota, subject)?;
        let mut id = [0; 16];
        hex::decode_to_slice(subject_id, &mut id)
            .map_err(|_| Error::bad("subject_id", "is not one that ListStrandedClaims returned"))?;
        if stranded.only_named && stranded.named.0 != Subject(id) {
            return Err(Error::bad("subject", "is not the one that subject_id names"));
        }
        Ok(Self { stranded, subject: Subject(id) })
    }
}

impl Decision for ClearStranded {
    type Answer = proto::ClearStrandedClaimsResponse;

    fn roots(&self) -> Vec<Bytes> {
        vec![self.subject.counter()]
    }

    fn decide(&self, draft: &mut Draft) -> Result<Self::Answer, Stop> {
        let mut holdings = Holdings::read(draft, self.subject)?;
        let before = holdings.counter.claims;
        if before > 0 {
            let origin = self.stranded.origin(self.subject, &holdings.counter);
            if !origin.is_some_and(|origin| self.stranded.includes(origin)) {
                let problem = "the policy still has the quota of this subject's claims, or they \
                               are not known to be under the quota and namespace that you named";
                return Err(Error::WrongState(problem.to_owned()).into());
            }
            holdings.clear_some(draft)?;
        }
        let remaining = holdings.counter.claims;
        Ok(proto::ClearStrandedClaimsResponse { cleared: before - remaining, remaining })
    }
}
