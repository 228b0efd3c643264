//! One real engine, with a clock and a link to the store of its own.

use std::{sync::Arc, time::Duration};

use tokio_util::sync::CancellationToken;

use super::{link::Link, world::World};
use crate::{
    engine::{Engine, Settings},
    ledger::Millis,
};

/// The true time of day at the start of a run. Fixed windows are aligned to it.
pub const EPOCH: Millis = 1_800_000_000_000;

#[derive(Clone)]
pub struct Replica {
    pub engine: Engine,
    /// Ends its calls, whose clones of the engine are all that keep that running.
    pub crashed: CancellationToken,
    pub clock_error: i64,
    pub cut_off_until: Millis,
    /// Its next write of a record applies, and then times out.
    pub misses_next_record: bool,
    /// Counts its writes whose outcome it was not told.
    pub doubts: u32,
}

impl Replica {
    pub fn start(world: &Arc<World>, index: usize) -> Self {
        let observed = world.clone();
        let clock = move || {
            let error = observed.state().replicas[index].clock_error;
            (EPOCH + observed.now()).saturating_add_signed(error)
        };
        let settings = Settings {
            clock: Arc::new(clock),
            tick: Duration::from_millis(world.scenario.tick),
            keys_per_lease: world.dice.pick(&[1, 1000]),
            ..Settings::default()
        };
        let link = Arc::new(Link { world: world.clone(), replica: index });
        let engine = Engine::start(link, world.scenario.policy(world.dice.chance(50)), settings);
        let crashed = CancellationToken::new();
        Self {
            engine,
            crashed,
            clock_error: 0,
            cut_off_until: 0,
            misses_next_record: false,
            doubts: 0,
        }
    }

    /// Loses all that it had in memory, and starts again.
    pub fn crash(world: &Arc<World>, index: usize) {
        let Self { engine, crashed, .. } = Self::start(world, index);
        let replica = &mut world.state().replicas[index];
        replica.crashed.cancel();
        (replica.engine, replica.crashed) = (engine, crashed);
    }
}
