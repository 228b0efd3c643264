//! Walks all the keys under a prefix, a page at a time.
//!
//! etcd counts the whole of a range however small its limit, so reading each page up to the
//! prefix's end would take quadratic time. Each read therefore stops at the end of a longer
//! prefix, whose length follows how dense the keys are.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;

use crate::{
    ledger::Error,
    store::{self, Entry, Read, Store, prefix_end},
};

/// Fewer keys than this say little about density.
const MIN_PAGE: usize = 256;
/// More than the length of any key.
const MAX_DEPTH: usize = 64;

pub struct Scan {
    prefix: Bytes,
    /// The first key not yet read; `None` at the end.
    next: Option<Bytes>,
    /// How many leading bytes of `next` the keys of the next read share.
    depth: usize,
}

impl Scan {
    pub fn new(prefix: Bytes) -> Self {
        Self { next: Some(prefix.clone()), depth: prefix.len(), prefix }
    }

    /// Goes on from a page token, which cannot lead outside the prefix.
    pub fn resume(prefix: Bytes, token: &str) -> Result<Self, Error> {
        if token.is_empty() {
            return Ok(Self::new(prefix));
        }
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(token).unwrap_or_default();
        match bytes.split_first() {
            Some((&depth, next))
                if next.starts_with(&prefix)
                    && next.len() <= MAX_DEPTH
                    && (prefix.len()..=MAX_DEPTH).contains(&depth.into()) =>
            {
                Ok(Self { next: Some(next.to_vec().into()), depth: depth.into(), prefix })
            }
            _ => Err(Error::bad("page_token", "is not one that this listing returned")),
        }
    }

    /// Empty at the end.
    pub fn token(&self) -> String {
        let encode =
            |next: &Bytes| BASE64_URL_SAFE_NO_PAD.encode([&[self.depth as u8], &next[..]].concat());
        self.next.as_ref().map(encode).unwrap_or_default()
    }

    pub fn is_done(&self) -> bool {
        self.next.is_none()
    }

    /// Makes this key of the last page the first of the next.
    pub fn rewind(&mut self, key: Bytes) {
        self.next = Some(key);
    }

    /// The next entries, of which there are none only at the end. There may be more than `wanted`.
    pub async fn page(
        &mut self,
        store: &(dyn Store + 'static),
        wanted: usize,
        keys_only: bool,
    ) -> Result<Vec<Entry>, store::Error> {
        let limit = wanted.max(MIN_PAGE);
        while let Some(start) = self.next.clone() {
            let mut shared = start.to_vec();
            shared.resize(self.depth, 0);
            let end = prefix_end(&shared);
            let entries =
                store.read(Read::Range { start, end: end.clone(), limit, keys_only }).await?;
            let after = match &entries[..] {
                [first, .., last] if entries.len() == limit => {
                    self.depth =
                        first.key.iter().zip(&last.key).take_while(|(a, b)| a == b).count();
                    [&last.key[..], &[0]].concat().into()
                }
                [] => {
                    self.depth = (self.depth - 1).max(self.prefix.len());
                    end
                }
                _ => end,
            };
            self.next = Some(after).filter(|next| next.starts_with(&self.prefix));
            if !entries.is_empty() {
                return Ok(entries);
            }
        }
        Ok(Vec::new())
    }
}
