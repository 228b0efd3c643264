//! Several engines over one unreliable store, checked against a model.
//! See `docs/internals/simulation.md`.
//!
//! A seed decides everything: one thread runs all tasks, time is tokio's paused clock, and every
//! choice comes from one generator. Nonces stay random, but their values decide nothing.

mod batches;
mod chaos;
mod clients;
mod defect;
mod dice;
mod fleet;
mod history;
mod link;
mod messages;
mod model;
mod operator;
mod planted;
mod recovery;
mod regressions;
mod rotation;
mod scenario;
mod search;
mod secrets;
mod tests;
mod time;
mod wire;
mod world;

use std::{cell::Cell, panic, sync::Once};

use futures_util::future::{join_all, join3};

use self::{
    defect::Defect,
    dice::Dice,
    history::History,
    model::{Promise, Violation},
    scenario::Scenario,
};

struct Run {
    scenario: Scenario,
    history: History,
    violations: Vec<Violation>,
}

fn run(seed: u64, defect: Option<Defect>) -> Run {
    let panics_before = panics_on_this_thread();
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(true).build().unwrap();
    let (world, recovery) = runtime.block_on(async {
        let dice = Dice::new(seed);
        let world = fleet::launch(Scenario::draw(&dice), dice, defect);
        clients::prepare(&world).await;
        let scenario = &world.scenario;
        let callers = ((0..scenario.clients).map(|_| tokio::spawn(clients::run(world.clone()))))
            .chain(scenario.has_batches.then(|| tokio::spawn(batches::run(world.clone()))))
            .chain((0..scenario.operators).map(|_| tokio::spawn(operator::run(world.clone()))));
        join3(chaos::run(&world), rotation::run(&world), join_all(callers)).await;
        let recovery = recovery::check(&world).await;
        (world, recovery)
    });
    let (scenario, history) = (world.scenario, world.end());

    let mut violations = model::check(&scenario, &history);
    violations.extend(recovery.err());
    if panics_on_this_thread() > panics_before {
        violations.push(Violation::new(Promise::Progress, "a task panicked", []));
    }
    Run { scenario, history, violations }
}

/// tokio swallows a task's panic, and the next crash of its replica would hide the harm.
fn panics_on_this_thread() -> usize {
    thread_local!(static PANICS: Cell<usize> = const { Cell::new(0) });
    static COUNTING: Once = Once::new();
    COUNTING.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            PANICS.set(PANICS.get() + 1);
            report(info);
        }));
    });
    PANICS.get()
}
