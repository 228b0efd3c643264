//! Reads a request's body. Its room follows the bytes that have arrived, not those announced.

use std::time::Duration;

use hyper::body::Incoming;
use tokio::time::{Instant, timeout, timeout_at};

use super::{
    buffer::{Buffer, Buffered},
    error::GatewayError,
};
use crate::memory::{Budget, Room};

/// While the budget is spent, an upload that brings less than this in a period gives up its room.
const MIN_BYTES_PER_PERIOD: usize = 64 << 10;
const PERIOD: Duration = Duration::from_secs(1);

/// How long an upload waits for more room. Uploads that have stalled are gone within two periods.
const MORE_ROOM_PATIENCE: Duration = Duration::from_secs(3);
/// An upload that has no room yet is in nobody's way, so it outwaits all those that have some.
const FIRST_ROOM_PATIENCE: Duration = Duration::from_secs(5);

pub struct Upload<'a> {
    body: Buffer,
    budget: &'a Budget,
    room: Room,
    period_end: Instant,
    read_before_period: usize,
}

impl<'a> Upload<'a> {
    pub fn new(body: Incoming, budget: &'a Budget) -> Self {
        Self {
            body: Buffer::new(body),
            budget,
            room: budget.empty_room(),
            period_end: Instant::now() + PERIOD,
            read_before_period: 0,
        }
    }

    pub fn read(&self) -> &[u8] {
        self.body.read()
    }

    pub fn whole(&self) -> Option<&[u8]> {
        self.body.has_ended().then(|| self.read())
    }

    /// Reads until the body ends or is no longer wanted.
    pub async fn read_while(
        &mut self,
        is_wanted: impl Fn(&Buffer) -> bool,
    ) -> Result<(), GatewayError> {
        while !self.body.has_ended() && is_wanted(&self.body) {
            match timeout_at(self.period_end, self.body.read_frame()).await {
                Ok(Ok(())) => self.grow_to(self.read().len()).await?,
                Ok(Err(_)) => {
                    return Err(GatewayError::bad_request("The request's body broke off."));
                }
                Err(_) => self.end_period()?,
            }
        }
        Ok(())
    }

    /// The request counts for at least `least_bytes`, however small its body is.
    pub async fn finish(mut self, least_bytes: usize) -> Result<Buffered, GatewayError> {
        self.grow_to(self.read().len().max(least_bytes)).await?;
        Ok(self.body.freeze(self.room))
    }

    async fn grow_to(&mut self, bytes: usize) -> Result<(), GatewayError> {
        if self.room.resize(bytes) {
            return Ok(());
        }
        let patience =
            if self.room.bytes() == 0 { FIRST_ROOM_PATIENCE } else { MORE_ROOM_PATIENCE };
        let started = Instant::now();
        let grown = timeout(patience, self.room.wait_to_resize(bytes)).await;
        // The wait was not the client's fault.
        self.period_end += started.elapsed();
        grown.map_err(|_| GatewayError::overloaded())
    }

    fn end_period(&mut self) -> Result<(), GatewayError> {
        let is_slow = self.read().len() - self.read_before_period < MIN_BYTES_PER_PERIOD;
        if is_slow && self.room.bytes() > 0 && self.budget.is_spent() {
            return Err(GatewayError::client_timeout());
        }
        self.period_end = Instant::now() + PERIOD;
        self.read_before_period = self.read().len();
        Ok(())
    }
}
