//! What a history is made of, and the policy that it is recorded under.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use semel::proto::ListClaimsResponse;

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
/// The number of an operation. A call that is sent again gets a new one. A Reserve sends it as a
/// label and a Release as its reason, so that a record says which operations wrote it.
pub type Serial = usize;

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

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    /// The call may have applied, or may yet.
    Unknown,
    /// No connection could be made for the call.
    NeverSent,
    /// The replica promises that it applied nothing.
    Overloaded,
    Acquired {
        token: Token,
        attempt: u32,
        fence: i64,
    },
    Found(Record),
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
        total: u64,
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
    /// Whether the call ended without the ledger's answer.
    pub fn is_missing(&self) -> bool {
        matches!(self, Self::Unknown | Self::NeverSent | Self::Overloaded)
    }

    /// 0 unless it names an attempt.
    pub fn attempt(&self) -> u32 {
        match *self {
            Self::Acquired { attempt, .. } | Self::Found(Record { attempt, .. }) => attempt,
            _ => 0,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Record {
    /// The Reserve that began the first attempt.
    pub creator: Serial,
    pub attempt: u32,
    pub standing: Standing,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    Held,
    Lapsed,
    Released(Serial),
    Committed(u64),
}

/// How a call travels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    Alone,
    Batch,
    Stream,
}

pub struct History {
    /// In the order of their answers, without the calls that cannot have changed or shown anything.
    pub operations: Vec<Operation>,
    pub left_out: LeftOut,
    /// What each tenant held in the end.
    pub claims: BTreeMap<Tenant, ListClaimsResponse>,
    /// The time of day from which the operations' times count.
    pub began: SystemTime,
    /// Every write was applied by this time, or never. The later operations are the final readings.
    pub drained_by: Duration,
    /// The time by which every hold that a client was given must have lapsed.
    pub lapsed_by: Duration,
}

#[derive(Clone, Copy, Default)]
pub struct LeftOut {
    pub never_sent: usize,
    pub overloaded: usize,
    pub unanswered_reads: usize,
}

impl History {
    /// The operations of each key, tenant or other group.
    pub fn grouped<G: Ord>(
        &self,
        group_of: impl Fn(&Operation) -> Option<G>,
    ) -> BTreeMap<G, Vec<&Operation>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for operation in &self.operations {
            if let Some(group) = group_of(operation) {
                groups.entry(group).or_default().push(operation);
            }
        }
        groups
    }

    /// The last of these operations' answers, if it is a final reading.
    pub fn final_reading<'a>(&self, operations: &[&'a Operation]) -> Option<&'a Answer> {
        operations.last().filter(|last| last.start >= self.drained_by).map(|last| &last.answer)
    }
}

/// Times count from the start of the run, on the one clock that all clients share.
#[derive(Clone, Debug)]
pub struct Operation {
    pub serial: Serial,
    pub call: Call,
    pub answer: Answer,
    pub start: Duration,
    pub end: Duration,
    pub replica: usize,
    pub route: Route,
}

impl Operation {
    pub fn key(&self) -> Option<Key> {
        match self.call {
            Call::Reserve(key, _) | Call::Finish(key, ..) | Call::Get(key) => Some(key),
            _ => None,
        }
    }

    /// Whether the call may have written more than its answer tells.
    ///
    /// A replica that gets no answer from etcd decides the call again, so a call may have written
    /// once before it got the answer that it gives. That shows only if the hold that it wrote had
    /// time to lapse, or if it was a Release and another attempt then took the key.
    pub fn is_in_doubt(&self) -> bool {
        match self.call {
            _ if self.answer == Answer::Unknown => true,
            Call::Reserve(..) | Call::Finish(_, _, Finish::Extend) => self.end - self.start >= HOLD,
            Call::Finish(_, _, Finish::Release { .. }) => self.answer == Answer::ReservationLost,
            _ => false,
        }
    }
}
