//! What must not be readable in the store.

use super::{Findings, Promise::Secrecy};
use crate::testing::simulation::{
    history::{History, Reply, Request, Secret},
    scenario::Scenario,
};

pub fn check(scenario: &Scenario, history: &History, to: &mut Findings) {
    if scenario.is_encrypted {
        for (_, secret) in &history.readable {
            let problem = match secret {
                Secret::Response(_) => "a response is not sealed",
                Secret::Checkpoint => "a checkpoint is not sealed",
                Secret::Label => "a label is not sealed",
            };
            to.require(false, Secrecy, problem, &[]);
        }
    }
    for erasure in history.calls.iter().filter(|call| call.reply == Reply::Done) {
        let (Request::Redact { on } | Request::Forget { on }) = erasure.request else { continue };
        for (commit, it) in history.calls.iter().filter_map(|call| Some((call, call.commits()?))) {
            let is_left =
                |&(at, secret): &_| at > erasure.ended && secret == Secret::Response(it.response);
            let is_gone = it.record != on.record || !history.readable.iter().any(is_left);
            to.require(is_gone, Secrecy, "an erased body is still stored", &[commit, erasure]);
        }
    }
}
