//! The rules that a Batch adds. Every other rule judges its items as it judges single calls.

use super::{Findings, Promise::*};
use crate::testing::simulation::{
    history::{History, Reply},
    scenario::{SECOND, Scenario},
};

pub fn check(scenario: &Scenario, history: &History, to: &mut Findings) {
    // Only then is it sure that a call which took seconds was waiting for another attempt.
    let is_quick =
        scenario.is_healthy() && !scenario.fills_up && !scenario.crashes && scenario.latency <= 10;
    for (call, ask) in history.calls.iter().filter_map(|call| Some((call, call.ask()?))) {
        if history.repeats_a_key_of_its_batch(call) {
            let problem = "the second Reserve of a key in a batch acquired it";
            to.require(call.acquired().is_none(), OneHolder, problem, &[call]);
        } else {
            to.require(call.reply != Reply::Preceded, TrueAnswers, "nobody held the key", &[call]);
        }
        if call.batch.is_some() && is_quick && ask.wait > SECOND {
            let has_waited = call.ended - call.sent >= ask.wait;
            to.require(!has_waited, Progress, "a Reserve in a batch waited", &[call]);
        }
    }
}
