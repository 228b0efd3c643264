//! What a history is made of, and the policy that it is recorded under.

use std::{sync::Arc, time::Duration};

pub const POLICY: &str = r#"
    [namespace.default]
    hold = "1s"
    limit.total = { max = 16, window = "24h", when = { metered = "yes" } }
    limit.sliding = { max = 4, window = "2s", routes = ["* /Sliding"] }
    limit.fixed = { max = 4, window = "2s", routes = ["* /Fixed"], algorithm = "fixed" }
    limit.bucket = { max = 4, window = "2s", routes = ["* /Bucket"], algorithm = "bucket" }
    quota.projects = { max = 5, per = ["account"] }
"#;
pub const HOLD: Duration = Duration::from_secs(1);
pub const TOTAL_MAX: usize = 16;
pub const PACE_MAX: usize = 4;
pub const PACE_WINDOW: Duration = Duration::from_secs(2);
pub const QUOTA_MAX: usize = 5;

/// A scope, and the subject of `total` and `projects`. It has a run of neighbouring keys.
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
    /// Each take is of a new resource.
    Take(Tenant, u64),
    GiveBack(Tenant, u64),
}

#[derive(Clone, Copy, Debug)]
pub struct Reserve {
    pub attempt_id: u64,
    pub body: u8,
    pub resume: bool,
    /// Charges the tenant's `total`, and claims a project named after `attempt_id`.
    pub metered: bool,
}

/// What the holder of a token does with it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Finish {
    Commit { response: u64 },
    Extend,
    Release { no_effect: bool },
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
