use envoy_types::pb::{
    envoy::{
        extensions::common::ratelimit::v3::{
            RateLimitDescriptor,
            rate_limit_descriptor::{Entry, RateLimitOverride},
        },
        service::ratelimit::v3::{
            RateLimitRequest, RateLimitResponse,
            rate_limit_response::{Code, rate_limit::Unit},
        },
    },
    google::protobuf::UInt64Value,
};

use super::Ledger;
use crate::{
    ledger::{Error, SetOverride, ShouldRateLimit},
    proto::{Override, SetOverrideRequest},
};

const PER_USER: &str = "limit.user = { max = 10, window = '1h', per = ['user'] }";

fn ledger(limits: &str) -> Ledger {
    Ledger::new(&format!("[namespace.default]\n{limits}"))
}

/// Reads a descriptor such as `user=ada plan=pro`. A word such as `+3` or `-3` gives it hits of its
/// own, and a word such as `5/HOUR` overrides its limit.
fn descriptor(text: &str) -> RateLimitDescriptor {
    let mut descriptor = RateLimitDescriptor::default();
    for word in text.split_whitespace() {
        if let Some((key, value)) = word.split_once('=') {
            descriptor.entries.push(Entry { key: key.into(), value: value.into() });
        } else if let Some((max, unit)) = word.split_once('/') {
            let unit = Unit::from_str_name(unit).unwrap().into();
            descriptor.limit =
                Some(RateLimitOverride { requests_per_unit: max.parse().unwrap(), unit });
        } else {
            descriptor.hits_addend = Some(UInt64Value { value: word[1..].parse().unwrap() });
            descriptor.is_negative_hits = word.starts_with('-');
        }
    }
    descriptor
}

fn request(descriptors: &[&str]) -> RateLimitRequest {
    let descriptors = descriptors.iter().copied().map(descriptor).collect();
    RateLimitRequest { domain: "default".into(), descriptors, hits_addend: 0 }
}

impl Ledger {
    fn try_ask(&mut self, request: &RateLimitRequest) -> Result<RateLimitResponse, Error> {
        Ok(self.decide(ShouldRateLimit::new(&self.namespaces, request)?)?.response)
    }

    /// Each descriptor's status: the name of its limit and what is left, after a `!` if it refuses.
    #[track_caller]
    fn ask(&mut self, descriptors: &[&str]) -> Vec<String> {
        let response = self.try_ask(&request(descriptors)).unwrap();
        let is_refused = response.statuses.iter().any(|status| status.code() == Code::OverLimit);
        assert_eq!(response.overall_code(), if is_refused { Code::OverLimit } else { Code::Ok });
        let statuses = response.statuses.iter().map(|status| {
            let mark = if status.code() == Code::Ok { "" } else { "!" };
            match &status.current_limit {
                Some(limit) => format!("{mark}{} {}", limit.name, status.limit_remaining),
                None => format!("{mark}none"),
            }
        });
        statuses.collect()
    }
}

#[test]
fn hits_come_from_the_descriptor_or_else_from_the_request_where_0_means_1() {
    let mut ledger = ledger(PER_USER);
    let descriptors = ["user=ada", "user=bob +4", "user=cy +0"];
    assert_eq!(ledger.ask(&descriptors), ["user 9", "user 6", "user 10"]);
    ledger.try_ask(&RateLimitRequest { hits_addend: 3, ..request(&descriptors) }).unwrap();
    assert_eq!(ledger.ask(&["user=ada +0", "user=bob +0"]), ["user 6", "user 2"]);
    assert_eq!(ledger.ask(&["user=bob +2", "user=cy +0"]), ["user 0", "user 10"]);
    assert_eq!(ledger.ask(&["user=bob +0"]), ["!user 0"]);
}

#[test]
fn a_descriptor_selects_the_limits_that_it_has_values_for() {
    let mut ledger = ledger(
        "limit.account = { max = 50, window = '1h' }
        limit.mail = { max = 40, window = '1h', per = ['to'], when = { kind = 'a,b' } }
        limit.orders = { max = 30, window = '1h', per = ['shop'], routes = ['POST /s/{shop}'] }
        limit.running = { max = 0, algorithm = 'concurrent' }",
    );
    assert_eq!(
        ledger.ask(&["scope=ada", "scope=", "other=1"]),
        ["account 49", "account 49", "none"]
    );
    assert_eq!(ledger.ask(&["to=1 kind=a kind=b", "to=1 kind=a"]), ["mail 39", "none"]);
    let routes = ["method=post path=/s/1?a=b", "method=GET path=/s/1", "shop=1"];
    assert_eq!(ledger.ask(&routes), ["orders 29", "none", "none"]);
    assert_eq!(ledger.ask(&["scope=ada method=POST path=/s/1"]), ["orders 28"]);
}

#[test]
fn a_refusal_charges_nothing_but_what_is_already_spent() {
    let mut ledger = ledger(PER_USER);
    ledger.ask(&["user=cy +5"]);
    let descriptors = ["user=ada", "user=bob +11", "user=cy -5", "user=dee semel.spent=true +3"];
    assert_eq!(ledger.ask(&descriptors), ["user 10", "!user 10", "user 5", "user 7"]);
    assert_eq!(ledger.ask(&["user=ada +0", "user=dee +0"]), ["user 10", "user 7"]);
}

#[test]
fn equal_descriptors_add_up_and_different_ones_are_views_of_one_request() {
    let mut ledger = ledger("limit.user = { max = 10, window = '1h', max_for.plan.pro = 20 }");
    assert_eq!(ledger.ask(&["scope=ada", "scope=ada +2"]), ["user 7", "user 7"]);
    assert_eq!(ledger.ask(&["scope=ada +4", "scope=ada +4"]), ["!user 7", "!user 7"]);
    assert_eq!(ledger.ask(&["scope=ada +2", "scope=ada page=1"]), ["user 5", "user 5"]);
    assert_eq!(ledger.ask(&["scope=ada a=1 b=2", "scope=ada plan=pro"]), ["user 14", "user 14"]);
}

#[test]
fn a_named_cost_goes_only_to_the_limits_of_that_name() {
    let mut ledger = ledger(
        "limit.requests = { max = 5, window = '1h' }
        limit.input = { max = 100, window = '1h', cost = 'input' }
        limit.output = { max = 200, window = '1h', cost = 'output' }",
    );
    let costs = ["scope=ada", "scope=ada semel.cost=input +60", "scope=ada semel.cost=output +199"];
    assert_eq!(ledger.ask(&costs), ["output 1", "input 40", "output 1"]);
    assert_eq!(ledger.ask(&["scope=ada"]), ["output 1"]);
    assert_eq!(ledger.ask(&["scope=ada semel.cost=output semel.spent=true +9"]), ["output 0"]);
    assert_eq!(ledger.ask(&["scope=ada", "scope=ada semel.cost=input"]), ["!output 0", "input 40"]);
}

#[test]
fn a_limit_on_hits_addend_takes_a_descriptors_own_hits_as_spent() {
    let mut ledger = ledger("limit.tokens = { max = 100, window = '1h', cost = 'hits_addend' }");
    for left in ["tokens 100", "tokens 30"] {
        assert_eq!(ledger.ask(&["scope=ada"]), [left]);
        assert_eq!(ledger.ask(&["scope=ada +0"]), [left]);
        assert!(!ledger.ask(&["scope=ada +70"])[0].starts_with('!'));
    }
    assert_eq!(ledger.ask(&["scope=ada +0"]), ["!tokens 0"]);
    assert_eq!(ledger.ask(&["scope=ada -41"]), ["tokens 1"]);
}

#[test]
fn spent_and_negative_hits_of_any_size_work_under_every_algorithm() {
    let windows = ["sliding", "fixed", "bucket"].map(|it| format!("window='1h', algorithm='{it}'"));
    for span in windows.iter().map(String::as_str).chain(["period = 'month'"]) {
        let mut ledger = ledger(&format!("limit.all = {{ max = 10, {span} }}"));
        assert_eq!(ledger.ask(&["scope=ada -5"]), ["all 10"], "{span}");
        assert_eq!(ledger.ask(&["scope=ada semel.spent=true +14"]), ["all 0"], "{span}");
        assert_eq!(ledger.ask(&["scope=ada -7"]), ["all 3"], "{span}");
        assert_eq!(ledger.ask(&["scope=ada -70"]), ["all 10"], "{span}");

        let most = format!("scope=ada semel.spent=true +{}", u64::MAX);
        for _ in 0..2 {
            assert_eq!(ledger.ask(&[&most, &most]), ["all 0", "all 0"], "{span}");
        }
        assert_eq!(ledger.ask(&["scope=ada"]), ["!all 0"], "{span}");
    }
}

#[test]
fn a_descriptors_limit_replaces_the_maximum_unless_an_operator_has_set_one() {
    let per_day = "limit.daily = { max = 99, period = 'day', per = ['user'] }";
    let mut ledger = ledger(&format!("{PER_USER}\n{per_day}"));
    assert_eq!(ledger.ask(&["user=ada +15 20/HOUR"]), ["user 5"]);
    assert_eq!(ledger.ask(&["user=ada"]), ["!user 0"]);
    assert_eq!(ledger.ask(&["user=bob 3/DAY"]), ["daily 2"]);

    let subject = [("user".into(), "ada".into())].into();
    let wanted = Override { rule: "user".into(), subject, max: Some(17), ..Default::default() };
    let change = SetOverrideRequest { r#override: Some(wanted), ..Default::default() };
    ledger.decide(SetOverride::new(&ledger.namespaces, change).unwrap()).unwrap();
    assert_eq!(ledger.ask(&["user=ada 20/HOUR"]), ["user 1"]);
}

#[test]
fn a_status_has_envoys_units_and_whole_seconds() {
    for (span, unit, reset) in [
        ("window = '1s'", Unit::Second, 1),
        ("window = '60s'", Unit::Minute, 60),
        ("window = '90s'", Unit::Unknown, 90),
        ("window = '7d'", Unit::Week, 7 * 86_400),
        ("period = 'day'", Unit::Day, 86_400),
        // The tests start on 4 October.
        ("period = 'month'", Unit::Month, 28 * 86_400),
    ] {
        let mut ledger = ledger(&format!("limit.all = {{ max = 9000000000, {span} }}"));
        ledger.ask(&["scope=ada"]);
        ledger.now += 300;
        let status = ledger.try_ask(&request(&["scope=ada +0"])).unwrap().statuses.remove(0);
        let limit = status.current_limit.unwrap();
        assert_eq!((limit.unit(), status.duration_until_reset.unwrap().seconds), (unit, reset));
        assert_eq!((limit.requests_per_unit, status.limit_remaining), (u32::MAX, u32::MAX));
    }
}

#[test]
fn a_shadow_limit_is_reported_to_telemetry_alone() {
    let mut ledger = ledger("limit.trial = { max = 1, window = '1h', shadow = true }");
    assert_eq!(ledger.ask(&["scope=ada"]), ["none"]);
    let call = ShouldRateLimit::new(&ledger.namespaces, &request(&["scope=ada"])).unwrap();
    let answer = ledger.decide(call).unwrap();
    assert_eq!(answer.shadowed, ["trial"]);
    assert_eq!(answer.response.overall_code(), Code::Ok);
    assert_eq!(answer.response.response_headers_to_add, []);
}

#[test]
fn only_a_call_that_cannot_be_refused_finishes_work() {
    let ledger = ledger(PER_USER);
    let finishes = |descriptors: &[&str]| {
        ShouldRateLimit::new(&ledger.namespaces, &request(descriptors)).unwrap().only_reports()
    };
    assert!(finishes(&["user=ada semel.spent=true", "user=bob -1", "other=1"]));
    assert!(!finishes(&["user=ada semel.spent=true", "user=bob +0"]));
}

#[test]
fn a_mistake_is_named() {
    let mut ledger = ledger(PER_USER);
    let users: Vec<_> = (0..17).map(|user| format!("user={user}")).collect();
    for (descriptors, problem) in [
        (vec![], "descriptors is required"),
        (vec!["user=ada"; 65], "the limit is 64"),
        (users.iter().map(String::as_str).collect(), "17 subjects"),
        (vec![&"a=b ".repeat(33)], "33 entries"),
        (vec![&format!("user={}", "a".repeat(1 << 19))], "the limit is 524288"),
        (vec!["user=ada semel.spent=yes"], "semel.spent"),
        (vec!["user=ada semel.costs=tokens"], "semel.costs"),
        (vec!["user=ada 5/MINUTE"], "MINUTE"),
        (vec!["user=ada 5/UNKNOWN"], "UNKNOWN"),
    ] {
        let error = ledger.try_ask(&request(&descriptors)).unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
    }
    let lost = RateLimitRequest { domain: "typo".into(), ..request(&["user=ada"]) };
    assert!(matches!(ledger.try_ask(&lost), Err(Error::UnknownNamespace(_))));
}
