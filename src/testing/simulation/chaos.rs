//! The faults that are not about one request: crashes, outages, clocks, leases and a full store.

use std::{sync::Arc, time::Duration};

use super::{fleet, history::Fault, scenario::SECOND, time::sleep, world::World};

/// Causes faults for the length of the scenario, and then sets every clock right.
pub async fn run(world: &Arc<World>) {
    let (scenario, dice) = (&world.scenario, &world.dice);
    world.state().is_stormy = true;
    (0..scenario.replicas).for_each(|replica| set_clock(world, replica));
    while world.now() < scenario.length {
        let (replica, now) = (world.any_replica(), world.now());
        let until = scenario.length.min(now + dice.between(1, dice.pick(&[1, 8]) * SECOND));
        match dice.below(8) {
            0 | 1 if scenario.crashes => {
                world.note(Fault::Crash { replica });
                fleet::crash(world, replica);
            }
            2 if scenario.outages && world.state().replicas[replica].cut_off_until < now => {
                world.note(Fault::Outage { replica, during: now..until });
                world.state().replicas[replica].cut_off_until = until;
            }
            3 if scenario.restarts => {
                world.note(Fault::StoreRestart);
                world.store.restart();
            }
            4 if scenario.drops_leases => drop_a_lease(world),
            5 if scenario.fills_up => {
                world.note(Fault::StoreFull { until });
                world.state().full_until = until;
            }
            6 => set_clock(world, replica),
            _ => {
                let policy = scenario.policy(dice.chance(50));
                world.state().replicas[replica].engine.set_policy(policy);
            }
        }
        sleep(dice.between(1, 600)).await;
    }
    let mut state = world.state();
    state.is_stormy = false;
    state.replicas.iter_mut().for_each(|replica| replica.clock_error = 0);
}

fn set_clock(world: &World, replica: usize) {
    let error = world.dice.pick(&[-1, 0, 1]) * world.scenario.skew as i64;
    world.state().replicas[replica].clock_error = error;
}

/// Revokes a lease at random. It spares the leases that keep a late Txn from bringing an attempt
/// back: those of tombstones always, and those of committed records while a late Txn may land.
fn drop_a_lease(world: &World) {
    let is_settled = world.now() > world.state().settled_at;
    let longest = Duration::from_secs(if is_settled { 60 } else { 10 });
    let mut leases = world.store.leases();
    leases.retain(|(_, length)| *length < longest);
    if !leases.is_empty() {
        world.note(Fault::LeaseDropped);
        world.store.revoke_now(world.dice.pick(&leases).0);
    }
}
