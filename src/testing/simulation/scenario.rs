//! What a seed decides before the run begins. Each kind of fault is left out of many runs, because
//! drastic faults would otherwise hide the effects of subtle faults.

use std::sync::LazyLock;

use super::dice::Dice;
use crate::{
    ledger::Millis,
    policy::Policy,
    testing::metering::{PLACES_MAX, PRO_TOKENS_MAX, TOKENS_MAX},
};

pub const SECOND: Millis = 1000;
pub const DAY: Millis = 24 * 3600 * SECOND;

/// The retention of committed and of abandoned records. It is longer than any Txn can be late.
pub const RETENTION: Millis = 10 * SECOND;
/// The policy's hold, which an operator who takes a key over gets.
pub const HOLD: Millis = SECOND;
pub const WINDOW: Millis = 4 * SECOND;
pub const RATE_MAX: u64 = 10;
pub const QUOTA_MAX: u64 = 3;
pub const RESOURCES: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Algorithm {
    Sliding,
    Fixed,
    Bucket,
}

#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    pub replicas: usize,
    pub clients: usize,
    /// How long clients race and faults happen.
    pub length: Millis,
    /// The longest that a client pauses between calls.
    pub pause: Millis,
    /// The longest that a message to or from a healthy store takes.
    pub latency: Millis,
    /// The percentage of requests to the store that go wrong.
    pub mishaps: u32,
    /// The most that a replica's clock is ahead or behind.
    pub skew: Millis,
    pub tick: Millis,
    pub max_request_bytes: usize,
    pub crashes: bool,
    pub outages: bool,
    pub restarts: bool,
    pub drops_leases: bool,
    pub fills_up: bool,
    pub algorithm: Algorithm,
    pub counts_all: bool,
    /// The rate limit's maximum is set again as an override, so its counter has no lease.
    pub has_override: bool,
    /// The percentage of work that has a price.
    pub priced: u32,
    /// The run goes on until every record must be gone.
    pub awaits_sweep: bool,
    /// One more client sends its calls in Batches.
    pub has_batches: bool,
    pub operators: usize,
    /// The replicas have encryption keys, and rotate them during the run.
    pub is_encrypted: bool,
}

impl Scenario {
    pub fn draw(dice: &Dice) -> Self {
        Self {
            replicas: dice.pick(&[1, 2, 3, 3]),
            clients: dice.pick(&[2, 4, 6]),
            length: dice.pick(&[3, 3, 6, 6, 12, 24]) * SECOND,
            pause: dice.pick(&[200, 800]),
            latency: dice.pick(&[2, 10, 10, 60]),
            mishaps: dice.pick(&[0, 2, 8, 25]),
            skew: dice.pick(&[0, 0, 20, 500, DAY]),
            tick: dice.pick(&[4, 12, 12, 60, 60]) * SECOND,
            max_request_bytes: dice.pick(&[10_000, usize::MAX, usize::MAX]),
            crashes: dice.chance(50),
            outages: dice.chance(30),
            restarts: dice.chance(30),
            drops_leases: dice.chance(25),
            fills_up: dice.chance(15),
            algorithm: dice.pick(&[Algorithm::Sliding, Algorithm::Fixed, Algorithm::Bucket]),
            counts_all: dice.chance(40),
            has_override: dice.chance(25),
            priced: dice.pick(&[0, 40, 90]),
            awaits_sweep: dice.chance(5),
            has_batches: dice.chance(40),
            operators: dice.pick(&[0, 0, 1, 2]),
            is_encrypted: dice.chance(30),
        }
    }

    /// Whether the store answers every request, and keeps every lease.
    pub fn is_healthy(&self) -> bool {
        self.mishaps == 0 && !self.outages && !self.drops_leases
    }

    /// The policy has two editions, and each must find the records that were made under the other.
    pub fn policy(&self, is_second_edition: bool) -> Policy {
        static POLICIES: LazyLock<Vec<Policy>> = LazyLock::new(|| (0..12).map(policy).collect());
        let index = self.algorithm as usize * 4 + usize::from(self.counts_all) * 2;
        POLICIES[index + usize::from(is_second_edition)].clone()
    }
}

/// The limit "total" never refuses, and so shows what was charged over the whole run.
fn policy(index: usize) -> Policy {
    let algorithm = ["sliding", "fixed", "bucket"][index / 4];
    let counts = ["accepted", "all"][index / 2 % 2];
    let (fingerprint, per) = [("content", "endpoint"), ("bytes", "scope")][index % 2];
    let text = format!(
        r#"
        [namespace.default]
        hold = "{HOLD}ms"
        retention = "{RETENTION}ms"
        abandoned_retention = "{RETENTION}ms"
        fingerprint = "{fingerprint}"
        key.per = "{per}"
        quota.things = {{ max = {QUOTA_MAX}, per = [] }}
        limit.total = {{ max = 1000000, window = "30d", routes = ["POST /limited"] }}

        [namespace.default.limit.rate]
        max = {RATE_MAX}
        window = "{WINDOW}ms"
        algorithm = "{algorithm}"
        counts = "{counts}"
        routes = ["POST /limited"]

        [namespace.default.limit.tokens]
        max = {TOKENS_MAX}
        max_for.plan.pro = {PRO_TOKENS_MAX}
        period = "month"
        time_zone = "America/Los_Angeles"
        billing_day = "since"
        cost = "tokens"
        when.priced = "yes"

        [namespace.default.limit.running]
        max = {PLACES_MAX}
        algorithm = "concurrent"
        when.priced = "yes"
        "#
    );
    Policy::parse(&text).unwrap()
}

/// Limits apply to even keys. Odd keys share no counter, and so make batches of many groups.
pub fn is_limited(key: u32) -> bool {
    key.is_multiple_of(2)
}

/// When any claim on a resource ends, counted from the start of the run.
pub fn expiry(resource: u32) -> Option<Millis> {
    (resource % 2 == 1).then_some(Millis::from(resource) * 2 * SECOND)
}
