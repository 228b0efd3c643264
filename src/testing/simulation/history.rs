//! What clients asked and heard, and when. The model sees nothing else of the engines.

use std::{fmt, ops::Range};

use crate::{
    ledger::{Error, Millis},
    testing::metering::Price,
};

/// Tokens, tickets and ids are random, so the history numbers them in order of first appearance.
pub type Name = usize;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Ask {
    pub key: u32,
    pub body: u32,
    pub attempt_id: Option<u32>,
    pub resume: bool,
    pub hold: Millis,
    pub wait: Millis,
    pub claim: Option<u32>,
    /// Only work with a price is under the limits on tokens and on concurrency.
    pub price: Option<Price>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attempt {
    pub key: u32,
    pub record: Name,
    pub number: u32,
    pub token: Name,
    pub fence: i64,
}

/// Begin is an Admit that gets a ticket, and Keep is the Extend of that ticket. In the calls that end
/// work, `cost` is the true number of tokens.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Request {
    Reserve(Ask),
    Get { key: u32 },
    Commit { by: Attempt, response: u32, give_back: bool, cost: Option<u64> },
    Extend { by: Attempt, hold: Millis, checkpoint: Option<u32> },
    Release { by: Attempt, no_effect: bool, cost: Option<u64> },
    Admit { cost: u64 },
    Begin { price: Price, hold: Millis },
    Keep { ticket: Name, hold: Millis },
    Settle { ticket: Name, cost: Option<u64> },
    GetUsage,
    UpdateClaims { take: Option<u32>, give_back: Option<u32> },
    ListClaims,
    SetOverride,
}

/// Get uses the same replies as Reserve.
#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Acquired {
        attempt: Attempt,
        hold: Millis,
        checkpoint: Option<u32>,
    },
    /// `response` is `None` if the replay is not a response that any client commits.
    Replayed {
        record: Name,
        response: Option<u32>,
    },
    InProgress {
        record: Name,
        number: u32,
    },
    Unresolved {
        record: Name,
        number: u32,
    },
    Conflict {
        record: Name,
    },
    RateLimited,
    /// The limit on tokens refused.
    OutOfTokens,
    /// The limit on concurrency refused.
    Busy,
    QuotaExceeded,
    /// `total` is all that was ever charged to the limit that counts accepted work.
    Admitted {
        total: u64,
    },
    Begun {
        ticket: Name,
        hold: Millis,
    },
    Usage {
        tokens: u64,
        places: u64,
    },
    Claims {
        resources: Vec<u32>,
        used: u64,
    },
    Done,
    Failed(Error),
    /// The client cancelled the call, or its replica crashed.
    Silence,
}

/// One call. Its times count from the start of the run, by the true clock and not a replica's.
#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub replica: usize,
    pub sent: Millis,
    pub ended: Millis,
    pub request: Request,
    pub reply: Reply,
    /// One of the replica's writes went unanswered during the call, so the call may have done more
    /// than its reply says.
    pub troubled: bool,
}

impl Call {
    pub fn precedes(&self, other: &Self) -> bool {
        self.ended < other.sent
    }

    pub fn is_unanswered(&self) -> bool {
        use Error::{LedgerFull, StoreUnavailable};
        matches!(self.reply, Reply::Silence | Reply::Failed(StoreUnavailable | LedgerFull))
    }

    /// Whether the call may have had an effect that its reply does not show, then or later.
    pub fn is_in_doubt(&self) -> bool {
        self.troubled || self.is_unanswered()
    }

    pub fn ask(&self) -> Option<Ask> {
        if let Request::Reserve(ask) = self.request { Some(ask) } else { None }
    }

    pub fn price(&self) -> Option<Price> {
        match self.request {
            Request::Begin { price, .. } => Some(price),
            _ => self.ask()?.price,
        }
    }

    pub fn acquired(&self) -> Option<Attempt> {
        if let Reply::Acquired { attempt, .. } = self.reply { Some(attempt) } else { None }
    }

    /// The attempt whose token the call carries.
    pub fn by(&self) -> Option<Attempt> {
        match self.request {
            Request::Commit { by, .. } | Request::Extend { by, .. } => Some(by),
            Request::Release { by, .. } => Some(by),
            _ => None,
        }
    }

    pub fn key(&self) -> Option<u32> {
        match self.request {
            Request::Reserve(Ask { key, .. }) | Request::Get { key } => Some(key),
            _ => self.by().map(|attempt| attempt.key),
        }
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { replica, sent, ended, request, reply, troubled } = self;
        let troubled = if *troubled { " (troubled)" } else { "" };
        write!(f, "{sent:>6}..{ended:<6} on {replica}: {request:?} -> {reply:?}{troubled}")
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    Crash { replica: usize },
    Outage { replica: usize, during: Range<Millis> },
    StoreRestart,
    StoreFull { until: Millis },
    LeaseDropped,
    Refused { replica: usize },
    RequestLost { replica: usize },
    ReplyLost { replica: usize },
    Late { replica: usize, by: Millis },
    Duplicated { replica: usize, after: Millis },
}

#[derive(Debug, Default, PartialEq)]
pub struct History {
    /// The calls, in the order in which they ended.
    pub calls: Vec<Call>,
    pub faults: Vec<(Millis, Fault)>,
}

impl History {
    /// Whether the store dropped a lease between these times, which excuses an early end to a hold,
    /// a record or a charge.
    pub fn dropped_a_lease(&self, from: Millis, to: Millis) -> bool {
        self.faults.iter().any(|(at, it)| *it == Fault::LeaseDropped && (from..=to).contains(at))
    }

    /// When the first copy of this Reserve was sent. That copy may be the one that took effect.
    pub fn first_sent(&self, call: &Call) -> Millis {
        let has_copies = call.ask().is_some_and(|ask| ask.attempt_id.is_some());
        let copies = self.calls.iter().filter(|copy| has_copies && copy.request == call.request);
        copies.map(|copy| copy.sent).fold(call.sent, Millis::min)
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let calls = self.calls.iter().map(|call| (call.sent, call.to_string()));
        let faults = self.faults.iter().map(|(at, fault)| (*at, format!("{at:>6} {fault:?}")));
        let mut lines: Vec<_> = calls.chain(faults).collect();
        lines.sort_by_key(|(at, _)| *at);
        lines.iter().try_for_each(|(_, line)| writeln!(f, "{line}"))
    }
}
