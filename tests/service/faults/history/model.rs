//! What the contract lets one key do, one operation at a time.

use std::time::Duration;

use super::operation::{Answer, Call, Finish, HOLD, Operation, Reserve, Token};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct State {
    stage: Stage,
    body: u8,
    pub attempt: u32,
    attempt_id: u64,
    /// Once its hold has lapsed, the attempt can go on only if a place is free.
    needs_place: bool,
    /// The latest attempt's, once a caller has been given it.
    token: Option<Token>,
    /// The latest that a caller has been given.
    fence: i64,
    /// A lapse has shown that it is at least this late.
    pub time: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum Stage {
    #[default]
    Free,
    Held {
        until: Duration,
    },
    Lapsed,
    Released,
    Committed(u64),
}

impl State {
    /// `None` if the operation cannot have had its answer now, nor once the hold has lapsed. One of
    /// unknown outcome fits only where it writes.
    pub fn step(&self, operation: &Operation) -> Option<Self> {
        self.after(operation).or_else(|| self.lapsed()?.after(operation))
    }

    fn lapsed(&self) -> Option<Self> {
        let Stage::Held { until } = self.stage else { return None };
        Some(Self { time: self.time.max(until), ..self.at(Stage::Lapsed) })
    }

    fn after(&self, operation: &Operation) -> Option<Self> {
        if operation.end < self.time {
            return None;
        }
        let held = match self.stage {
            Stage::Held { until } => Stage::Held { until: until.max(operation.start + HOLD) },
            _ => Stage::Held { until: operation.start + HOLD },
        };
        match &operation.call {
            Call::Reserve(_, reserve) => self.reserve(reserve, held, &operation.answer),
            Call::Finish(_, token, finish) => self.finish(token, *finish, held, &operation.answer),
            _ => self.unchanged_if(operation.answer == self.as_found()),
        }
    }

    fn reserve(&self, reserve: &Reserve, held: Stage, answer: &Answer) -> Option<Self> {
        let &Reserve { attempt_id, body, resume, metered, price } = reserve;
        let needs_place = price.is_some();
        let attempt = match self.stage {
            Stage::Lapsed if attempt_id == self.attempt_id && *answer == Answer::Busy => {
                return self.unchanged_if(needs_place);
            }
            Stage::Held { .. } | Stage::Lapsed if attempt_id == self.attempt_id => {
                return self.at(held).granted(answer);
            }
            Stage::Free => 1,
            _ if body != self.body => return self.unchanged_if(*answer == Answer::Conflict),
            Stage::Lapsed | Stage::Released if resume => self.attempt + 1,
            _ => return self.unchanged_if(*answer == self.as_found()),
        };
        match answer {
            Answer::RateLimited => self.unchanged_if(metered),
            Answer::OutOfTokens | Answer::Busy => self.unchanged_if(needs_place),
            Answer::QuotaExceeded => self.unchanged_if(metered && attempt == 1),
            _ => Self { body, attempt, attempt_id, needs_place, token: None, ..self.at(held) }
                .granted(answer),
        }
    }

    fn granted(self, answer: &Answer) -> Option<Self> {
        let Answer::Acquired { token, attempt, fence } = answer else {
            return (*answer == Answer::Unknown).then_some(self);
        };
        let is_sound = match &self.token {
            Some(given) => given == token && *fence == self.fence,
            None => *fence > self.fence,
        };
        (is_sound && *attempt == self.attempt).then(|| Self {
            token: Some(token.clone()),
            fence: *fence,
            ..self
        })
    }

    fn finish(&self, token: &Token, finish: Finish, held: Stage, answer: &Answer) -> Option<Self> {
        let expect = |expected| self.unchanged_if(*answer == expected);
        let stage = match (self.stage, finish) {
            _ if self.token.as_ref() != Some(token) => return expect(Answer::ReservationLost),
            (Stage::Committed(saved), Finish::Commit { response, .. }) if saved == response => {
                return expect(Answer::Done);
            }
            (Stage::Committed(_), _) => return expect(Answer::AlreadyCommitted),
            (Stage::Released, Finish::Release { .. }) => return expect(Answer::Done),
            // The tombstone of a freed key does not stay for ever.
            (Stage::Free, Finish::Release { .. }) => {
                return expect(Answer::Done).or_else(|| expect(Answer::ReservationLost));
            }
            (Stage::Released | Stage::Free, _) => return expect(Answer::ReservationLost),
            (Stage::Lapsed, Finish::Extend) if *answer == Answer::ReservationLost => {
                return self.unchanged_if(self.needs_place);
            }
            (_, Finish::Commit { response, .. }) => Stage::Committed(response),
            (_, Finish::Extend) => held,
            (_, Finish::Release { no_effect: true, .. }) if self.attempt == 1 => Stage::Free,
            (_, Finish::Release { .. }) => Stage::Released,
        };
        matches!(answer, Answer::Done | Answer::Unknown).then(|| self.at(stage))
    }

    fn as_found(&self) -> Answer {
        match self.stage {
            Stage::Free => Answer::NoRecord,
            Stage::Held { .. } => Answer::InProgress,
            Stage::Lapsed | Stage::Released => Answer::Unresolved,
            Stage::Committed(response) => Answer::Replayed(response),
        }
    }

    fn at(&self, stage: Stage) -> Self {
        Self { stage, ..self.clone() }
    }

    fn unchanged_if(&self, fits: bool) -> Option<Self> {
        fits.then(|| self.clone())
    }
}
