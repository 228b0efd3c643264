//! The guarantees, as rules over a history. They share no code with the ledger.

mod batches;
mod keys;
mod limits;
mod metering;
mod operator;
mod quotas;
mod secrets;

use std::fmt;

use super::{
    history::{Call, Fault, History, Reply, Request},
    scenario::{RETENTION, SECOND, Scenario},
};
use crate::ledger::Error;

/// The six guarantees, and what else callers rely on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Promise {
    OneHolder,
    OneResult,
    Fencing,
    NoSilentRerun,
    ExactLimits,
    ExactQuotas,
    FailClosed,
    /// Every refusal and error has its cause.
    TrueAnswers,
    Progress,
    /// What is sealed or erased cannot be read.
    Secrecy,
}

#[derive(Debug)]
pub struct Violation {
    pub promise: Promise,
    pub problem: &'static str,
    evidence: Vec<Call>,
}

impl Violation {
    pub fn new<'a>(
        promise: Promise,
        problem: &'static str,
        evidence: impl IntoIterator<Item = &'a Call>,
    ) -> Self {
        Self { promise, problem, evidence: evidence.into_iter().cloned().collect() }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{:?}: {}", self.promise, self.problem)?;
        self.evidence.iter().try_for_each(|call| writeln!(f, "{call}"))
    }
}

#[derive(Default)]
struct Findings(Vec<Violation>);

impl Findings {
    fn require(&mut self, holds: bool, promise: Promise, problem: &'static str, calls: &[&Call]) {
        if !holds {
            self.0.push(Violation::new(promise, problem, calls.iter().copied()));
        }
    }
}

pub fn check(scenario: &Scenario, history: &History) -> Vec<Violation> {
    let mut findings = Findings::default();
    keys::check(history, &mut findings);
    operator::check(history, &mut findings);
    batches::check(scenario, history, &mut findings);
    secrets::check(scenario, history, &mut findings);
    limits::check(scenario, history, &mut findings);
    metering::check(scenario, history, &mut findings);
    quotas::check(scenario, history, &mut findings);
    failures(scenario, history, &mut findings);
    findings.0
}

/// A large response is read after its record, and can expire or be erased in between.
fn may_lose_its_response(history: &History, call: &Call) -> bool {
    let key = match call.request {
        Request::Get { key } => key,
        Request::Reserve(ask) => ask.key,
        _ => return false,
    };
    history.calls.iter().filter(|it| it.key() == Some(key)).any(|it| match it.request {
        Request::Redact { .. } | Request::Forget { .. } => {
            it.may_have_applied_by(call) && (it.is_in_doubt() || !it.precedes(call))
        }
        _ => it.commits().is_some() && it.sent + RETENTION <= call.ended,
    })
}

fn failures(scenario: &Scenario, history: &History, findings: &mut Findings) {
    for call in &history.calls {
        let is_cut_off = history.faults.iter().any(|(_, fault)| {
            matches!(fault, Fault::Outage { replica, during }
                if *replica == call.replica && during.start < call.sent && call.ended < during.end)
        });
        let fails = matches!(call.reply, Reply::Silence | Reply::Failed(Error::StoreUnavailable));
        findings.require(
            fails || !is_cut_off,
            Promise::FailClosed,
            "it was answered without the store",
            &[call],
        );

        let has_cause = match &call.reply {
            Reply::Failed(Error::StoreUnavailable) => {
                !scenario.is_healthy() || scenario.fills_up || may_lose_its_response(history, call)
            }
            Reply::Failed(Error::LedgerFull) => scenario.fills_up,
            Reply::Failed(Error::WrongState(_)) => call.target().is_some(),
            Reply::Failed(Error::NoRecord | Error::ReservationLost | Error::AlreadyCommitted) => {
                true
            }
            reply => !matches!(reply, Reply::Failed(_)),
        };
        findings.require(has_cause, Promise::TrueAnswers, "nothing explains the error", &[call]);

        // A call may take its wait, then 6 s for the last look at its record and 6 s to read the
        // response. One second is spare.
        let limit = call.ask().map_or(0, |ask| ask.wait) + 13 * SECOND;
        findings.require(call.ended - call.sent <= limit, Promise::Progress, "it hung", &[call]);
    }
}
