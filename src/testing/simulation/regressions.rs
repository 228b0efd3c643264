//! Histories spelled out call by call, so that they outlive any change to what a seed draws.

use std::sync::Arc;

use futures_util::future::join;

use super::{
    dice::Dice,
    fleet,
    history::{Ask, Attempt, Reply, Request},
    scenario::{Algorithm, DAY, RATE_MAX, SECOND, Scenario, WINDOW},
    time::sleep,
    world::World,
};
use crate::{ledger::Error, testing::metering::Price};

const ASK: Ask = Ask {
    key: 1,
    body: 0,
    attempt_id: Some(1),
    resume: true,
    hold: 3 * SECOND,
    wait: 5 * SECOND,
    claim: None,
    price: None,
};

/// No fault happens unless the test brings it about.
fn calm_world(algorithm: Algorithm) -> Arc<World> {
    let dice = Dice::new(0);
    let scenario = Scenario { replicas: 2, latency: 2, algorithm, ..Scenario::draw(&dice) };
    fleet::launch(scenario, dice, None)
}

async fn ask(world: &World, replica: usize, request: Request) -> Reply {
    world.call(replica, request, DAY).await.reply
}

async fn acquire(world: &World, ask: Ask) -> Attempt {
    world.call(1, Request::Reserve(ask), DAY).await.acquired().unwrap()
}

/// Replica 0 acquires a key, but the store's answer is lost. The client sends the call again to
/// replica 1, and releases the key.
async fn assert_stays_released(no_effect: bool, meanwhile: impl AsyncFnOnce(&World)) {
    let world = calm_world(Algorithm::Sliding);
    world.state().replicas[0].misses_next_record = true;
    let (_, by) = join(ask(&world, 0, Request::Reserve(ASK)), async {
        sleep(100).await;
        let by = acquire(&world, ASK).await;
        assert_eq!(
            ask(&world, 1, Request::Release { by, no_effect, cost: None }).await,
            Reply::Done
        );
        meanwhile(&world).await;
        by
    })
    .await;
    let late_commit =
        ask(&world, 1, Request::Commit { by, response: 1, give_back: false, cost: None }).await;
    assert_eq!(late_commit, Reply::Failed(Error::ReservationLost));
}

#[tokio::test(start_paused = true)]
async fn a_reserve_in_doubt_does_not_bring_back_its_released_attempt() {
    for no_effect in [true, false] {
        assert_stays_released(no_effect, async |_| {}).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_reserve_in_doubt_does_not_wait_to_bring_back_an_attempt_that_was_taken_over() {
    assert_stays_released(false, async |world| {
        let by = acquire(world, Ask { attempt_id: Some(2), ..ASK }).await;
        sleep(2500).await;
        assert_eq!(
            ask(world, 1, Request::Release { by, no_effect: false, cost: None }).await,
            Reply::Done
        );
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_clock_a_day_ahead_locks_a_subject_with_an_override_out_for_one_window_only() {
    for algorithm in [Algorithm::Sliding, Algorithm::Fixed, Algorithm::Bucket] {
        let world = calm_world(algorithm);
        let admit = async |replica| ask(&world, replica, Request::Admit { cost: RATE_MAX }).await;
        world.state().replicas[0].clock_error = DAY as i64;
        assert_eq!(ask(&world, 1, Request::SetOverride).await, Reply::Done);
        assert_eq!(admit(0).await, Reply::Admitted { total: RATE_MAX });
        sleep(WINDOW - 100).await;
        assert_eq!(admit(1).await, Reply::RateLimited, "{algorithm:?}");
        sleep(4 * SECOND).await;
        assert_eq!(admit(1).await, Reply::Admitted { total: 2 * RATE_MAX }, "{algorithm:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_place_taken_by_a_clock_a_day_ahead_is_not_shown_after_its_hold() {
    let world = calm_world(Algorithm::Sliding);
    world.state().replicas[0].clock_error = DAY as i64;
    let price = Price { plan: "", estimate: None };
    ask(&world, 0, Request::Begin { price, hold: SECOND }).await;
    assert_eq!(ask(&world, 1, Request::GetUsage).await, Reply::Usage { tokens: 0, places: 1 });
    sleep(4 * SECOND).await;
    assert_eq!(ask(&world, 1, Request::GetUsage).await, Reply::Usage { tokens: 0, places: 0 });
}
