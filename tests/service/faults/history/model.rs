//! What the contract lets one key do, one operation at a time.

use std::time::Duration;

use super::operation::{
    Answer, Call, Finish, HOLD, Operation, Record, Reserve, Serial, Standing, Token,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct State {
    stage: Stage,
    body: u8,
    pub attempt: u32,
    attempt_id: u64,
    pub creator: Serial,
    /// The Reserve that began the latest attempt, while no caller has been given that attempt.
    pub unseen: Option<Serial>,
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
    Released(Serial),
    Committed(u64),
}

impl State {
    /// `None` if the operation cannot have had its answer now, nor once the hold has lapsed. One of
    /// unknown outcome fits only where it writes.
    pub fn step(&self, operation: &Operation) -> Option<Self> {
        self.after(operation).or_else(|| self.lapsed()?.after(operation))
    }

    pub fn has_newer_attempt_than(&self, earlier: &Self) -> bool {
        self.attempt != earlier.attempt
            || (earlier.stage == Stage::Free && self.stage != Stage::Free)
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
            Call::Reserve(_, reserve) => self.reserve(reserve, held, operation),
            Call::Finish(_, token, finish) => self.finish(token, *finish, held, operation),
            _ => self.unchanged_if(operation.answer == self.as_read()),
        }
    }

    fn reserve(&self, reserve: &Reserve, held: Stage, operation: &Operation) -> Option<Self> {
        let &Reserve { attempt_id, body, resume, metered, price } = reserve;
        let Operation { serial, ref answer, .. } = *operation;
        let needs_place = price.is_some();
        // An attempt that has lapsed, and whose place has gone to other work, counts as abandoned.
        let found_no_place = self.stage == Stage::Lapsed
            && needs_place
            && !matches!(answer, Answer::Acquired { .. } | Answer::Unknown);
        let attempt = match self.stage {
            Stage::Held { .. } | Stage::Lapsed
                if attempt_id == self.attempt_id && !found_no_place =>
            {
                return self.at(held).granted(answer);
            }
            Stage::Free => 1,
            _ if body != self.body => return self.unchanged_if(*answer == Answer::Conflict),
            Stage::Lapsed | Stage::Released(_) if resume => self.attempt + 1,
            _ => return self.unchanged_if(*answer == self.as_found()),
        };
        match answer {
            Answer::RateLimited => self.unchanged_if(metered),
            Answer::OutOfTokens | Answer::Busy => self.unchanged_if(needs_place),
            Answer::QuotaExceeded => self.unchanged_if(metered && attempt == 1),
            _ => Self {
                body,
                attempt,
                attempt_id,
                creator: if attempt == 1 { serial } else { self.creator },
                unseen: Some(serial),
                needs_place,
                token: None,
                ..self.at(held)
            }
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
            unseen: None,
            ..self
        })
    }

    fn finish(
        &self,
        token: &Token,
        finish: Finish,
        held: Stage,
        operation: &Operation,
    ) -> Option<Self> {
        let answer = &operation.answer;
        let expect = |expected| self.unchanged_if(*answer == expected);
        let stage = match (self.stage, finish) {
            _ if self.token.as_ref() != Some(token) => return expect(Answer::ReservationLost),
            (Stage::Committed(saved), Finish::Commit { response, .. }) if saved == response => {
                return expect(Answer::Done);
            }
            (Stage::Committed(_), _) => return expect(Answer::AlreadyCommitted),
            (Stage::Released(_), Finish::Release { .. }) => return expect(Answer::Done),
            // The tombstone of a freed key does not stay for ever.
            (Stage::Free, Finish::Release { .. }) => {
                return expect(Answer::Done).or_else(|| expect(Answer::ReservationLost));
            }
            (Stage::Released(_) | Stage::Free, _) => return expect(Answer::ReservationLost),
            (Stage::Lapsed, Finish::Extend) if *answer == Answer::ReservationLost => {
                return self.unchanged_if(self.needs_place);
            }
            (_, Finish::Commit { response, .. }) => Stage::Committed(response),
            (_, Finish::Extend) => held,
            (_, Finish::Release { no_effect: true, .. }) if self.attempt == 1 => Stage::Free,
            (_, Finish::Release { .. }) => Stage::Released(operation.serial),
        };
        matches!(answer, Answer::Done | Answer::Unknown).then(|| self.at(stage))
    }

    fn as_found(&self) -> Answer {
        match self.stage {
            Stage::Free => Answer::NoRecord,
            Stage::Held { .. } => Answer::InProgress,
            Stage::Lapsed | Stage::Released(_) => Answer::Unresolved,
            Stage::Committed(response) => Answer::Replayed(response),
        }
    }

    fn as_read(&self) -> Answer {
        let standing = match self.stage {
            Stage::Free => return Answer::NoRecord,
            Stage::Held { .. } => Standing::Held,
            Stage::Lapsed => Standing::Lapsed,
            Stage::Released(serial) => Standing::Released(serial),
            Stage::Committed(response) => Standing::Committed(response),
        };
        Answer::Found(Record { creator: self.creator, attempt: self.attempt, standing })
    }

    fn at(&self, stage: Stage) -> Self {
        Self { stage, ..self.clone() }
    }

    fn unchanged_if(&self, fits: bool) -> Option<Self> {
        fits.then(|| self.clone())
    }
}
