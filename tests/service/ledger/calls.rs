//! The calls that only tests of the ledger's rules, and of faults, make.

use std::collections::BTreeMap;

use super::vocabulary::*;

impl Replica {
    pub async fn try_admit(&self, call: &AdmitRequest) -> Result<AdmitResponse, Status> {
        patiently(|| async { self.ledger().admit(call.clone()).await }).await
    }

    pub async fn admit(&self, call: &AdmitRequest) -> AdmitResponse {
        self.try_admit(call).await.expect("Admit answers")
    }

    /// Sends the call so many times, and counts those admitted.
    pub async fn admitted_of(&self, times: usize, call: &AdmitRequest) -> usize {
        let mut admitted = 0;
        for _ in 0..times {
            admitted += usize::from(self.admit(call).await.admitted);
        }
        admitted
    }

    /// Where a limit stands for the subject of [`admit`].
    pub async fn usage(&self, limit: &str) -> Usage {
        let reply = self.admit(&AdmitRequest { cost: Some(0), ..admit() }).await;
        usage_of(&reply.usage, limit).clone()
    }

    pub async fn get_usage(&self, scope: &str, attributes: &[(&str, &str)]) -> Vec<Usage> {
        let (scope, attributes) = (scope.into(), pairs(attributes));
        let call = GetUsageRequest { scope, attributes, ..Default::default() };
        patiently(|| async { self.ledger().get_usage(call.clone()).await }).await.unwrap().usage
    }

    /// How much of a limit the subject of [`admit`] has used.
    pub async fn used(&self, limit: &str) -> u64 {
        usage_of(&self.get_usage("acme", &[]).await, limit).used
    }

    pub async fn settle(&self, ticket: &str, cost: u64) -> Result<SettleResponse, Status> {
        let call = SettleRequest { ticket: ticket.into(), costs: tokens(cost) };
        patiently(|| async { self.ledger().settle(call.clone()).await }).await
    }

    pub async fn try_update(
        &self,
        call: UpdateClaimsRequest,
    ) -> Result<UpdateClaimsResponse, Status> {
        patiently(|| async { self.ledger().update_claims(call.clone()).await }).await
    }

    pub async fn update(&self, call: UpdateClaimsRequest) -> UpdateClaimsResponse {
        self.try_update(call).await.expect("UpdateClaims answers")
    }

    pub async fn list_claims(&self, call: ListClaimsRequest) -> Result<ListClaimsResponse, Status> {
        patiently(|| async { self.admin().list_claims(call.clone()).await }).await
    }

    /// Every claim of a subject, in order of resource, once the counter is seen to agree.
    pub async fn claims(&self, owner: &Owner, quota: &str) -> Vec<Claim> {
        let mut page = self.list_claims(owner.listing(quota)).await.unwrap();
        assert_eq!(page.next_page_token, "");
        assert_eq!(page.usage.unwrap().used, page.claims.len() as u64, "{:?}", page.claims);
        page.claims.sort_by(|a, b| a.resource.cmp(&b.resource));
        page.claims
    }

    pub async fn resources(&self, owner: &Owner, quota: &str) -> Vec<String> {
        self.claims(owner, quota).await.into_iter().map(|claim| claim.resource).collect()
    }

    pub async fn set_override(
        &self,
        namespace: &str,
        rule: &str,
        subject: &BTreeMap<String, String>,
        max: Option<u64>,
    ) -> Result<Usage, Status> {
        let change =
            Override { rule: rule.into(), subject: subject.clone(), max, ..Default::default() };
        let call = SetOverrideRequest { namespace: namespace.into(), r#override: Some(change) };
        let reply = patiently(|| async { self.admin().set_override(call.clone()).await }).await?;
        Ok(reply.usage.expect("SetOverride has the usage"))
    }

    pub async fn batch(
        &self,
        calls: impl IntoIterator<Item = batch_request::item::Call>,
    ) -> Result<Vec<batch_response::item::Result>, Status> {
        let items = calls.into_iter().map(|call| batch_request::Item { call: Some(call) });
        let call = BatchRequest { items: items.collect() };
        let reply = patiently(|| async { self.ledger().batch(call.clone()).await }).await?;
        Ok(reply.items.into_iter().map(|item| item.result.expect("a result")).collect())
    }

    /// One batch of Reserves. An item that was UNAVAILABLE is sent again alone.
    pub async fn reserve_all(
        &self,
        requests: impl IntoIterator<Item = ReserveRequest>,
    ) -> Vec<ReserveResponse> {
        use batch_response::item::Result::{Failure, Reserve};
        let attempt = |it: ReserveRequest| it.attempt_id(&rand::random::<u64>().to_string());
        let requests: Vec<_> = requests.into_iter().map(attempt).collect();
        let calls = requests.iter().cloned().map(batch_request::item::Call::Reserve);
        let results = self.batch(calls).await.expect("Batch answers");
        assert_eq!(results.len(), requests.len());

        let mut replies = Vec::new();
        for (request, result) in requests.iter().zip(results) {
            replies.push(match result {
                Reserve(reply) => reply,
                Failure(failure) if failure.code == Code::Unavailable as i32 => {
                    eprintln!("sending an item again: {}", failure.message);
                    self.reserve(request).await
                }
                other => panic!("a Reserve got {other:?}"),
            });
        }
        replies
    }

    pub async fn state(&self, request: &ReserveRequest) -> State {
        self.get(request).await.expect("a record").state()
    }

    /// Waits for the hold on this key to lapse.
    pub async fn lapse(&self, request: &ReserveRequest) {
        eventually("the hold lapses", async || self.state(request).await == State::Abandoned).await;
    }

    /// Acquires the key and releases it with its effect unknown.
    pub async fn abandon(&self, request: &ReserveRequest) -> Reservation {
        let reservation = self.acquire(request).await;
        self.release(&reservation.token, false).await.unwrap();
        reservation
    }
}

/// Rewrites the policy file, and waits until every replica follows it.
pub async fn change_policy(cluster: &Cluster, policy: &str) {
    let marker = format!("marker{}", rand::random::<u32>());
    cluster.write_policy(&format!("{policy}\n[namespace.{marker}]\n"));
    for replica in &cluster.replicas {
        learns_namespace(replica, &marker).await;
    }
}

pub async fn learns_namespace(replica: &Replica, namespace: &str) {
    let probe = AdmitRequest { namespace: namespace.into(), ..admit() };
    eventually("the policy is reloaded", async || replica.try_admit(&probe).await.is_ok()).await;
}
