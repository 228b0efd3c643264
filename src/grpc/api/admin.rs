//! The Admin service, and the audit line of each change.

use std::sync::Arc;

use tonic::{Code, Request, Status};
use tonic_types::StatusExt;

use super::{
    Api, Caller, Reply,
    address::{Addressed, addressed},
    caller,
    observer::plain_answers,
};
use crate::{
    engine::Engine,
    ledger::{NamespaceId, subject_hash},
    proto::{admin_server::Admin, resolve_request::Verdict, *},
};

addressed! {
    admin: true,
    ListRecordsRequest by name(namespace),
    ResolveRequest by record_id(record_id),
    RedactRequest by record_id(record_id),
    ForgetRequest by record_id(record_id),
    SetOverrideRequest by name(namespace),
    ListOverridesRequest by name(namespace),
    ResetUsageRequest by name(namespace),
    ListClaimsRequest by name(namespace),
    ListStrandedClaimsRequest by name(namespace),
    ClearStrandedClaimsRequest by name(namespace),
}

plain_answers!(ListRecordsResponse, ResolveResponse, RedactResponse, ForgetResponse);
plain_answers!(SetOverrideResponse, ListOverridesResponse, ResetUsageResponse, ListClaimsResponse);
plain_answers!(ListStrandedClaimsResponse, ClearStrandedClaimsResponse);

#[tonic::async_trait]
impl Admin for Api {
    async fn list_records(
        &self,
        request: Request<ListRecordsRequest>,
    ) -> Reply<ListRecordsResponse> {
        self.answer("ListRecords", request, Engine::list_records).await
    }

    async fn list_overrides(
        &self,
        request: Request<ListOverridesRequest>,
    ) -> Reply<ListOverridesResponse> {
        self.answer("ListOverrides", request, Engine::list_overrides).await
    }

    async fn list_claims(&self, request: Request<ListClaimsRequest>) -> Reply<ListClaimsResponse> {
        self.answer("ListClaims", request, Engine::list_claims).await
    }

    async fn list_stranded_claims(
        &self,
        request: Request<ListStrandedClaimsRequest>,
    ) -> Reply<ListStrandedClaimsResponse> {
        self.answer("ListStrandedClaims", request, Engine::list_stranded_claims).await
    }

    async fn resolve(&self, request: Request<ResolveRequest>) -> Reply<ResolveResponse> {
        let ResolveRequest { record_id, attempt, verdict } = request.get_ref();
        let verdict = match verdict {
            Some(Verdict::Response(_)) => "response",
            Some(Verdict::NoEffect(_)) => "no_effect",
            Some(Verdict::TakeOver(_)) | None => "take_over",
        };
        let change = Change::Resolve { record_id: record_id.clone(), attempt: *attempt, verdict };
        let audit = self.audit(&request, change)?;
        audit.close(self.answer("Resolve", request, Engine::resolve).await)
    }

    async fn redact(&self, request: Request<RedactRequest>) -> Reply<RedactResponse> {
        let record_id = request.get_ref().record_id.clone();
        let audit = self.audit(&request, Change::Record { call: "Redact", record_id })?;
        audit.close(self.answer("Redact", request, Engine::redact).await)
    }

    async fn forget(&self, request: Request<ForgetRequest>) -> Reply<ForgetResponse> {
        let record_id = request.get_ref().record_id.clone();
        let audit = self.audit(&request, Change::Record { call: "Forget", record_id })?;
        audit.close(self.answer("Forget", request, Engine::forget).await)
    }

    async fn reset_usage(&self, request: Request<ResetUsageRequest>) -> Reply<ResetUsageResponse> {
        let ResetUsageRequest { namespace, rule, subject } = request.get_ref();
        let subject = subject_hash(namespace, rule, subject);
        let change = Change::Subject { call: "ResetUsage", rule: rule.clone(), subject };
        let audit = self.audit(&request, change)?;
        audit.close(self.answer("ResetUsage", request, Engine::reset_usage).await)
    }

    async fn clear_stranded_claims(
        &self,
        request: Request<ClearStrandedClaimsRequest>,
    ) -> Reply<ClearStrandedClaimsResponse> {
        const CALL: &str = "ClearStrandedClaims";
        let ClearStrandedClaimsRequest { namespace, quota, subject_id, .. } = request.get_ref();
        let (rule, subject) = (quota.clone(), subject_id.to_ascii_lowercase());
        let mut audit = self.audit(&request, Change::Subject { call: CALL, rule, subject })?;
        // The policy may no longer know the namespace's name.
        audit.namespace = NamespaceId::full_name(namespace).to_owned();
        audit.close(self.answer(CALL, request, Engine::clear_stranded_claims).await)
    }

    async fn set_override(
        &self,
        request: Request<SetOverrideRequest>,
    ) -> Reply<SetOverrideResponse> {
        let SetOverrideRequest { namespace, r#override } = request.get_ref();
        let Override { rule, subject, max, expire_time } = r#override.clone().unwrap_or_default();
        let subject = subject_hash(namespace, &rule, &subject);
        let expire_time = expire_time.map(|time| time.to_string());
        let audit =
            self.audit(&request, Change::SetOverride { rule, subject, max, expire_time })?;
        audit.close(self.answer("SetOverride", request, Engine::set_override).await)
    }
}

impl Api {
    fn audit(&self, request: &Request<impl Addressed>, change: Change) -> Result<Audit, Status> {
        let namespace = self.observer.name(request.get_ref().namespace().ok());
        Ok(Audit {
            caller: caller(request)?,
            namespace,
            change,
            result: Some("unknown".to_owned()),
        })
    }
}

/// A subject may be a credential, so a change has only its hash, which is the same as in its
/// counter's key.
enum Change {
    Resolve { record_id: String, attempt: u32, verdict: &'static str },
    Record { call: &'static str, record_id: String },
    SetOverride { rule: String, subject: String, max: Option<u64>, expire_time: Option<String> },
    Subject { call: &'static str, rule: String, subject: String },
}

/// Writes its line when it is dropped, so that a change is logged even if its caller hangs up.
struct Audit {
    caller: Arc<Caller>,
    namespace: String,
    change: Change,
    result: Option<String>,
}

impl Audit {
    fn close<R>(mut self, reply: Reply<R>) -> Reply<R> {
        self.result = match &reply {
            Ok(_) => Some("OK".to_owned()),
            // A refused call changed nothing and its fields are unchecked, so it is not logged.
            Err(status) if status.code() != Code::Unavailable => None,
            Err(status) => status.get_details_error_info().map(|info| info.reason),
        };
        reply
    }
}

impl Drop for Audit {
    fn drop(&mut self) {
        let Some(result) = self.result.as_deref() else { return };
        let (client, namespace) = (self.caller.name(), self.namespace.as_str());
        match &self.change {
            Change::Resolve { record_id, attempt, verdict } => {
                tracing::info!(target: "audit", client, namespace, record_id, attempt, verdict, result, "Resolve");
            }
            Change::Record { call, record_id } => {
                tracing::info!(target: "audit", client, namespace, record_id, result, "{call}");
            }
            Change::SetOverride { rule, subject, max, expire_time } => {
                tracing::info!(target: "audit", client, namespace, rule, subject, max, expire_time, result, "SetOverride");
            }
            Change::Subject { call, rule, subject } => {
                tracing::info!(target: "audit", client, namespace, rule, subject, result, "{call}");
            }
        }
    }
}
