//! Clients that race on a few keys, and are by turns impatient, slow and forgetful.

use std::{sync::Arc, time::Duration};

use tokio::time::timeout;

use super::{
    history::{Ask, Attempt, Call, Reply, Request},
    scenario::{DAY, RESOURCES, SECOND},
    time::sleep,
    world::World,
};

/// Clients mostly use the newest keys, and a new key appears this often.
const FASHION: u64 = 1500;

pub async fn prepare(world: &World) {
    if world.scenario.has_override {
        assert_eq!(world.call(0, Request::SetOverride, DAY).await.reply, Reply::Done);
    }
}

pub async fn run(world: Arc<World>) {
    let dice = &world.dice;
    let resource = |percent| dice.chance(percent).then(|| dice.below(RESOURCES));
    while world.now() < world.scenario.length {
        let newest = (world.now() / FASHION) as u32 + 2;
        let key = newest - dice.below(if dice.chance(80) { 3 } else { newest });
        let request = match dice.below(10) {
            0 => Request::Get { key },
            1 | 2 => Request::Admit { cost: dice.pick(&[1, 1, 3]) },
            3 if dice.chance(50) => Request::UpdateClaims { take: None, give_back: resource(100) },
            3 => Request::UpdateClaims { take: resource(100), give_back: resource(50) },
            _ => Request::Reserve(Ask {
                key,
                body: dice.chance(10).into(),
                attempt_id: dice.chance(85).then(|| world.unique_number()),
                resume: dice.chance(60),
                hold: dice.pick(&[1, 1, 3]) * SECOND,
                wait: dice.pick(&[0, 0, 0, 300, 2 * SECOND]),
                claim: resource(25),
            }),
        };
        if let Some(attempt) = insist(&world, request).await.and_then(|call| call.acquired()) {
            work(&world, attempt).await;
        }
        sleep(dice.between(1, world.scenario.pause)).await;
    }
}

/// Plays one attempt's work. The client may outstay its hold, go on after it has ended the attempt,
/// or just vanish.
async fn work(world: &Arc<World>, by: Attempt) {
    let dice = &world.dice;
    while !dice.chance(10) && world.now() < world.scenario.length + 2 * SECOND {
        sleep(dice.between(1, dice.pick(&[10, 10, 300, 5 * SECOND]))).await;
        let request = match dice.below(3) {
            0 => {
                Request::Commit { by, response: world.unique_number(), give_back: dice.chance(30) }
            }
            1 => Request::Release { by, no_effect: dice.chance(60) },
            _ => Request::Extend {
                by,
                hold: dice.pick(&[1, 3]) * SECOND,
                checkpoint: dice.chance(50).then(|| dice.below(4)),
            },
        };
        insist(world, request).await;
        if !matches!(request, Request::Extend { .. }) && dice.chance(75) {
            return;
        }
    }
}

/// Sends a request again, to any replica, while it has no answer.
async fn insist(world: &Arc<World>, request: Request) -> Option<Call> {
    for _ in 0..3 {
        match send(world, request).await {
            Some(call) if !call.is_unanswered() => return Some(call),
            _ => sleep(world.dice.between(1, 50)).await,
        }
    }
    None
}

/// A client that gives up may cancel its call, or leave it running as a broken network would.
async fn send(world: &Arc<World>, request: Request) -> Option<Call> {
    let (dice, replica) = (&world.dice, world.any_replica());
    let soon = dice.between(0, dice.pick(&[4 * world.scenario.latency, 500]));
    let (cancels_after, leaves_after) = match dice.below(10) {
        0 => (soon, DAY),
        1 | 2 => (DAY, soon),
        _ => (DAY, DAY),
    };
    let world = world.clone();
    let call = tokio::spawn(async move { world.call(replica, request, cancels_after).await });
    timeout(Duration::from_millis(leaves_after), call).await.ok()?.ok()
}
