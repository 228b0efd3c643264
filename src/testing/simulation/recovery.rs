//! What must work again once the faults have stopped, with no restart.

use std::collections::BTreeSet;

use futures_util::future::{join_all, try_join_all};

use super::{
    history::{Ask, Call, Reply, Request},
    model::{Promise, Violation},
    scenario::{DAY, RATE_MAX, RETENTION, SECOND},
    time::sleep,
    world::World,
};
use crate::{
    ledger::Error,
    testing::metering::{PLACES_MAX, Price},
};

/// Long enough for calls and late Txns to end, and then the leases of their holds and counters.
const SETTLING: u64 = 16 * SECOND;
/// A key that no client uses and no limit applies to.
const FRESH_KEY: u32 = 1001;

pub async fn check(world: &World) -> Result<(), Violation> {
    sleep(SETTLING).await;
    let keys: BTreeSet<_> = world.state().history.calls.iter().filter_map(Call::key).collect();

    // The model judges these three replies, which show what all the earlier calls left behind.
    expect(world, Request::Admit { cost: 0 }, |it| matches!(it, Reply::Admitted { .. })).await?;
    expect(world, Request::ListClaims, |it| matches!(it, Reply::Claims { .. })).await?;
    expect(world, Request::GetUsage, |it| matches!(it, Reply::Usage { places: 0, .. })).await?;

    the_whole_limit_is_available(world).await?;
    every_place_is_available(world).await?;
    try_join_all(keys.iter().map(|key| can_be_finished(world, *key))).await?;
    try_join_all((0..world.scenario.replicas).map(|it| a_hold_lapses_in_time(world, it))).await?;
    if world.scenario.awaits_sweep {
        all_records_go(world, &keys).await?;
    }
    Ok(())
}

async fn expect(
    world: &World,
    request: Request,
    is_right: impl Fn(&Reply) -> bool,
) -> Result<Call, Violation> {
    let call = world.call(world.any_replica(), request, DAY).await;
    if !is_right(&call.reply) {
        return Err(Violation::new(Promise::Progress, "the store is healthy again", [&call]));
    }
    Ok(call)
}

async fn the_whole_limit_is_available(world: &World) -> Result<(), Violation> {
    let admit = |_| world.call(world.any_replica(), Request::Admit { cost: 1 }, DAY);
    let calls = join_all((0..RATE_MAX + 2).map(admit)).await;
    let admitted = calls.iter().filter(|call| matches!(call.reply, Reply::Admitted { .. }));
    if admitted.count() < RATE_MAX as usize || calls.iter().any(Call::is_unanswered) {
        return Err(Violation::new(Promise::Progress, "the subject is locked out", &calls));
    }
    Ok(())
}

/// The model checks that no more than the maximum got in, and that a want of tokens is true.
async fn every_place_is_available(world: &World) -> Result<(), Violation> {
    let request = Request::Begin { price: Price { plan: "pro", estimate: None }, hold: SECOND };
    let begin = |_| world.call(world.any_replica(), request, DAY);
    let calls = join_all((0..=PLACES_MAX).map(begin)).await;
    let busy = calls.iter().filter(|call| call.reply == Reply::Busy);
    if busy.count() > 1 || calls.iter().any(Call::is_unanswered) {
        return Err(Violation::new(Promise::Progress, "the places are not all free", &calls));
    }
    Ok(())
}

async fn can_be_finished(world: &World, key: u32) -> Result<(), Violation> {
    let reserve = Request::Reserve(Ask { key, resume: true, hold: SECOND, ..Ask::default() });
    let is_stuck = |reply: &Reply| {
        matches!(reply, Reply::InProgress { .. } | Reply::Unresolved { .. } | Reply::Failed(_))
    };
    if let Some(by) = expect(world, reserve, |it| !is_stuck(it)).await?.acquired() {
        let commit =
            Request::Commit { by, response: world.unique_number(), give_back: false, cost: None };
        expect(world, commit, |it| *it == Reply::Done).await?;
    }
    Ok(())
}

async fn a_hold_lapses_in_time(world: &World, replica: usize) -> Result<(), Violation> {
    let (key, hold) = (FRESH_KEY + 2 * replica as u32, SECOND);
    let reserve = Request::Reserve(Ask { key, hold, ..Ask::default() });
    let first = world.call(replica, reserve, DAY).await;
    sleep(hold + 3 * SECOND).await;
    let second = world.call(replica, reserve, DAY).await;
    if first.acquired().is_none() || !matches!(second.reply, Reply::Unresolved { .. }) {
        return Err(Violation::new(Promise::Progress, "a hold must lapse", [&first, &second]));
    }
    Ok(())
}

/// The store restarts so often that no retention lease ends by itself.
async fn all_records_go(world: &World, keys: &BTreeSet<u32>) -> Result<(), Violation> {
    let end = world.now() + 2 * RETENTION + 3 * world.scenario.tick;
    while world.now() < end {
        sleep(RETENTION / 2).await;
        world.store.restart();
    }
    for &key in keys.iter().chain([&FRESH_KEY]) {
        expect(world, Request::Get { key }, |it| *it == Reply::Failed(Error::NoRecord)).await?;
    }
    Ok(())
}
