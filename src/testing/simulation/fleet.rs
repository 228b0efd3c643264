//! Starts and crashes replicas. Each is a real engine, with its own clock and link to the store.

use std::{sync::Arc, time::Duration};

use tokio_util::sync::CancellationToken;

use super::{
    defect::Defect,
    dice::Dice,
    link::Link,
    rotation,
    scenario::Scenario,
    time::EPOCH,
    world::{Replica, World},
};
use crate::engine::{Engine, Settings};

/// A world with all its replicas running.
pub fn launch(scenario: Scenario, dice: Dice, defect: Option<Defect>) -> Arc<World> {
    let world = World::new(scenario, dice, defect);
    let replicas = (0..scenario.replicas).map(|index| start(&world, index, 0)).collect();
    world.state().replicas = replicas;
    world
}

fn start(world: &Arc<World>, index: usize, rotation_step: usize) -> Replica {
    let observed = world.clone();
    let clock = move || {
        let error = observed.state().replicas[index].clock_error;
        (EPOCH + observed.now()).saturating_add_signed(error)
    };
    let settings = Settings {
        keyring: rotation::keyring(world, rotation_step),
        clock: Arc::new(clock),
        tick: Duration::from_millis(world.scenario.tick),
        keys_per_lease: world.dice.pick(&[1, 1000]),
        ..Settings::default()
    };
    let link = Arc::new(Link { world: world.clone(), replica: index });
    let engine = Engine::start(link, world.scenario.policy(world.dice.chance(50)), settings);
    let crashed = CancellationToken::new();
    Replica {
        engine,
        crashed,
        rotation_step,
        clock_error: 0,
        cut_off_until: 0,
        misses_next_record: false,
        doubts: 0,
    }
}

/// The replica loses all that it had in memory, and starts again.
pub fn crash(world: &Arc<World>, index: usize) {
    let rotation_step = world.state().replicas[index].rotation_step;
    let Replica { engine, crashed, .. } = start(world, index, rotation_step);
    let replica = &mut world.state().replicas[index];
    replica.crashed.cancel();
    (replica.engine, replica.crashed) = (engine, crashed);
}
