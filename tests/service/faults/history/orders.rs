//! The orders in which one key's operations can have taken effect, as the paths through a graph.

use std::collections::{HashMap, HashSet};

use super::{fates::Fate, operation::Serial};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Event {
    /// This call in doubt wrote.
    Applied(Serial),
    /// No caller was ever given the attempt that this Reserve began.
    Unseen(Serial),
}

/// A number for a state of the key, together with the operations that are left.
type Point = usize;

#[derive(Default)]
pub struct Orders {
    /// For each point, the steps that lead to it.
    steps: Vec<Vec<(Point, Vec<Event>)>>,
}

impl Orders {
    pub const START: Point = 0;
    pub const END: Point = 1;

    pub fn join(&mut self, from: Point, to: Point, events: Vec<Event>) {
        self.steps.resize_with(self.steps.len().max(to + 1), Vec::new);
        self.steps[to].push((from, events));
    }

    pub fn has_any(&self) -> bool {
        self.steps.get(Self::END).is_some_and(|last_steps| !last_steps.is_empty())
    }

    /// The events of any whole order, each with whether every order has it. `None` if no order fits.
    pub fn fates(&self) -> Option<HashMap<Event, Fate>> {
        if !self.has_any() {
            return None;
        }
        let useful = self.steps.iter().zip(self.leading_to_the_end(None)).filter(|(_, it)| *it);
        let steps = useful.flat_map(|(steps, _)| steps);
        let possible: HashSet<_> = steps.flat_map(|(_, events)| events).copied().collect();
        let fate = |event| {
            let is_avoidable = self.leading_to_the_end(Some(event))[Self::START];
            (event, if is_avoidable { Fate::Undecidable } else { Fate::Applied })
        };
        Some(possible.into_iter().map(fate).collect())
    }

    /// For each point, whether a path leads from it to the end.
    fn leading_to_the_end(&self, without: Option<Event>) -> Vec<bool> {
        let (mut leads, mut points) = (vec![false; self.steps.len()], vec![Self::END]);
        leads[Self::END] = true;
        while let Some(point) = points.pop() {
            for (from, events) in &self.steps[point] {
                if !leads[*from] && without.is_none_or(|event| !events.contains(&event)) {
                    leads[*from] = true;
                    points.push(*from);
                }
            }
        }
        leads
    }
}
