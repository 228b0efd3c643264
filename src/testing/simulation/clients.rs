//! Clients that race on a few keys, and are by turns impatient, slow and forgetful.

use std::{sync::Arc, time::Duration};

use tokio::time::timeout;

use super::{
    dice::Dice,
    history::{Ask, Attempt, Call, Name, Reply, Request},
    scenario::{DAY, RESOURCES, SECOND, is_limited},
    time::sleep,
    world::World,
};
use crate::{
    ledger::Millis,
    testing::metering::{PLANS, Price},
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
    let resource = |percent| resource(dice, percent);
    while world.now() < world.scenario.length {
        let (key, price) = (popular_key(&world), price(&world));
        let request = match dice.below(10) {
            0 | 1 if price.is_some() => Request::GetUsage,
            4 | 5 if let Some(price) = price => Request::Begin { price, hold: hold(dice) },
            0 => Request::Get { key },
            1 | 2 => Request::Admit { cost: dice.pick(&[1, 1, 3]) },
            3 if dice.chance(50) => Request::UpdateClaims { take: None, give_back: resource(100) },
            3 => Request::UpdateClaims { take: resource(100), give_back: resource(50) },
            _ => Request::Reserve(ask(&world, key, price)),
        };
        match insist(&world, request).await.map(|call| call.reply) {
            Some(Reply::Acquired { attempt, .. }) => {
                work(&world, || with_token(&world, attempt)).await;
            }
            Some(Reply::Begun { ticket, .. }) => work(&world, || with_ticket(dice, ticket)).await,
            _ => {}
        }
        sleep(dice.between(1, world.scenario.pause)).await;
    }
}

pub fn popular_key(world: &World) -> u32 {
    let (dice, newest) = (&world.dice, (world.now() / FASHION) as u32 + 2);
    newest - dice.below(if dice.chance(80) { 3 } else { newest })
}

pub fn price(world: &World) -> Option<Price> {
    let dice = &world.dice;
    let is_priced = dice.chance(world.scenario.priced);
    is_priced.then(|| Price { plan: dice.pick(&PLANS), estimate: tokens(dice) })
}

pub fn ask(world: &World, key: u32, price: Option<Price>) -> Ask {
    let dice = &world.dice;
    Ask {
        key,
        body: dice.chance(10).into(),
        attempt_id: dice.chance(85).then(|| world.unique_number()),
        resume: dice.chance(60),
        hold: hold(dice),
        wait: dice.pick(&[0, 0, 0, 300, 2 * SECOND]),
        claim: resource(dice, 25),
        price: price.filter(|_| is_limited(key)),
    }
}

fn hold(dice: &Dice) -> Millis {
    dice.pick(&[1, 1, 3]) * SECOND
}

fn resource(dice: &Dice, percent: u32) -> Option<u32> {
    dice.chance(percent).then(|| dice.below(RESOURCES))
}

/// Plays the work of one attempt or ticket. The client may outstay its hold, repeat a call much later,
/// go on after it has ended the work, or just vanish.
pub async fn work(world: &Arc<World>, next: impl Fn() -> Request) {
    let (dice, mut last) = (&world.dice, None);
    while !dice.chance(10) && world.now() < world.scenario.length + 2 * SECOND {
        sleep(dice.between(1, dice.pick(&[10, 10, 300, 5 * SECOND]))).await;
        let request = last.filter(|_| dice.chance(25)).unwrap_or_else(&next);
        last = Some(request);
        insist(world, request).await;
        if !goes_on(dice, request) {
            return;
        }
    }
}

pub fn goes_on(dice: &Dice, last: Request) -> bool {
    matches!(last, Request::Extend { .. } | Request::Keep { .. }) || dice.chance(25)
}

pub fn with_token(world: &World, by: Attempt) -> Request {
    let (dice, cost) = (&world.dice, tokens(&world.dice));
    match dice.below(3) {
        0 => Request::Commit {
            by,
            response: world.unique_number(),
            give_back: dice.chance(30),
            cost,
        },
        1 => Request::Release { by, no_effect: dice.chance(60), cost },
        _ => Request::Extend {
            by,
            hold: dice.pick(&[1, 3]) * SECOND,
            checkpoint: dice.chance(50).then(|| dice.below(4)),
        },
    }
}

fn with_ticket(dice: &Dice, ticket: Name) -> Request {
    match dice.below(3) {
        0 => Request::Keep { ticket, hold: dice.pick(&[1, 3]) * SECOND },
        _ => Request::Settle { ticket, cost: tokens(dice) },
    }
}

/// An estimate or a true cost, which a client may leave out.
fn tokens(dice: &Dice) -> Option<u64> {
    dice.chance(85).then(|| dice.between(0, 20))
}

pub async fn insist(world: &Arc<World>, request: Request) -> Option<Call> {
    insist_on_all(world, vec![request]).await.pop()
}

/// Sends each request again, to any replica, while it has no answer. Returns those that got one.
pub async fn insist_on_all(world: &Arc<World>, mut requests: Vec<Request>) -> Vec<Call> {
    let mut answered = Vec::new();
    for _ in 0..3 {
        if let Some(mut calls) = send(world, requests.clone()).await {
            requests = calls.extract_if(.., |it| it.is_unanswered()).map(|it| it.request).collect();
            answered.extend(calls);
        }
        if requests.is_empty() {
            break;
        }
        sleep(world.dice.between(1, 50)).await;
    }
    answered
}

/// A client that gives up may cancel its call, or leave it running as a broken network would.
async fn send(world: &Arc<World>, requests: Vec<Request>) -> Option<Vec<Call>> {
    let (dice, replica) = (&world.dice, world.any_replica());
    let soon = dice.between(0, dice.pick(&[4 * world.scenario.latency, 500]));
    let (cancels_after, leaves_after) = match dice.below(10) {
        0 => (soon, DAY),
        1 | 2 => (DAY, soon),
        _ => (DAY, DAY),
    };
    let world = world.clone();
    let call = tokio::spawn(async move { world.call_all(replica, &requests, cancels_after).await });
    timeout(Duration::from_millis(leaves_after), call).await.ok()?.ok()
}
