//! One of the racing clients. It stalls, gives up, hangs up and reuses stale tokens.

use std::{collections::HashSet, iter::repeat_with, sync::Arc, time::Duration};

use futures_util::future::{join, join_all};
use rand::{random, random_bool, random_range};
use tokio::time::{Instant, sleep};

use super::{
    metering::{PLANS, Price},
    operation::{
        Answer, Call, Finish, HOLD, Key, Operation, PACES, Reserve, Route, Tenant, Token, tenant_of,
    },
    recorder::Recorder,
};

/// Long enough for a hold to lapse and be taken over.
const LONGEST_STALL: Duration = Duration::from_secs(7);
/// Longer than a replica waits for the store.
const PATIENCE: Duration = Duration::from_secs(8);
const LARGEST_ROUND: usize = 128;
const ROUND_GROWTH: usize = 4;
/// A few calls of every round are unary, so this puts about half of all calls on streams.
const STREAMED_ROUNDS: f64 = 0.55;
/// After a round that failed. It grows with each further failure.
const PAUSE: Duration = Duration::from_millis(50);

pub struct Client {
    recorder: Arc<Recorder>,
    replica: usize,
    /// It shrinks when answers are slow, or a busy machine would answer no call in time.
    largest_round: usize,
    /// Calls that follow from earlier answers, each with its time.
    plans: Vec<(Instant, Call)>,
}

impl Client {
    pub async fn run(recorder: Arc<Recorder>, replica: usize) {
        let mut client = Self { recorder, replica, largest_round: ROUND_GROWTH, plans: Vec::new() };
        let mut failures = 0_u32;
        while !client.recorder.is_stopped() {
            let began = Instant::now();
            let operations = client.round().await;
            client.largest_round = if began.elapsed() < HOLD {
                LARGEST_ROUND.min(client.largest_round + ROUND_GROWTH)
            } else {
                client.largest_round.div_ceil(2)
            };
            let has_failed = operations.iter().any(|it| it.answer.is_missing());
            failures = if has_failed { failures + 1 } else { 0 };
            operations.into_iter().for_each(|operation| client.follow_up(operation));
            if has_failed || random_bool(0.01) {
                client.replica += random_range(1..=2);
                sleep(PAUSE * failures.clamp(1, 4).pow(2)).await;
            }
        }
    }

    /// Sends a few calls alone, and at the same time many in a Batch or on a stream.
    async fn round(&mut self) -> Vec<Operation> {
        let (size, now) = (random_range(1..=self.largest_round), Instant::now());
        let due = self.plans.extract_if(.., |(time, _)| *time <= now);
        let mut calls: Vec<_> = due.take(self.largest_round).map(|(_, call)| call).collect();
        calls.extend(repeat_with(|| self.reserve()).take(size.saturating_sub(calls.len())));
        // A second Reserve of one key in a Batch has rules of its own.
        let mut reserved = HashSet::new();
        calls.retain(|call| !matches!(call, Call::Reserve(key, _) if !reserved.insert(*key)));

        calls.extend([self.other_call(), self.priced_call()]);

        let is_streamed = random_bool(STREAMED_ROUNDS) && self.recorder.is_streaming(self.replica);
        let (mut many, mut alone): (Vec<_>, Vec<_>) =
            calls.into_iter().partition(|call| match call {
                Call::Reserve(..) | Call::Finish(..) => true,
                Call::Get(_) | Call::GetUsage(_) | Call::Take(..) | Call::GiveBack(..) => false,
                _ => is_streamed,
            });
        if !many.is_empty() {
            alone.push(many.swap_remove(random_range(0..many.len())));
        }

        let hangs_up = random_bool(0.01);
        let patience = if hangs_up { Duration::from_millis(random_range(0..30)) } else { PATIENCE };
        let send_each = |calls: Vec<_>, route| {
            join_all(
                calls
                    .into_iter()
                    .map(|call| self.recorder.send(self.replica, route, call, patience)),
            )
        };
        let many = async {
            if is_streamed {
                send_each(many, Route::Stream).await
            } else {
                self.recorder.send_batch(self.replica, many, patience).await
            }
        };
        let (mut operations, many) = join(send_each(alone, Route::Alone), many).await;
        operations.extend(many);
        operations
    }

    fn reserve(&self) -> Call {
        let (body, resume, metered) =
            (random_bool(0.05).into(), random_bool(0.6), random_bool(0.3));
        let price = random_bool(0.2).then(price);
        Call::Reserve(self.key(), Reserve { attempt_id: random(), body, resume, metered, price })
    }

    fn priced_call(&self) -> Call {
        let tenant = tenant_of(self.key());
        if random() { Call::Begin(tenant, price()) } else { Call::GetUsage(tenant) }
    }

    fn other_call(&self) -> Call {
        let key = self.key();
        match random_range(0..6) {
            0 => Call::Get(key),
            1 => Call::Admit(tenant_of(key)),
            2 => Call::Take(tenant_of(key), random()),
            _ => Call::Pace(PACES[random_range(0..PACES.len())]),
        }
    }

    /// A key's age is spread evenly over its orders of magnitude: new keys are raced for, and old
    /// ones are met again after their holds have lapsed.
    fn key(&self) -> Key {
        let newest = self.recorder.newest_key();
        let age = f64::from(newest.min(2048) + 1).powf(random()) - 1.;
        newest - age as Key
    }

    fn follow_up(&mut self, Operation { call, answer, .. }: Operation) {
        match (call, answer) {
            (call @ (Call::Reserve(..) | Call::Finish(..) | Call::Settle(..)), answer)
                if answer.is_missing() && random_bool(0.8) =>
            {
                self.plan(call, 0.);
            }
            (Call::Reserve(key, _), Answer::Acquired { token, .. })
            | (Call::Finish(key, token, Finish::Extend), Answer::Done) => {
                self.plan(finish(key, token), 0.3);
            }
            (Call::Finish(key, token, _), _) if random_bool(0.2) => {
                self.plan(finish(key, token), 0.5);
            }
            (Call::Begin(tenant, _), Answer::Begun(ticket))
            | (Call::Keep(tenant, ticket), Answer::Done)
                if random_bool(0.9) =>
            {
                self.plan(with_ticket(tenant, ticket), 0.3);
            }
            (Call::Settle(tenant, ticket, _), _) => {
                self.plan(Call::GetUsage(tenant), 0.);
                if random_bool(0.3) {
                    self.plan(with_ticket(tenant, ticket), 0.5);
                }
            }
            (Call::Take(tenant, resource), Answer::Done) if random_bool(0.8) => {
                self.plan(Call::GiveBack(tenant, resource), 0.3);
            }
            _ => {}
        }
    }

    fn plan(&mut self, call: Call, chance_of_stall: f64) {
        let stall = if random_bool(chance_of_stall) { random() } else { 0. };
        self.plans.push((Instant::now() + LONGEST_STALL.mul_f64(stall), call));
    }
}

fn finish(key: Key, token: Token) -> Call {
    let finish = match random_range(0..100) {
        0..35 => Finish::Commit { response: random(), cost: tokens() },
        35..50 => Finish::Extend,
        _ => Finish::Release { no_effect: random(), cost: tokens() },
    };
    Call::Finish(key, token, finish)
}

fn with_ticket(tenant: Tenant, ticket: Token) -> Call {
    if random_bool(0.3) {
        Call::Keep(tenant, ticket)
    } else {
        Call::Settle(tenant, ticket, tokens())
    }
}

fn price() -> Price {
    Price { plan: PLANS[random_range(0..PLANS.len())], estimate: tokens() }
}

/// An estimate or a true cost, which a client may leave out.
fn tokens() -> Option<u64> {
    random_bool(0.85).then(|| random_range(0..=30))
}
