//! Where a call's limits stand, in Envoy's terms.

use std::{cmp::Reverse, time::Duration};

use envoy_types::pb::{
    envoy::{
        config::core::v3::HeaderValue,
        service::ratelimit::v3::{
            RateLimitResponse,
            rate_limit_response::{Code, DescriptorStatus, RateLimit, rate_limit::Unit},
        },
    },
    google::protobuf,
};

use crate::{
    ledger::{limits::meters::Meter, millis},
    policy::{Limit, Period},
    proto,
};

/// Where one subject stands after the call.
pub struct Standing {
    unit: Unit,
    usage: proto::Usage,
    /// Set if this limit refuses. The wait is [`Duration::MAX`] if waiting cannot help.
    wait: Option<Duration>,
}

impl Standing {
    /// End users are not told of shadow limits, so these have no standing.
    pub fn of(meter: &Meter, is_call_refused: bool) -> Option<Self> {
        // A call that passed has been charged, so its meters may have become short since.
        let refuses = is_call_refused && meter.is_short();
        (!meter.limit().shadow).then(|| Self {
            unit: unit_of(meter.limit()),
            usage: meter.usage(),
            wait: refuses.then(|| meter.announced_wait().unwrap_or(Duration::MAX)),
        })
    }
}

/// A status has room for one limit, so it shows the tightest of a descriptor's limits.
pub fn status<'a>(standings: impl Iterator<Item = &'a Standing>) -> DescriptorStatus {
    let tightest = standings.min_by_key(|it| (Reverse(it.wait), it.usage.remaining));
    let Some(Standing { unit, usage, wait }) = tightest else {
        return DescriptorStatus { code: code(false), ..Default::default() };
    };
    let narrow = |count: u64| count.try_into().unwrap_or(u32::MAX);
    let reset_after = || usage.reset_after?.try_into().ok();
    let reset = wait.filter(|wait| *wait < Duration::MAX).or_else(reset_after).unwrap_or_default();
    DescriptorStatus {
        code: code(wait.is_some()),
        current_limit: Some(RateLimit {
            name: usage.rule.clone(),
            requests_per_unit: narrow(usage.max),
            unit: (*unit).into(),
        }),
        limit_remaining: narrow(usage.remaining),
        // Envoy drops the fraction of a second, and would then tell callers to come back too soon.
        duration_until_reset: Some(protobuf::Duration {
            seconds: millis(reset).div_ceil(1000) as i64,
            nanos: 0,
        }),
        quota: None,
    }
}

/// Envoy gives the end user the headers of `response`, and also its body if the call is refused.
pub fn of(
    is_refused: bool,
    statuses: Vec<DescriptorStatus>,
    response: proto::Response,
) -> RateLimitResponse {
    let header = |proto::Header { name, value }| HeaderValue { key: name, value, ..<_>::default() };
    RateLimitResponse {
        overall_code: code(is_refused),
        statuses,
        response_headers_to_add: response.headers.into_iter().map(header).collect(),
        raw_body: response.body.into(),
        ..Default::default()
    }
}

pub fn unit_of(limit: &Limit) -> Unit {
    match (limit.calendar.as_ref().map(|calendar| calendar.period), limit.window.as_secs()) {
        (Some(Period::Year), _) => Unit::Year,
        (Some(Period::Month), _) => Unit::Month,
        (_, 604_800) => Unit::Week,
        (_, 86_400) => Unit::Day,
        (_, 3600) => Unit::Hour,
        (_, 60) => Unit::Minute,
        (_, 1) => Unit::Second,
        _ => Unit::Unknown,
    }
}

fn code(is_refused: bool) -> i32 {
    if is_refused { Code::OverLimit } else { Code::Ok }.into()
}
