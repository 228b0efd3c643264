//! What a history is made of, and the policy that it is recorded under.

use std::{sync::Arc, time::Duration};

use super::metering::Price;

pub const POLICY: &str = r#"
    [namespace.default]
    hold = "1s"
    limit.total = { max = 16, window = "24h", when = { metered = "yes" } }
    limit.sliding = { max = 4, window = "2s", routes = ["* /Sliding"] }
    limit.fixed = { max = 4, window = "2s", routes = ["* /Fixed"], algorithm = "fixed" }
    limit.bucket = { max = 4, window = "2s", routes = ["* /Bucket"], algorithm = "bucket" }
    limit.running = { max = 3, algorithm = "concurrent", when = { priced = "yes" } }
    quota.projects = { max = 5, per = ["account"] }

    [namespace.default.limit.tokens]
    max = 60
    max_for = { plan = { pro = 150 } }
    period = "month"
    billing_day = "since"
    cost = "tokens"
    when = { priced = "yes" }

    # No month ends during a run, so this limit shows what settling does at the end of a period.
    [namespace.default.limit.recent]
    max = 1000000
    window = "2s"
    algorithm = "fixed"
    cost = "tokens"
    when = { priced = "yes" }
"#;
pub const HOLD: Duration = Duration::from_secs(1);
pub const TOTAL_MAX: usize = 16;
pub const PACE_MAX: usize = 4;
pub const PACE_WINDOW: Duration = Duration::from_secs(2);
pub const RECENT_WINDOW: Duration = Duration::from_secs(2);
pub const QUOTA_MAX: usize = 5;

/// A scope, and the subject of every rule but the paces. It has a run of neighbouring keys.
pub type Tenant = u32;
pub type Key = u32;
pub type Token = Arc<str>;

pub fn tenant_of(key: Key) -> Tenant {
    key / 16
}

/// The limits with a short window. Each has one subject, for which all replicas compete.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pace {
    Sliding,
    Fixed,
    Bucket,
}

pub const PACES: [Pace; 3] = [Pace::Sliding, Pace::Fixed, Pace::Bucket];

#[derive(Clone, Debug)]
pub enum Call {
    Reserve(Key, Reserve),
    Finish(Key, Token, Finish),
    Get(Key),
    /// Charges the tenant's `total`.
    Admit(Tenant),
    Pace(Pace),
    /// An Admit that gets a ticket.
    Begin(Tenant, Price),
    /// The Extend of a ticket.
    Keep(Tenant, Token),
    /// The number is the true cost.
    Settle(Tenant, Token, Option<u64>),
    GetUsage(Tenant),
    /// Each take is of a new resource.
    Take(Tenant, u64),
    GiveBack(Tenant, u64),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Reserve {
    pub attempt_id: u64,
    pub body: u8,
    pub resume: bool,
    /// Charges the tenant's `total`, and claims a project named after `attempt_id`.
    pub metered: bool,
    /// Only work with a price is under `tokens`, `recent` and `running`.
    pub price: Option<Price>,
}

/// What the holder of a token does with it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Finish {
    Commit { response: u64, cost: Option<u64> },
    Extend,
    Release { no_effect: bool, cost: Option<u64> },
}

/// Get's answers are those that a Reserve without `resume` would have had.
#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    /// The call may have applied, or may yet.
    Unknown,
    Acquired {
        token: Token,
        attempt: u32,
        fence: i64,
    },
    Replayed(u64),
    InProgress,
    Unresolved,
    Conflict,
    RateLimited,
    /// The limit `tokens` refused.
    OutOfTokens,
    /// The limit `running` refused.
    Busy,
    Begun(Token),
    Usage {
        tokens: u64,
        recent: u64,
        places: u64,
    },
    QuotaExceeded,
    Done,
    ReservationLost,
    AlreadyCommitted,
    NoRecord,
    /// Nothing in this workload should get it.
    Unexpected(String),
}

impl Answer {
    /// 0 unless it acquired.
    pub fn attempt(&self) -> u32 {
        if let Self::Acquired { attempt, .. } = self { *attempt } else { 0 }
    }
}

/// Times count from the start of the run, on the one clock that all clients share.
#[derive(Clone, Debug)]
pub struct Operation {
    pub call: Call,
    pub answer: Answer,
    pub start: Duration,
    pub end: Duration,
}

impl Operation {
    pub fn key(&self) -> Option<Key> {
        match self.call {
            Call::Reserve(key, _) | Call::Finish(key, ..) | Call::Get(key) => Some(key),
            _ => None,
        }
    }

    /// The call as one of unknown outcome, if it may have written more than its answer tells.
    ///
    /// A replica that gets no answer from etcd decides the call again, so a call may have written
    /// once before it got the answer that it gives. That shows only if the hold that it wrote had
    /// time to lapse, or if it was a Release and another attempt then took the key.
    pub fn in_doubt(&self) -> Option<Self> {
        let may_show = match self.call {
            _ if self.answer == Answer::Unknown => true,
            Call::Reserve(..) | Call::Finish(_, _, Finish::Extend) => self.end - self.start >= HOLD,
            Call::Finish(_, _, Finish::Release { .. }) => self.answer == Answer::ReservationLost,
            _ => false,
        };
        may_show.then(|| Self { answer: Answer::Unknown, end: Duration::MAX, ..self.clone() })
    }
}
