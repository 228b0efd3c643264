//! The store as one replica sees it: slow, lossy, and never clear about what it has done.

use std::{mem, sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;

use super::{history::Fault, scenario::SECOND, secrets, time::sleep, world::World};
use crate::{
    ledger::{Millis, keys},
    store::{Error, Fullness, LeaseId, Seen, Step, StepResult, Store, View, Write},
};

/// The longest that the etcd store waits for an answer.
const TIMEOUT: Millis = 2 * SECOND;
/// A request takes effect at most this long after it was sent.
const MAX_LATENESS: Millis = 5 * SECOND;
/// etcd ends a lease up to this late.
const LEASE_OVERRUN: Millis = 600;

pub struct Link {
    pub world: Arc<World>,
    pub replica: usize,
}

impl Link {
    /// Carries a request to the store and its answer back, or does something worse.
    async fn carry<T, F>(&self, writes: bool, request: F) -> Result<T, Error>
    where
        F: Fn(&Arc<World>) -> Result<T, Error> + Send + 'static,
    {
        let (world, replica) = (&self.world, self.replica);
        let (dice, latency) = (&world.dice, world.scenario.latency);
        sleep(dice.between(0, latency)).await;
        if world.now() < world.state().replicas[replica].cut_off_until {
            return self.fail(writes && dice.chance(50)).await;
        }
        if !(world.state().is_stormy && dice.chance(world.scenario.mishaps)) {
            let answer = request(world);
            sleep(dice.between(1, latency)).await;
            return answer;
        }

        let delay = dice.between(0, dice.pick(&[4 * latency, TIMEOUT, MAX_LATENESS]));
        match dice.below(if writes { 7 } else { 3 }) {
            0 => {
                sleep(delay.min(TIMEOUT)).await;
                request(world)
            }
            1 => {
                let answer = request(world);
                sleep(delay.min(TIMEOUT)).await;
                answer
            }
            2 => {
                world.note(Fault::Refused { replica });
                self.fail(false).await
            }
            3 => {
                world.note(Fault::RequestLost { replica });
                self.fail(true).await
            }
            4 => {
                world.note(Fault::ReplyLost { replica });
                let _ = request(world);
                self.fail(true).await
            }
            5 => {
                world.note(Fault::Late { replica, by: delay });
                self.deliver_after(delay, request);
                self.fail(true).await
            }
            _ => {
                world.note(Fault::Duplicated { replica, after: delay });
                let answer = request(world);
                self.doubt();
                self.deliver_after(delay, request);
                answer
            }
        }
    }

    /// Delivers the request late, even if the replica has crashed by then.
    fn deliver_after<T>(&self, delay: Millis, request: impl Fn(&Arc<World>) -> T + Send + 'static) {
        let world = self.world.clone();
        tokio::spawn(async move {
            sleep(delay).await;
            request(&world);
        });
    }

    async fn fail<T>(&self, may_have_applied: bool) -> Result<T, Error> {
        if may_have_applied {
            self.doubt();
        }
        let dice = &self.world.dice;
        sleep(dice.between(1, dice.pick(&[10, 300, TIMEOUT]))).await;
        let error = if may_have_applied { Error::Unknown } else { Error::Unavailable };
        Err(error(String::new()))
    }

    fn doubt(&self) {
        let mut state = self.world.state();
        state.replicas[self.replica].doubts += 1;
        state.settled_at = self.world.now() + TIMEOUT + MAX_LATENESS;
    }
}

fn is_full(world: &World) -> bool {
    world.now() < world.state().full_until
}

#[async_trait]
impl Store for Link {
    async fn apply(&self, steps: &[Step]) -> Result<Vec<StepResult>, Error> {
        let (steps, replica) = (steps.to_vec(), self.replica);
        let writes = || steps.iter().flat_map(|step| &step.writes);
        for write in writes().filter(|_| self.world.scenario.is_encrypted) {
            if let Write::Put { value, .. } = write {
                secrets::search(&self.world, value);
            }
        }
        let puts = writes().any(|write| matches!(write, Write::Put { .. }));
        let is_record =
            |it: &Write| matches!(it, Write::Put { key, .. } if key.starts_with(&keys::RECORDS));
        if writes().any(is_record)
            && mem::take(&mut self.world.state().replicas[replica].misses_next_record)
        {
            self.world.store.apply_now(&steps)?;
            sleep(TIMEOUT).await;
            return Err(Error::Unknown(String::new()));
        }
        self.carry(writes().next().is_some(), move |world| {
            if steps.iter().map(Step::bytes).sum::<usize>() > world.scenario.max_request_bytes {
                return Err(Error::TooLarge);
            }
            if puts && is_full(world) {
                // etcd can report that it is full for a write that it has applied.
                world.state().replicas[replica].doubts += 1;
                if world.dice.chance(30) {
                    world.store.apply_now(&steps)?;
                }
                return Err(Error::Full);
            }
            match world.defect {
                Some(defect) => defect.apply(&world.store, steps.clone()),
                None => world.store.apply_now(&steps),
            }
        })
        .await
    }

    async fn grant(&self, seconds: u64) -> Result<LeaseId, Error> {
        self.carry(true, move |world| {
            if is_full(world) {
                return Err(Error::Full);
            }
            let length = seconds * SECOND + world.dice.between(0, LEASE_OVERRUN);
            let length = world.defect.map_or(length, |defect| defect.lease_length(length));
            Ok(world.store.grant_now(Duration::from_millis(length)))
        })
        .await
    }

    async fn revoke(&self, lease: LeaseId) -> Result<(), Error> {
        self.carry(true, move |world| {
            world.store.revoke_now(lease);
            Ok(())
        })
        .await
    }

    /// A wake-up is only a hint. It may come for no reason, or not come at all.
    async fn changed(&self, key: Bytes, seen: Seen, patience: Duration) {
        let world = &self.world;
        if world.state().is_stormy && world.dice.chance(world.scenario.mishaps) {
            return sleep(world.dice.pick(&[1, patience.as_millis() as Millis])).await;
        }
        world.store.changed(key, seen, patience).await;
    }

    async fn fullness(&self) -> Result<Fullness, Error> {
        Ok(Fullness { exhausted: is_full(&self.world), ..Fullness::default() })
    }

    async fn unleased(
        &self,
        prefix: Bytes,
        after: Bytes,
        limit: usize,
    ) -> Result<Vec<Bytes>, Error> {
        self.carry(false, move |world| Ok(world.store.unleased_now(&prefix, &after, limit))).await
    }

    async fn view(&self) -> Result<Box<dyn View>, Error> {
        self.world.store.view().await
    }
}
