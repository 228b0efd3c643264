//! A model of one subject's named cost and places, worked out from what its callers saw.
//!
//! The simulator and the checked histories in `tests/service` both compile these files, so they use
//! nothing of the ledger. Calls overlap and some get no answer, so the model knows only a range for
//! each count. Every answer must fit that range.

mod costs;
mod places;

pub use self::costs::Periods;

/// Milliseconds from the start of the run, by the true clock.
pub type Time = u64;

pub const NEVER: Time = Time::MAX;

/// The limits that the policy of a run must have.
pub const TOKENS_MAX: u64 = 60;
pub const PRO_TOKENS_MAX: u64 = 150;
pub const PLACES_MAX: u64 = 3;

/// The plans that callers are on. Only the last one is in the policy.
pub const PLANS: [&str; 3] = ["", "typo", "pro"];

/// What a call says about the work that it wants to begin.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Price {
    pub plan: &'static str,
    pub estimate: Option<u64>,
}

/// When a call took effect. A call that got no answer has ended [`NEVER`], as it may take effect at
/// any later time, or not at all.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub sent: Time,
    pub ended: Time,
}

impl Span {
    fn precedes(self, other: Self) -> bool {
        self.ended < other.sent
    }
}

/// An attempt or a ticket that was granted, or that may have been.
#[derive(Clone, Debug)]
pub struct Work {
    pub price: Price,
    pub grant: Span,
    /// The calls that were promised a hold, each with the length of that hold.
    pub holds: Vec<(Span, Time)>,
    /// Each Commit, Release or Settle that may have ended the work, with its true cost.
    pub endings: Vec<(Span, Option<u64>)>,
    /// The time by which every hold of the work must have lapsed.
    pub lapsed_by: Time,
}

impl Work {
    /// Work that nobody heard of, which a call without an answer may have begun.
    pub fn unseen(price: Price, sent: Time, lapsed_by: Time) -> Self {
        let grant = Span { sent, ended: NEVER };
        Self { price, grant, holds: Vec::new(), endings: Vec::new(), lapsed_by }
    }

    fn has_ended_before(&self, call: Span) -> bool {
        self.endings.iter().any(|(ending, _)| ending.precedes(call))
    }
}

pub struct Subject {
    pub works: Vec<Work>,
    /// When the store dropped a lease, which can end a hold or a count early.
    pub dropped_leases: Vec<Time>,
}

impl Subject {
    fn dropped_a_lease(&self, from: Time, to: Time) -> bool {
        self.dropped_leases.iter().any(|at| (from..=to).contains(at))
    }
}

/// Says which rule an answer breaks.
pub type Verdict = Result<(), &'static str>;

fn require(holds: bool, problem: &'static str) -> Verdict {
    if holds { Ok(()) } else { Err(problem) }
}
