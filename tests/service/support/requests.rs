//! Short ways to write the API's messages.

use std::{collections::BTreeMap, iter::successors};

use bytes::Bytes;
use semel::proto::{AdmitRequest, Claim, Key, Payload, ReserveRequest, Response, payload::Content};

/// `POST /payments` with the JSON body `{}`, in the scope `acme` of the default namespace.
pub fn request(key: &str) -> ReserveRequest {
    let key = Key { value: key.into(), ..Key::default() };
    let request = ReserveRequest { key: Some(key), ..ReserveRequest::default() };
    request.scope("acme").route("POST /payments").json("{}")
}

/// `POST /payments` in the scope `acme` of the default namespace.
pub fn admit() -> AdmitRequest {
    AdmitRequest {
        scope: "acme".into(),
        method: "POST".into(),
        path: "/payments".into(),
        ..AdmitRequest::default()
    }
}

/// Status 201 with this body.
pub fn response(body: impl AsRef<[u8]>) -> Response {
    Response { status: 201, body: Bytes::copy_from_slice(body.as_ref()), ..Response::default() }
}

/// Bytes that do not compress, always the same for one seed.
pub fn noise(seed: u64, length: usize) -> Vec<u8> {
    let next = |state: &u64| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    successors(Some(seed), next).map(|state| (state >> 56) as u8).take(length).collect()
}

pub fn claim(quota: &str, resource: &str) -> Claim {
    Claim { quota: quota.into(), resource: resource.into(), expire_time: None }
}

pub fn seconds(seconds: i64) -> Option<prost_types::Duration> {
    Some(prost_types::Duration { seconds, nanos: 0 })
}

/// Attributes, labels or a subject.
pub fn pairs(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect()
}

/// Changes one thing about a [`request`].
pub trait BuildReserve: Sized {
    fn with(self, change: impl FnOnce(&mut ReserveRequest)) -> Self;

    fn namespace(self, namespace: &str) -> Self {
        self.with(|request| request.key.get_or_insert_default().namespace = namespace.into())
    }

    fn scope(self, scope: &str) -> Self {
        self.with(|request| request.key.get_or_insert_default().scope = scope.into())
    }

    /// `"METHOD PATH"`, or `""` for an event.
    fn route(self, route: &str) -> Self {
        let (method, path) = route.split_once(' ').unwrap_or_default();
        self.with(|request| {
            let key = request.key.get_or_insert_default();
            (key.method, key.path) = (method.into(), path.into());
        })
    }

    fn body(self, content_type: &str, body: impl AsRef<[u8]>) -> Self {
        let content = Some(Content::Body(Bytes::copy_from_slice(body.as_ref())));
        let payload = Payload { content_type: content_type.into(), content };
        self.with(|request| request.payload = Some(payload))
    }

    fn json(self, body: &str) -> Self {
        self.body("application/json", body)
    }

    fn hold_seconds(self, hold: i64) -> Self {
        self.with(|request| request.hold = seconds(hold))
    }

    fn wait_seconds(self, wait: i64) -> Self {
        self.with(|request| request.wait = seconds(wait))
    }

    fn attempt_id(self, attempt_id: &str) -> Self {
        self.with(|request| request.attempt_id = attempt_id.into())
    }

    fn resuming(self) -> Self {
        self.with(|request| request.resume = Some(true))
    }

    fn costing(self, cost: u64) -> Self {
        self.with(|request| request.cost = Some(cost))
    }

    fn attribute(self, name: &str, value: &str) -> Self {
        self.with(|request| request.attributes.extend(pairs(&[(name, value)])))
    }

    fn label(self, name: &str, value: &str) -> Self {
        self.with(|request| request.labels.extend(pairs(&[(name, value)])))
    }

    fn claiming(self, claim: Claim) -> Self {
        self.with(|request| request.claims.push(claim))
    }
}

impl BuildReserve for ReserveRequest {
    fn with(mut self, change: impl FnOnce(&mut ReserveRequest)) -> Self {
        change(&mut self);
        self
    }
}
