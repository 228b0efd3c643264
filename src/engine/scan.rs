//! The pages of a listing, and the tokens by which a caller goes on from one to the next.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;

pub use crate::store::Scan;
use crate::{
    ledger::Error,
    store::{self, Entry, Store},
};

/// A scan learns from each page how dense the keys are, and a smaller page would tell it little.
pub const MIN_PAGE: usize = 256;
/// No key is as long as this.
const MAX_DEPTH: usize = 64;

impl Scan {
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

    /// The token of the next page, which is empty at the end.
    pub fn token(&self) -> String {
        let encode =
            |next: &Bytes| BASE64_URL_SAFE_NO_PAD.encode([&[self.depth as u8], &next[..]].concat());
        self.next.as_ref().map(encode).unwrap_or_default()
    }

    /// Makes this key of the last page the first of the next.
    pub fn rewind(&mut self, key: Bytes) {
        self.next = Some(key);
    }

    /// The next entries, which may be more than `wanted`. There are none only at the end.
    pub async fn page(
        &mut self,
        store: &(dyn Store + 'static),
        wanted: usize,
        keys_only: bool,
    ) -> Result<Vec<Entry>, store::Error> {
        let limit = wanted.max(MIN_PAGE);
        while let Some(read) = self.next_read(limit, keys_only) {
            let entries = store.read(read).await?;
            self.advance(&entries, limit);
            if !entries.is_empty() {
                return Ok(entries);
            }
        }
        Ok(Vec::new())
    }
}
