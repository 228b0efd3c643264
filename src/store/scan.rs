//! Walks all the keys under a prefix, a page at a time.
//!
//! etcd counts the whole of a range however small its limit, so reading each page up to the
//! prefix's end would take quadratic time. Each read therefore stops at the end of a longer
//! prefix, whose length follows how dense the keys are.

use bytes::Bytes;

use super::{Entry, Error, Read, View, key_after, prefix_end};

pub struct Scan {
    pub prefix: Bytes,
    /// The first key that has not been read, or `None` at the end.
    pub next: Option<Bytes>,
    /// How many leading bytes of `next` the keys of the next read share.
    pub depth: usize,
}

impl Scan {
    pub fn new(prefix: Bytes) -> Self {
        Self { next: Some(prefix.clone()), depth: prefix.len(), prefix }
    }

    pub fn is_done(&self) -> bool {
        self.next.is_none()
    }

    /// What to read next, or `None` at the end. The limit must be at least 2.
    pub fn next_read(&self, limit: usize, keys_only: bool) -> Option<Read> {
        let start = self.next.clone()?;
        Some(Read::Range { end: self.end_of_read(&start), start, limit, keys_only })
    }

    /// Moves past what [`Self::next_read`] found with this limit.
    pub fn advance(&mut self, entries: &[Entry], limit: usize) {
        let Some(start) = &self.next else { return };
        let mut after = self.end_of_read(start);
        match entries {
            [first, .., last] if entries.len() == limit => {
                self.depth = first.key.iter().zip(&last.key).take_while(|(a, b)| a == b).count();
                after = key_after(&last.key);
            }
            [] => self.depth = (self.depth - 1).max(self.prefix.len()),
            _ => {}
        }
        self.next = Some(after).filter(|next| next.starts_with(&self.prefix));
    }

    fn end_of_read(&self, start: &[u8]) -> Bytes {
        let mut shared = start.to_vec();
        shared.resize(self.depth, 0);
        prefix_end(&shared)
    }
}

/// A scan that reads values too, in pages of a few MiB.
///
/// A read can limit only its number of entries, so each page is sized by the values in the last.
pub struct Walk {
    pub scan: Scan,
    limit: usize,
    max_limit: usize,
}

impl Walk {
    const MIN_LIMIT: usize = 4;
    const PAGE_BYTES: usize = 4 << 20;

    /// `max_limit` bounds the page on which small values give way to large ones.
    pub fn new(prefix: Bytes, max_limit: usize) -> Self {
        Self { scan: Scan::new(prefix), limit: Self::MIN_LIMIT, max_limit }
    }

    /// The next entries. There are none only at the end. After an error it can be asked again.
    pub async fn page(&mut self, view: &dyn View) -> Result<Vec<Entry>, Error> {
        while let Some(read) = self.scan.next_read(self.limit, false) {
            let entries = view.read(read).await?;
            self.scan.advance(&entries, self.limit);
            if !entries.is_empty() {
                let bytes: usize = entries.iter().map(|it| it.key.len() + it.value.len()).sum();
                let fitting = Self::PAGE_BYTES / bytes.div_ceil(entries.len());
                self.limit = fitting.min(4 * self.limit).clamp(Self::MIN_LIMIT, self.max_limit);
                return Ok(entries);
            }
        }
        Ok(Vec::new())
    }
}
