//! Counts calls by how they ended. Every label is a constant or a name from the policy.

use envoy_types::pb::envoy::service::ratelimit::v3::RateLimitResponse;
use opentelemetry::{KeyValue, global, metrics::Counter};
use tracing::Span;

use super::{context, status};
use crate::{
    engine::{Engine, ItemResult, Replied},
    ledger::{Error, Judged, NamespaceId},
    proto::{self, batch_response},
};

/// What telemetry learns from an answer.
pub struct Facts<'a> {
    outcome: &'static str,
    refusal: Option<&'a proto::Refusal>,
    shadowed: &'a [String],
    first_trace: &'a [u8],
}

const OK: Facts = Facts { outcome: "OK", refusal: None, shadowed: &[], first_trace: &[] };

pub trait Observed {
    type Response;

    fn facts(&self) -> Facts<'_> {
        OK
    }

    fn into_response(self) -> Self::Response;
}

pub struct Observer {
    engine: Engine,
    calls: Counter<u64>,
    refusals: Counter<u64>,
}

impl Observer {
    pub fn new(engine: Engine) -> Self {
        let meter = global::meter("semel");
        let counter = |name, about| meter.u64_counter(name).with_description(about).build();
        Self {
            engine,
            calls: counter(
                "semel.calls",
                "Calls, and items of batches, by outcome or error reason",
            ),
            refusals: counter("semel.refusals", "Refusals by limits, quotas and ceilings"),
        }
    }

    /// Counts a call, and notes its end on its span.
    pub fn call(
        &self,
        method: &'static str,
        namespace: Option<NamespaceId>,
        result: &Result<impl Observed, Error>,
    ) {
        let (namespace, facts) = self.count(method, namespace, result);
        let span = Span::current();
        if !span.is_disabled() {
            span.record("semel.namespace", namespace.value.as_str().as_ref());
            span.record("semel.outcome", facts.outcome);
            context::link_to(facts.first_trace);
        }
    }

    pub fn count<'a>(
        &self,
        method: &'static str,
        namespace: Option<NamespaceId>,
        result: &'a Result<impl Observed, Error>,
    ) -> (KeyValue, Facts<'a>) {
        let facts = match result {
            Ok(answer) => answer.facts(),
            Err(error) => Facts { outcome: status::reason(error), ..OK },
        };
        let namespace = KeyValue::new("namespace", self.name(namespace));
        let labels =
            [KeyValue::new("method", method), namespace, KeyValue::new("outcome", facts.outcome)];
        self.calls.add(1, &labels);

        let [_, namespace, _] = labels;
        let refused = facts.refusal.map(|refusal| &refusal.rule).filter(|rule| !rule.is_empty());
        let shadowed = facts.shadowed.iter().map(|rule| (rule, true));
        for (rule, is_shadow) in refused.map(|rule| (rule, false)).into_iter().chain(shadowed) {
            let (rule, shadow) =
                (KeyValue::new("rule", rule.clone()), KeyValue::new("shadow", is_shadow));
            self.refusals.add(1, &[namespace.clone(), rule, shadow]);
        }
        (namespace, facts)
    }

    /// The namespace's name, which is empty if the policy has no such namespace.
    pub fn name(&self, namespace: Option<NamespaceId>) -> String {
        let namespaces = self.engine.namespaces();
        namespace
            .and_then(|id| namespaces.with_id(id))
            .map(|found| found.name.clone())
            .unwrap_or_default()
    }
}

/// Implements [`Observed`] for the answers that are always counted as "OK".
macro_rules! plain_answers {
    ($($response:ident),* $(,)?) => {$(
        impl $crate::grpc::api::observer::Observed for $response {
            type Response = Self;

            fn into_response(self) -> Self {
                self
            }
        }
    )*};
}
pub(super) use plain_answers;

impl Observed for Replied<proto::ReserveResponse> {
    type Response = proto::ReserveResponse;

    fn facts(&self) -> Facts<'_> {
        Facts {
            outcome: self.response.outcome().as_str_name().trim_start_matches("OUTCOME_"),
            refusal: self.response.refusal.as_ref(),
            shadowed: &self.shadowed,
            first_trace: &self.first_trace,
        }
    }

    fn into_response(self) -> Self::Response {
        self.response
    }
}

impl Observed for Replied<proto::AdmitResponse> {
    type Response = proto::AdmitResponse;

    fn facts(&self) -> Facts<'_> {
        let outcome = if self.response.admitted { OK.outcome } else { "RATE_LIMITED" };
        Facts { outcome, refusal: self.response.refusal.as_ref(), shadowed: &self.shadowed, ..OK }
    }

    fn into_response(self) -> Self::Response {
        self.response
    }
}

impl Observed for Judged {
    type Response = RateLimitResponse;

    fn facts(&self) -> Facts<'_> {
        let outcome = if self.refusal.is_some() { "RATE_LIMITED" } else { OK.outcome };
        Facts { outcome, refusal: self.refusal.as_ref(), shadowed: &self.shadowed, ..OK }
    }

    fn into_response(self) -> Self::Response {
        self.response
    }
}

impl Observed for proto::UpdateClaimsResponse {
    type Response = Self;

    fn facts(&self) -> Facts<'_> {
        let outcome = if self.applied { OK.outcome } else { "QUOTA_EXCEEDED" };
        Facts { outcome, refusal: self.refusal.as_ref(), ..OK }
    }

    fn into_response(self) -> Self {
        self
    }
}

impl Observed for ItemResult {
    type Response = batch_response::item::Result;

    fn facts(&self) -> Facts<'_> {
        if let Self::Reserve(replied) = self { replied.facts() } else { OK }
    }

    fn into_response(self) -> Self::Response {
        match self {
            Self::Reserve(replied) => Self::Response::Reserve(replied.response),
            Self::Commit(response) => Self::Response::Commit(response),
            Self::Extend(response) => Self::Response::Extend(response),
            Self::Release(response) => Self::Response::Release(response),
        }
    }
}
