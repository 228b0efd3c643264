//! Keeps one replica from losing a hot counter for ever.
//!
//! A group loses when another replica writes its counter first. A group that keeps losing writes a
//! key that asks for a turn. Every batch that touches a counter reads those keys, and holds its
//! writes back for the replica that asked first. Turns only make things fair: guards alone keep the
//! counts right.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::leases::Leases;
use crate::{
    ledger::{Snapshot, keys},
    store::{Entry, Guard, Read, Revision, Seen, Step, Write},
};

const LOSSES_BEFORE_ASKING: u32 = 2;
/// How long a turn is honoured, in case its replica has died.
const TURN_LENGTH: Duration = Duration::from_millis(500);
const MAX_TURNS: usize = 256;

/// How one group fares against other replicas.
#[derive(Default)]
pub struct Contest {
    losses: u32,
    /// The first counter that the group lost to another replica.
    counter: Option<Bytes>,
    /// The key of the group's turn, while that key is in the store.
    pub turn: Option<Bytes>,
}

impl Contest {
    /// Notes a loss if it was a counter that made the step fail.
    pub fn failed(&mut self, step: &Step, found: &Snapshot) {
        let lost = step.guards.iter().find_map(|guard| match guard {
            Guard::Unchanged { key, seen } if keys::is_counter(key) => {
                let now = Seen::of(found.get(&Read::Key(key.clone()))?.first());
                (now != *seen).then_some(key)
            }
            _ => None,
        });
        if let Some(lost) = lost {
            self.losses += 1;
            self.counter.get_or_insert_with(|| lost.clone());
        }
    }
}

struct Turn {
    key: Bytes,
    revision: Revision,
    first_seen: Instant,
}

pub struct Turns {
    replica: [u8; 8],
    known: Vec<Turn>,
    /// The turns that this replica's groups asked for, and had not used when they ended.
    unused: Vec<Bytes>,
    asked: Vec<Write>,
}

impl Turns {
    pub fn new() -> Self {
        Self { replica: rand::random(), known: Vec::new(), unused: Vec::new(), asked: Vec::new() }
    }

    /// Asks for a turn if the group keeps losing. Takes the writes out of its step while it is
    /// another replica's turn.
    pub fn arbitrate(
        &mut self,
        contest: &mut Contest,
        roots: &[Bytes],
        step: &mut Step,
        leases: &mut Leases,
        now: Instant,
    ) {
        if step.writes.is_empty() {
            return;
        }
        if contest.losses >= LOSSES_BEFORE_ASKING
            && let Some(counter) = &contest.counter
            && let Some(marker) = leases.hold(Duration::from_secs(1), now)
        {
            let key = Bytes::from([&keys::TURNS[..], counter, &self.replica].concat());
            self.unused.retain(|unused| *unused != key);
            self.asked.push(Write::Put {
                key: key.clone(),
                value: Bytes::new(),
                lease: Some(marker.lease),
            });
            contest.losses = 0;
            contest.turn = Some(key);
            step.writes.clear();
            return;
        }

        let own = self.known.iter().find(|turn| Some(&turn.key) == contest.turn.as_ref());
        let own = own.map_or(Revision::MAX, |turn| turn.revision);
        let must_yield = self.known.iter().any(|turn| {
            turn.revision < own
                && now < turn.first_seen + TURN_LENGTH
                && !turn.key.ends_with(&self.replica)
                && roots.iter().any(|root| turn.key[keys::TURNS.len()..].starts_with(root))
        });
        if must_yield {
            step.writes.clear();
        } else if let Some(key) = contest.turn.clone() {
            step.writes.push(Write::Delete { key });
        }
    }

    pub fn give_up(&mut self, contest: Contest) {
        self.unused.extend(contest.turn);
    }

    /// The steps that ask for turns and give unused ones up.
    pub fn changes(&mut self, most: usize) -> Vec<Step> {
        let mut writes = std::mem::take(&mut self.asked);
        let given_up = most.saturating_sub(writes.len()).min(self.unused.len());
        writes.extend(self.unused.drain(..given_up).map(|key| Write::Delete { key }));
        writes
            .into_iter()
            .take(most)
            .map(|write| Step { writes: vec![write], ..Step::default() })
            .collect()
    }

    pub fn lookup() -> Step {
        Step { reads: vec![Read::prefix(keys::COUNTER_TURNS, MAX_TURNS)], ..Step::default() }
    }

    /// Takes in what [`Self::lookup`] found.
    pub fn learn(&mut self, entries: Vec<Entry>, now: Instant) {
        let turns = entries.into_iter().map(|Entry { key, revision, .. }| {
            let known = self.known.iter().find(|turn| turn.revision == revision);
            Turn { key, revision, first_seen: known.map_or(now, |turn| turn.first_seen) }
        });
        self.known = turns.collect();
    }
}
