//! The part of a Reserve that needs no stored value: checking it against the policy, and hashing.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;

use crate::{
    ledger::{
        Error, Namespaces, Nonce,
        format::keys::{Family, hash},
        limits::{Asked, Limits, NewTicket},
        quotas::Claims,
        records::identity,
        refusal::Refusal,
        request::{
            Endpoint, Fingerprint,
            check::{self, Attributes},
            fingerprint::Json,
        },
    },
    policy::{Ceiling, Decimal, KeyUnit, MAX_WAIT, Namespace, Target, Wording},
    proto,
};

pub struct Reserve {
    pub namespace: Arc<Namespace>,
    pub kind: Kind,
    pub limits: Limits,
    /// The index of the ceiling that refuses the request if its key is new.
    exceeded_ceiling: Option<usize>,
    pub wait: Duration,
}

pub enum Kind {
    Exempt(NewTicket),
    /// The key or the body breaks the policy. If only the body does, the call may be the resend of
    /// one that acquired before the policy changed, so its key is still looked up.
    Invalid(Wording, Option<Box<Keyed>>),
    Keyed(Box<Keyed>),
}

pub struct Keyed {
    pub family: Family,
    pub key: String,
    pub endpoint: Endpoint,
    /// The part of the key id that names the endpoint.
    pub endpoint_id: u64,
    pub fingerprint: Fingerprint,
    pub nonce: Nonce,
    /// The serial that the record gets if the key is new.
    pub serial: u64,
    /// A hash of the caller's `attempt_id`. Without one, this is empty and matches nothing.
    pub attempt_id: Bytes,
    pub hold: Duration,
    pub resume: bool,
    pub claims: Claims,
    pub labels: Attributes,
    pub trace: Bytes,
}

impl Reserve {
    /// `trace` is the caller's trace id and span id, or empty.
    pub fn new(
        namespaces: &Namespaces,
        request: proto::ReserveRequest,
        nonce: Nonce,
        trace: Bytes,
    ) -> Result<Self, Error> {
        let key = check::key(request.key)?;
        let (namespace_id, namespace) = namespaces.named(&key.namespace)?;
        let attributes = &request.attributes;
        check::text("attempt_id", &request.attempt_id)?;
        check::attributes("attributes", attributes)?;
        check::labels(&request.labels)?;
        let hold = check::hold(request.hold)?.unwrap_or(namespace.hold);
        let wait = check::duration("wait", request.wait, Duration::ZERO..=MAX_WAIT)?;

        let (endpoint, query) = Endpoint::of(namespace, &key.method, &key.path);
        let target = endpoint.target(namespace);
        let asked =
            Asked { scope: &key.scope, attributes, cost: request.cost, costs: &request.costs };
        let limits = Limits::matching(namespace, &target, &asked)?;
        let ceilings = matching_ceilings(namespace, &target, attributes)?;
        check::at_most(
            "key.path",
            limits.count() + ceilings.len(),
            check::MAX_RULES,
            "matching rules",
        )?;
        let claims = Claims::for_record(namespace, attributes, request.claims, |index| {
            hex::encode(hash::<16>([&nonce[..], &[index as u8]]))
        })?;

        let is_exempt = namespace.exempt.surely_match(&target)
            || (key.value.is_empty() && !namespace.key.required);
        let kind = if is_exempt {
            Kind::Exempt(NewTicket::new(namespace_id, namespace, nonce, hold))
        } else if let Some(wording) = fault_in_key(namespace, &key.value) {
            Kind::Invalid(wording.clone(), None)
        } else {
            let (fingerprint, json) =
                Fingerprint::of(namespace, query, &request.payload.unwrap_or_default());
            let attempt_id = Some(&request.attempt_id).filter(|id| !id.is_empty());
            let keyed = Box::new(Keyed {
                family: Family::of(namespace_id, &key.scope, &key.value),
                fingerprint,
                endpoint_id: identity::endpoint_id(namespace, &endpoint.method, &endpoint.path),
                key: key.value,
                endpoint,
                nonce,
                serial: u64::from_be_bytes(hash([nonce])),
                attempt_id: attempt_id
                    .map(|id| hash::<16>([id]).to_vec().into())
                    .unwrap_or_default(),
                hold,
                resume: request.resume.unwrap_or(namespace.resume),
                claims,
                labels: request.labels,
                trace,
            });
            match fault_in_body(namespace, json) {
                Some(wording) => Kind::Invalid(wording.clone(), Some(keyed)),
                None => Kind::Keyed(keyed),
            }
        };
        Ok(Self {
            exceeded_ceiling: lowest_exceeded(&ceilings, attributes),
            namespace: namespace.clone(),
            kind,
            limits,
            wait: wait.unwrap_or(namespace.wait),
        })
    }

    pub fn keyed(&self) -> Option<&Keyed> {
        match &self.kind {
            Kind::Keyed(keyed) | Kind::Invalid(_, Some(keyed)) => Some(keyed),
            Kind::Exempt(_) | Kind::Invalid(_, None) => None,
        }
    }

    /// Two Reserves compete for one key when this is the same for both.
    pub fn key_id(&self) -> Option<(Family, u64)> {
        self.keyed().map(|keyed| (keyed.family, keyed.endpoint_id))
    }

    /// About how many bytes it keeps in memory.
    pub fn weight(&self) -> usize {
        self.keyed().map_or(0, |keyed| 2 * keyed.endpoint.path.len() + keyed.claims.weight())
    }

    pub fn ceiling_refusal(&self) -> Option<Refusal<'_>> {
        let ceiling = &self.namespace.ceilings[self.exceeded_ceiling?];
        Some(Refusal::by_rule(&ceiling.name, &ceiling.wording))
    }
}

fn fault_in_key<'a>(namespace: &'a Namespace, key: &str) -> Option<&'a Wording> {
    let rules = &namespace.key;
    let length = match rules.unit {
        KeyUnit::Bytes => key.len(),
        KeyUnit::Characters => key.chars().count(),
    };
    if key.trim().is_empty() {
        Some(&namespace.errors.key_missing)
    } else if !(rules.min..=rules.max).contains(&length) || key.contains(char::is_control) {
        Some(&namespace.errors.key_invalid)
    } else {
        None
    }
}

fn fault_in_body(namespace: &Namespace, json: Json) -> Option<&Wording> {
    match json {
        Json::OtherType if namespace.require_json => Some(&namespace.errors.not_json),
        Json::Invalid if namespace.require_json => Some(&namespace.errors.invalid_json),
        _ => None,
    }
}

fn matching_ceilings<'a>(
    namespace: &'a Namespace,
    target: &Target,
    attributes: &Attributes,
) -> Result<Vec<(usize, &'a Ceiling)>, Error> {
    let mut matching = Vec::new();
    for (index, ceiling) in namespace.ceilings.iter().enumerate() {
        if !ceiling.routes.may_match(target) {
            continue;
        }
        // A missing `when` attribute is an error, since leaving one out must not avoid the ceiling.
        let mut applies = true;
        for (name, wanted) in &ceiling.when {
            applies &= check::attribute(attributes, name, &ceiling.name)? == wanted;
        }
        matching.extend(applies.then_some((index, ceiling)));
    }
    Ok(matching)
}

fn lowest_exceeded(ceilings: &[(usize, &Ceiling)], attributes: &Attributes) -> Option<usize> {
    let exceeded = ceilings.iter().filter(|(_, ceiling)| {
        let amount =
            attributes.get(&ceiling.attribute).and_then(|text| text.parse::<Decimal>().ok());
        amount.is_none_or(|amount| amount > ceiling.max)
    });
    exceeded.min_by_key(|(_, ceiling)| &ceiling.max).map(|(index, _)| *index)
}
