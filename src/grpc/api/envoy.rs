//! Envoy's rate-limit service.

use envoy_types::pb::envoy::service::ratelimit::v3::{
    RateLimitRequest, RateLimitResponse, rate_limit_service_server::RateLimitService,
};
use tonic::Request;

use super::{
    Api, Reply,
    address::{Addressed, addressed},
};
use crate::engine::Engine;

addressed! {
    admin: false,
    RateLimitRequest by name(domain),
}

#[tonic::async_trait]
impl RateLimitService for Api {
    async fn should_rate_limit(
        &self,
        request: Request<RateLimitRequest>,
    ) -> Reply<RateLimitResponse> {
        self.answer("ShouldRateLimit", request, Engine::should_rate_limit).await
    }
}
