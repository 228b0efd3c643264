//! A client that has several attempts in progress, and sends all its calls in Batches.

use std::sync::Arc;

use super::{
    clients::{ask, goes_on, insist_on_all, popular_key, price, with_token},
    history::{Ask, Attempt, Call, Request},
    time::sleep,
    world::World,
};

/// Other clients take most popular keys first, so this client also has keys from here on to itself.
const OWN_KEYS: u32 = 100;

pub async fn run(world: Arc<World>) {
    let (dice, mut attempts) = (&world.dice, Vec::<Attempt>::new());
    while world.now() < world.scenario.length {
        let mut items = Vec::new();
        attempts.retain(|&by| match dice.below(10) {
            0 => false,
            1 | 2 => true,
            3 => {
                items.extend([with_token(&world, by), with_token(&world, by)]);
                false
            }
            _ => {
                let request = with_token(&world, by);
                items.push(request);
                goes_on(dice, request)
            }
        });
        for _ in 0..dice.between(1, 3) {
            items.extend(asks_on_one_key(&world).into_iter().map(Request::Reserve));
        }
        dice.shuffle(&mut items);
        attempts.extend(insist_on_all(&world, items).await.iter().filter_map(Call::acquired));
        sleep(dice.between(1, 3 * world.scenario.pause)).await;
    }
}

fn asks_on_one_key(world: &World) -> Vec<Ask> {
    let dice = &world.dice;
    let own_key = OWN_KEYS + (world.now() / 700) as u32 + dice.below(3);
    let key = dice.pick(&[own_key, popular_key(world)]);
    let first = ask(world, key, price(world));
    match dice.below(6) {
        0 => vec![first, first],
        1 => vec![first, ask(world, key, price(world))],
        _ => vec![first],
    }
}
