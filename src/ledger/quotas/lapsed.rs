//! Counts a subject's expired claims when they are too many to delete at once.
//!
//! Deleting takes a step for every few dozen claims, while one read counts thousands. The counter
//! notes how far the index by expiry has been counted, and those claims stop counting against the
//! quota. A replica that drops the note only makes the next call count them again.

use crate::{
    ledger::{
        Draft, Millis, Stop,
        format::{codec::DAMAGED, keys::Subject, stored::Lapsed},
    },
    store::{Read, key_after, prefix_end},
};

const FIRST_PAGE: u64 = 1024;
const LARGEST_PAGE: u64 = 65_536;

impl Lapsed {
    /// Whether the claim with this key in the index has been counted as expired.
    pub fn covers(&self, index_key: &[u8]) -> bool {
        index_key <= &self.through[..]
    }

    /// Counts one more page of the index.
    pub fn count_more(&mut self, draft: &mut Draft, subject: Subject) -> Result<(), Stop> {
        // Pages grow only while every claim in them has expired, so few live claims are read.
        let limit = (8 * self.run).clamp(FIRST_PAGE, LARGEST_PAGE) as usize;
        let index = subject.expiries();
        let start = key_after(&self.through).max(index.clone());
        let read = Read::Range { start, end: prefix_end(&index), limit, keys_only: true };
        let page = draft.page(&index, read)?;

        for entry in &page {
            let (expiry, _) = Subject::split_expiry(&entry.key).ok_or(DAMAGED)?;
            self.next_expiry = Some(expiry);
            if expiry > draft.moment.arrived {
                self.run = 0;
                return Ok(());
            }
            self.through = entry.key.clone();
            self.claims += 1;
            self.run += 1;
        }
        if page.len() < limit {
            (self.next_expiry, self.run) = (None, 0);
        }
        Ok(())
    }

    pub fn added(&mut self, index_key: &[u8], expiry: Millis) {
        if self.covers(index_key) {
            self.claims += 1;
        } else {
            self.next_expiry = Some(self.next_expiry.map_or(expiry, |next| next.min(expiry)));
        }
    }

    pub fn removed(&mut self, index_key: &[u8]) {
        self.claims = self.claims.saturating_sub(self.covers(index_key).into());
    }
}
