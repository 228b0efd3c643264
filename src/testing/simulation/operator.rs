//! An operator, who looks at records that clients are using and then resolves, redacts or forgets
//! them. By then the record may have moved on, and sometimes the operator picks the wrong call.

use std::sync::Arc;

use super::{
    clients::{insist, with_token, work},
    history::{Call, Reply, Request, Target, Verdict},
    scenario::SECOND,
    secrets,
    time::sleep,
    world::World,
};

/// The operator hears of keys from this many of the latest calls.
const RECENT_CALLS: usize = 40;

pub async fn run(world: Arc<World>) {
    while world.now() < world.scenario.length {
        sleep(world.dice.between(1, world.scenario.pause)).await;
        if let Some(request) = look_into_a_record(&world).await {
            act(&world, request).await;
            if world.dice.chance(20) {
                act(&world, request).await;
            }
        }
    }
}

async fn look_into_a_record(world: &Arc<World>) -> Option<Request> {
    let (dice, key) = (&world.dice, recent_key(world)?);
    let found = insist(world, Request::Get { key }).await?;
    let (on, is_mistaken) = (Target { key, record: found.record_shown()? }, dice.chance(10));
    let resolve = |number| {
        let happened = Verdict::Happened { response: world.unique_number() };
        let verdict = dice.pick(&[happened, Verdict::NoEffect, Verdict::TakeOver]);
        Request::Resolve { on, number, verdict }
    };
    let erase = dice.pick(&[Request::Redact { on }, Request::Forget { on }]);
    match found.reply {
        Reply::Unresolved { number, .. } if is_mistaken => {
            Some(dice.pick(&[resolve(number - 1), erase]))
        }
        Reply::Unresolved { number, .. } => Some(resolve(number)),
        Reply::InProgress { number, .. } => {
            dice.chance(30).then(|| dice.pick(&[resolve(number), resolve(number), erase]))
        }
        _ if is_mistaken => Some(resolve(1)),
        // Most committed records are left alone, so that clients still replay them.
        _ => dice.chance(30).then_some(erase),
    }
}

fn recent_key(world: &World) -> Option<u32> {
    let state = world.state();
    let keys =
        Vec::from_iter(state.history.calls.iter().rev().take(RECENT_CALLS).filter_map(Call::key));
    (!keys.is_empty()).then(|| world.dice.pick(&keys))
}

async fn act(world: &Arc<World>, request: Request) {
    let dice = &world.dice;
    sleep(dice.between(1, dice.pick(&[10, 10, 300, 2 * SECOND]))).await;
    let Some(call) = insist(world, request).await else { return };
    if let Some(attempt) = call.acquired() {
        work(world, || with_token(world, attempt)).await;
    } else if call.reply == Reply::Done {
        sleep(1).await;
        secrets::search_the_store(world).await;
        insist(world, Request::Get { key: call.key().unwrap() }).await;
    }
}
