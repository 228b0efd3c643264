//! The encryption keys of a run, which are rotated by the steps in `docs/guides/maintenance.md`.

use super::{defect::Defect, history::Fault, time::sleep, world::World};
use crate::ledger::Keyring;

const OLD: [u8; 32] = [1; 32];
const NEW: [u8; 32] = [2; 32];
/// A replica's keys after each step. The old key stays, because claims go on needing it.
const KEYS: [&[[u8; 32]]; 3] = [&[OLD], &[OLD, NEW], &[NEW, OLD]];

/// Every replica takes one step before any replica takes the next.
pub async fn run(world: &World) {
    let scenario = &world.scenario;
    if !scenario.is_encrypted {
        return;
    }
    let first = if world.defect == Some(Defect::KeysRotateInOneStep) { 2 } else { 1 };
    for step in first..KEYS.len() {
        for replica in 0..scenario.replicas {
            sleep(world.dice.between(1, scenario.length / 2 / scenario.replicas as u64)).await;
            world.note(Fault::KeysRotated { replica, step });
            let replica = &mut world.state().replicas[replica];
            replica.rotation_step = step;
            replica.engine.set_keyring(keyring(world, step));
        }
    }
}

pub fn keyring(world: &World, step: usize) -> Keyring {
    let has_keys = world.scenario.is_encrypted && world.defect != Some(Defect::NothingIsSealed);
    if has_keys { Keyring::new(KEYS[step].to_vec()) } else { Keyring::default() }
}
