//! What clients asked and heard, and when. The model sees nothing else of the engines.

use std::{fmt, ops::Range, ptr};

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

/// The record that an operator's call names by its id.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Target {
    pub key: u32,
    pub record: Name,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Happened { response: u32 },
    NoEffect,
    TakeOver,
}

/// A response that a Commit or a Resolve offers as the result of one attempt.
#[derive(Clone, Copy)]
pub struct Offer {
    pub record: Name,
    pub number: u32,
    pub response: u32,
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
    Resolve { on: Target, number: u32, verdict: Verdict },
    Redact { on: Target },
    Forget { on: Target },
}

/// Get uses the same replies as Reserve, and a takeover is Acquired.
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
    /// Reserve found a committed record that has neither a body nor labels.
    NotReplayable {
        record: Name,
    },
    /// Get found such a record. Its status tells which response it was.
    Redacted {
        record: Name,
        response: u32,
    },
    /// The outcome was IN_PROGRESS, although no attempt held the key.
    Preceded,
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
    /// The items of one Batch share this number.
    pub batch: Option<u32>,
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

    pub fn has_succeeded(&self) -> bool {
        matches!(self.reply, Reply::Done | Reply::Acquired { .. })
    }

    /// Whether the call may have taken effect before `other` ended.
    pub fn may_have_applied_by(&self, other: &Self) -> bool {
        self.sent <= other.ended && (self.has_succeeded() || self.is_in_doubt())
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
            _ => self.by().map(|attempt| attempt.key).or(self.target().map(|on| on.key)),
        }
    }

    pub fn target(&self) -> Option<Target> {
        match self.request {
            Request::Resolve { on, .. } | Request::Redact { on } | Request::Forget { on } => {
                Some(on)
            }
            _ => None,
        }
    }

    /// The record whose token or id the call carries.
    pub fn record_named(&self) -> Option<Name> {
        self.by().map(|attempt| attempt.record).or(self.target().map(|on| on.record))
    }

    pub fn record_shown(&self) -> Option<Name> {
        match self.reply {
            Reply::Acquired { attempt: Attempt { record, .. }, .. }
            | Reply::Replayed { record, .. }
            | Reply::NotReplayable { record }
            | Reply::Redacted { record, .. }
            | Reply::InProgress { record, .. }
            | Reply::Unresolved { record, .. }
            | Reply::Conflict { record } => Some(record),
            _ => None,
        }
    }

    /// The number of the attempt that the reply shows to be its record's latest, and not committed.
    pub fn number_shown(&self) -> Option<u32> {
        match self.reply {
            Reply::InProgress { number, .. } | Reply::Unresolved { number, .. } => Some(number),
            _ => self.acquired().map(|attempt| attempt.number),
        }
    }

    pub fn commits(&self) -> Option<Offer> {
        match self.request {
            Request::Commit { by: Attempt { record, number, .. }, response, .. }
            | Request::Resolve {
                on: Target { record, .. },
                number,
                verdict: Verdict::Happened { response },
            } => Some(Offer { record, number, response }),
            _ => None,
        }
    }

    /// The record that the call shows to be committed, with its response if the call shows that too.
    pub fn result(&self) -> Option<(Name, Option<u32>)> {
        match (self.request, &self.reply) {
            (_, &Reply::Replayed { record, response }) => Some((record, response)),
            (_, &Reply::Redacted { record, response }) => Some((record, Some(response))),
            (_, &Reply::NotReplayable { record }) => Some((record, None)),
            (Request::Redact { on } | Request::Forget { on }, Reply::Done) => {
                Some((on.record, None))
            }
            (_, Reply::Done) => self.commits().map(|it| (it.record, Some(it.response))),
            _ => None,
        }
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { replica, sent, ended, batch, request, reply, troubled } = self;
        let troubled = if *troubled { " (troubled)" } else { "" };
        let batch = batch.map(|number| format!(" in batch {number}")).unwrap_or_default();
        write!(f, "{sent:>6}..{ended:<6} on {replica}{batch}: {request:?} -> {reply:?}{troubled}")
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
    KeysRotated { replica: usize, step: usize },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Secret {
    Response(u32),
    Checkpoint,
    Label,
}

#[derive(Debug, Default, PartialEq)]
pub struct History {
    /// The calls, in the order in which they ended. A batch's items keep their order.
    pub calls: Vec<Call>,
    pub faults: Vec<(Millis, Fault)>,
    /// What a reader of the store was able to read, and when.
    pub readable: Vec<(Millis, Secret)>,
}

impl History {
    /// Whether the store dropped a lease between these times, which excuses an early end to a hold,
    /// a record or a charge.
    pub fn dropped_a_lease(&self, from: Millis, to: Millis) -> bool {
        self.faults.iter().any(|(at, it)| *it == Fault::LeaseDropped && (from..=to).contains(at))
    }

    /// Whether this call of the history is a Reserve that follows another of its key in one batch.
    pub fn repeats_a_key_of_its_batch(&self, call: &Call) -> bool {
        let (Some(ask), Some(_)) = (call.ask(), call.batch) else { return false };
        let mut earlier = self.calls.iter().take_while(|it| !ptr::eq(*it, call));
        earlier.any(|it| it.batch == call.batch && it.ask().is_some_and(|it| it.key == ask.key))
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
