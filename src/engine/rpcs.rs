//! The calls that concern one record or one subject.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use envoy_types::pb::envoy::service::ratelimit::v3::RateLimitRequest;
use futures_util::future::try_join_all;
use tokio::time::{Instant, timeout_at};

use super::{
    Engine,
    budgets::{CALL_BYTES, Purpose},
    context::Context,
};
use crate::{
    ledger::{
        Admit, ClearStranded, Commit, Decision, Error, Extend, Forget, Get, Judged, ReadUsage,
        Redact, Release, Report, Reserve, Reserved, ResetUsage, Resolve, Saved, SetOverride,
        Settle, ShouldRateLimit, Try, UNWRITTEN, UpdateClaims,
    },
    proto,
    store::{Read, Revision, Seen},
};

/// A waiting duplicate looks again this often, since a hold that lapses changes no record.
const LOOK_AGAIN: Duration = Duration::from_millis(500);
/// A duplicate stops waiting this long before its caller's deadline, to answer IN_PROGRESS in time.
const TIME_TO_ANSWER: Duration = Duration::from_millis(200);
/// ClearStrandedClaims starts no further step after this long, so that it ends before its deadline.
const TIME_TO_CLEAR: Duration = Duration::from_secs(1);

/// A Reserve's answer, and what telemetry wants to know of it.
pub struct Replied<R> {
    pub response: R,
    /// The trace id and span id of the record's first attempt, or empty.
    pub first_trace: Bytes,
    /// The shadow limits that would have refused.
    pub shadowed: Vec<String>,
}

impl Replied<proto::ReserveResponse> {
    /// Fills in the fence, which the decision could not know. A replay still lacks its response.
    pub(super) fn of(reserved: Reserved, written: Option<Revision>) -> (Self, Option<Saved>) {
        let Reserved { answer: mut response, saved, first_trace, shadowed, .. } = reserved;
        set_fence(&mut response.reservation, written);
        (Self { response, first_trace, shadowed }, saved)
    }

    pub(super) fn replay(&mut self, mut saved: proto::Response) {
        let added = self.response.response.take();
        saved.headers.extend(added.into_iter().flat_map(|added| added.headers));
        self.response.response = Some(saved);
    }
}

type Answer<R> = Result<R, Error>;

impl Engine {
    pub async fn reserve(
        &self,
        request: proto::ReserveRequest,
        context: &Context,
    ) -> Answer<Replied<proto::ReserveResponse>> {
        let reserve = Arc::new(Reserve::new(
            &self.namespaces(),
            request,
            rand::random(),
            context.trace.clone(),
        )?);
        let began = Instant::now();
        let last_try = context.deadline.and_then(|deadline| deadline.checked_sub(TIME_TO_ANSWER));
        let last_try = last_try.into_iter().fold(began + reserve.wait, Instant::min);
        let (mut waited, mut room) = (Duration::ZERO, None);
        loop {
            let patient = began + waited < last_try && !self.shared.draining.is_cancelled();
            let attempt = Try { reserve: reserve.clone(), waited, patient, may_acquire: true };
            let (mut reserved, written) = self.shared.decide(attempt, context).await?;
            let Some((key, revision)) = reserved.held.take().filter(|_| patient) else {
                let (mut replied, saved) = Replied::of(reserved, written);
                if let Some(saved) = saved {
                    replied.replay(self.unpack(saved, context).await?);
                }
                return Ok(replied);
            };

            if room.is_none() {
                let bytes = CALL_BYTES + reserve.weight();
                room =
                    Some(self.shared.budgets.take(context.namespace, Purpose::Waiting, bytes)?);
            }
            let patience = last_try.saturating_duration_since(Instant::now()).min(LOOK_AGAIN);
            let seen = revision.or(written).map_or(Seen::Absent, Seen::At);
            let change = self.shared.store.changed(key, seen, patience);
            self.shared.draining.run_until_cancelled(change).await;
            waited = began.elapsed();
        }
    }

    pub async fn commit(
        &self,
        request: proto::CommitRequest,
        context: &Context,
    ) -> Answer<proto::CommitResponse> {
        self.run(Commit::new(&self.namespaces(), request)?, context).await
    }

    pub async fn extend(
        &self,
        request: proto::ExtendRequest,
        context: &Context,
    ) -> Answer<proto::ExtendResponse> {
        self.run(Extend::new(&self.namespaces(), request)?, context).await
    }

    pub async fn release(
        &self,
        request: proto::ReleaseRequest,
        context: &Context,
    ) -> Answer<proto::ReleaseResponse> {
        let release = Release::new(&request)?;
        // The request may be large, and no budget counts it while the call waits for the store.
        drop(request);
        self.run(release, context).await
    }

    pub async fn get(
        &self,
        request: proto::GetRequest,
        context: &Context,
    ) -> Answer<proto::GetResponse> {
        let (mut record, saved) = self.run(Get::new(&self.namespaces(), request)?, context).await?;
        if let Some(saved) = saved {
            record.response = Some(self.unpack(saved, context).await?);
        }
        Ok(proto::GetResponse { record: Some(record) })
    }

    pub async fn admit(
        &self,
        request: proto::AdmitRequest,
        context: &Context,
    ) -> Answer<Replied<proto::AdmitResponse>> {
        let admit = Admit::new(&self.namespaces(), &request, rand::random())?;
        drop(request);
        let admitted = self.run(admit, context).await?;
        Ok(Replied {
            response: admitted.response,
            first_trace: Bytes::new(),
            shadowed: admitted.shadowed,
        })
    }

    pub async fn should_rate_limit(
        &self,
        request: RateLimitRequest,
        context: &Context,
    ) -> Answer<Judged> {
        let call = ShouldRateLimit::new(&self.namespaces(), &request)?;
        drop(request);
        if call.only_reports() {
            self.run(Report(call), context).await
        } else {
            self.run(call, context).await
        }
    }

    pub async fn settle(
        &self,
        request: proto::SettleRequest,
        context: &Context,
    ) -> Answer<proto::SettleResponse> {
        match Settle::new(request)? {
            Some(settle) => self.run(settle, context).await,
            None => Ok(proto::SettleResponse {}),
        }
    }

    pub async fn get_usage(
        &self,
        request: proto::GetUsageRequest,
        context: &Context,
    ) -> Answer<proto::GetUsageResponse> {
        let rules = ReadUsage::all(&self.namespaces(), &request)?;
        drop(request);
        let usage = try_join_all(rules.into_iter().map(|rule| self.run(rule, context))).await?;
        Ok(proto::GetUsageResponse { usage })
    }

    pub async fn update_claims(
        &self,
        request: proto::UpdateClaimsRequest,
        context: &Context,
    ) -> Answer<proto::UpdateClaimsResponse> {
        self.run(UpdateClaims::new(&self.namespaces(), request)?, context).await
    }

    pub async fn resolve(
        &self,
        request: proto::ResolveRequest,
        context: &Context,
    ) -> Answer<proto::ResolveResponse> {
        let resolve = Resolve::new(&self.namespaces(), request, rand::random())?;
        let (mut response, written) = self.shared.decide(resolve, context).await?;
        set_fence(&mut response.reservation, written);
        Ok(response)
    }

    pub async fn redact(
        &self,
        request: proto::RedactRequest,
        context: &Context,
    ) -> Answer<proto::RedactResponse> {
        self.run(Redact::new(&request)?, context).await
    }

    pub async fn forget(
        &self,
        request: proto::ForgetRequest,
        context: &Context,
    ) -> Answer<proto::ForgetResponse> {
        self.run(Forget::new(&request, rand::random())?, context).await
    }

    pub async fn set_override(
        &self,
        request: proto::SetOverrideRequest,
        context: &Context,
    ) -> Answer<proto::SetOverrideResponse> {
        self.run(SetOverride::new(&self.namespaces(), request)?, context).await
    }

    pub async fn reset_usage(
        &self,
        request: proto::ResetUsageRequest,
        context: &Context,
    ) -> Answer<proto::ResetUsageResponse> {
        self.run(ResetUsage::new(&self.namespaces(), &request)?, context).await
    }

    pub async fn clear_stranded_claims(
        &self,
        request: proto::ClearStrandedClaimsRequest,
        context: &Context,
    ) -> Answer<proto::ClearStrandedClaimsResponse> {
        // Each step looks at the policy anew, so the clearing stops if the quota returns.
        let step = || ClearStranded::new(&self.namespaces(), &request);
        let began = Instant::now();
        let mut total = self.run(step()?, context).await?;
        while total.remaining > 0 && began.elapsed() < TIME_TO_CLEAR {
            // This call has changed something, so it must not end as a refusal. The next one will.
            let Ok(more) = self.run(step()?, context).await else { break };
            total.cleared += more.cleared;
            total.remaining = more.remaining;
        }
        Ok(total)
    }

    pub(super) async fn run<D: Decision>(
        &self,
        decision: D,
        context: &Context,
    ) -> Answer<D::Answer> {
        Ok(self.shared.decide(decision, context).await?.0)
    }

    pub(super) async fn unpack(&self, saved: Saved, context: &Context) -> Answer<proto::Response> {
        let keyring = self.shared.keyring();
        let Some(key) = saved.key_apart() else { return saved.unpack(&keyring, None) };
        let read = async {
            let _room = self.shared.budgets.replays.wait_for(saved.unpacked_bytes()).await;
            saved.unpack(&keyring, self.shared.store.read(Read::Key(key)).await?.first())
        };
        // Boxed, or every call's future would carry room for this rare read.
        Box::pin(timeout_at(context.store_deadline(), read))
            .await
            .unwrap_or(Err(Error::StoreUnavailable))
    }
}

/// A new holder's fence is the revision of the write that acquired the key. The decision is made
/// before that write, so the fence is filled in here.
fn set_fence(reservation: &mut Option<proto::Reservation>, written: Option<Revision>) {
    if let (Some(reservation), Some(written)) = (reservation, written)
        && reservation.fence == UNWRITTEN
    {
        reservation.fence = written;
    }
}
