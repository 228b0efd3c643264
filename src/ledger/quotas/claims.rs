//! Takes and gives back one call's claims, all or nothing. Also decides UpdateClaims and
//! ListClaims.

use std::sync::Arc;

use bytes::Bytes;

use super::holdings::{Holdings, Share, Taker, ends};
use crate::{
    ledger::{
        Decision, Draft, Error, Keyring, Millis, Namespaces, Stop,
        format::stored,
        refusal::Refusal,
        request::check::{self, Attributes},
    },
    policy::{Namespace, Quota},
    proto,
    store::Entry,
};

#[derive(Default)]
pub struct Claims {
    /// One share for each quota that the call names.
    shares: Vec<Share>,
    /// Each claim comes with the index of its quota in `shares`.
    take: Vec<(usize, proto::Claim)>,
    give_back: Vec<(usize, proto::Claim)>,
    force: bool,
}

pub struct Claimed<'a> {
    /// The claims as they are now held, or the quota that refused them all.
    pub result: Result<Vec<stored::RecordClaim>, &'a Quota>,
    pub usage: Vec<proto::Usage>,
}

impl Claims {
    /// Reserve's claims. For a claim that names no resource, `name` makes an id from the claim's
    /// index.
    pub fn for_record(
        namespace: &Namespace,
        attributes: &Attributes,
        mut take: Vec<proto::Claim>,
        name: impl Fn(usize) -> String,
    ) -> Result<Self, Error> {
        check::at_most("claims", take.len(), check::MAX_CLAIMS, "claims")?;
        for (index, claim) in take.iter_mut().enumerate() {
            if claim.resource.is_empty() {
                claim.resource = name(index);
            }
        }
        let mut claims = Self::default();
        claims.take = claims.locate(namespace, attributes, "claims", take)?;
        Ok(claims)
    }

    fn locate(
        &mut self,
        namespace: &Namespace,
        attributes: &Attributes,
        field: &str,
        claims: Vec<proto::Claim>,
    ) -> Result<Vec<(usize, proto::Claim)>, Error> {
        let locate = |(index, claim): (usize, proto::Claim)| {
            let field = |part| format!("{field}[{index}].{part}");
            check::required_text(&field("resource"), &claim.resource)?;
            if let Some(time) = &claim.expire_time {
                check::timestamp(&field("expire_time"), time)?;
            }
            let known = self.shares.iter().position(|share| share.quota.name == claim.quota);
            if known.is_none() {
                self.shares.push(Share::of(namespace, &field("quota"), &claim.quota, attributes)?);
            }
            Ok((known.unwrap_or(self.shares.len() - 1), claim))
        };
        claims.into_iter().enumerate().map(locate).collect()
    }

    pub fn roots(&self) -> impl Iterator<Item = Bytes> {
        self.shares.iter().map(|share| share.subject.counter())
    }

    pub fn weight(&self) -> usize {
        self.take.iter().chain(&self.give_back).map(|(_, claim)| claim.resource.len()).sum()
    }

    /// Call this before the call's other writes, because a refusal drops every staged write.
    pub fn apply(&self, draft: &mut Draft, taker: Taker) -> Result<Claimed<'_>, Stop> {
        let holdings = self.shares.iter().map(|share| share.read(draft));
        let mut holdings = holdings.collect::<Result<Vec<_>, _>>()?;
        let usage = |holdings: &[Holdings]| {
            holdings.iter().zip(&self.shares).map(|(held, share)| held.usage(share)).collect()
        };
        let usage_before = usage(&holdings);

        for (share, claim) in &self.give_back {
            holdings[*share].give_back(draft, &claim.resource)?;
        }
        let mut taken = Vec::with_capacity(self.take.len());
        for (share, claim) in &self.take {
            let claim = holdings[*share].take(draft, claim, taker)?;
            let subject = Bytes::copy_from_slice(&self.shares[*share].subject.0);
            taken.push(stored::RecordClaim { claim, subject });
        }

        let over = holdings.iter().zip(&self.shares).find(|(held, share)| held.is_over(share));
        if let Some((_, share)) = over.filter(|_| !self.force) {
            draft.drop_staged_writes();
            return Ok(Claimed { result: Err(&share.quota), usage: usage_before });
        }
        if draft.moment.nearly_full && holdings.iter().any(|held| held.took_new) {
            return Err(Error::LedgerFull.into());
        }
        holdings.iter().try_for_each(|held| held.save(draft))?;
        Ok(Claimed { result: Ok(taken), usage: usage(&holdings) })
    }
}

pub struct UpdateClaims {
    claims: Claims,
    namespace: Arc<Namespace>,
}

impl UpdateClaims {
    pub fn new(
        namespaces: &Namespaces,
        request: proto::UpdateClaimsRequest,
    ) -> Result<Self, Error> {
        let proto::UpdateClaimsRequest { namespace, attributes, take, give_back, force } = request;
        let (_, namespace) = namespaces.named(&namespace)?;
        check::attributes("attributes", &attributes)?;
        check::at_most("give_back", give_back.len(), check::MAX_CLAIMS, "claims")?;
        let count = take.len() + give_back.len();
        check::at_most("take", count, check::MAX_CLAIMS, "claims, counting give_back")?;

        let mut claims = Claims { force, ..Claims::default() };
        claims.take = claims.locate(namespace, &attributes, "take", take)?;
        claims.give_back = claims.locate(namespace, &attributes, "give_back", give_back)?;
        // A resource in both lists stays held, and so is not a new one.
        claims.give_back.retain(|(share, given)| {
            !claims
                .take
                .iter()
                .any(|(other, taken)| other == share && taken.resource == given.resource)
        });
        Ok(Self { claims, namespace: namespace.clone() })
    }
}

impl Decision for UpdateClaims {
    type Answer = proto::UpdateClaimsResponse;

    fn roots(&self) -> Vec<Bytes> {
        self.claims.roots().collect()
    }

    fn weight(&self) -> usize {
        self.claims.weight()
    }

    fn decide(&self, draft: &mut Draft) -> Result<Self::Answer, Stop> {
        let Claimed { result, usage } = self.claims.apply(draft, Taker::Update)?;
        let (refusal, response) = match result {
            Ok(_) => (None, None),
            // A refusal says that nothing was taken, but an earlier write of this call may have
            // applied.
            Err(_) if draft.moment.in_doubt => return Err(Error::StoreUnavailable.into()),
            Err(quota) => Refusal::by_rule(&quota.name, &quota.wording)
                .render(&self.namespace.errors, Vec::new()),
        };
        Ok(proto::UpdateClaimsResponse { applied: refusal.is_none(), response, refusal, usage })
    }
}

/// Decides a subject's usage, and reads its claims from a page of the store.
#[derive(Clone)]
pub struct ClaimsListing(Share);

impl ClaimsListing {
    pub fn new(namespaces: &Namespaces, request: &proto::ListClaimsRequest) -> Result<Self, Error> {
        let (_, namespace) = namespaces.named(&request.namespace)?;
        check::attributes("attributes", &request.attributes)?;
        Share::of(namespace, "quota", &request.quota, &request.attributes).map(Self)
    }

    pub fn prefix(&self) -> Bytes {
        self.0.subject.claims()
    }

    /// Decodes a stored claim. Returns `None` if the claim has expired.
    pub fn claim(
        &self,
        keyring: &Keyring,
        entry: &Entry,
        now: Millis,
    ) -> Result<Option<proto::Claim>, Error> {
        let claim: stored::Claim = keyring.decode(entry)?;
        Ok((ends(&claim) > now).then(|| proto::Claim {
            quota: self.0.quota.name.clone(),
            resource: claim.resource,
            expire_time: claim.expire_time,
        }))
    }
}

impl Decision for ClaimsListing {
    /// The usage, and the time at which it held.
    type Answer = (proto::Usage, Millis);

    fn roots(&self) -> Vec<Bytes> {
        vec![self.0.subject.counter()]
    }

    fn decide(&self, draft: &mut Draft) -> Result<Self::Answer, Stop> {
        Ok((self.0.read(draft)?.usage(&self.0), draft.moment.arrived))
    }
}
