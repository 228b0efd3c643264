//! Walks the keys of a ledger, and passes over those of any ledger whose prefix is nested in it.

use bytes::Bytes;
use foldhash::HashSet;

use super::{Patience, patiently};
use crate::{
    ledger::layout::{self, KINDS, LARGE_RESPONSES, Role},
    store::{Entry, Error, Read, View, Walk},
};

const MAX_PAGE: usize = 2000;
/// A large response can take 1 MiB.
const MAX_PAGE_OF_RESPONSES: usize = 32;

pub struct OwnKeys<'a> {
    view: &'a dyn View,
    /// One for each kind that is left, the next kind last.
    walks: Vec<Walk>,
    /// The signs of the nested ledgers that have been found.
    nested: HashSet<Bytes>,
}

impl<'a> OwnKeys<'a> {
    pub fn new(view: &'a dyn View, roles: &[Role]) -> Self {
        let walks = KINDS.iter().rev().filter(|kind| roles.contains(&kind.role)).map(|kind| {
            let is_large = kind.letter == LARGE_RESPONSES;
            let max_limit = if is_large { MAX_PAGE_OF_RESPONSES } else { MAX_PAGE };
            Walk::new(vec![kind.letter].into(), max_limit)
        });
        Self { view, walks: walks.collect(), nested: HashSet::default() }
    }

    /// Some more entries, or `None` at the end.
    pub async fn page(&mut self) -> Result<Option<Vec<Entry>>, Error> {
        let mut own = Vec::new();
        while own.is_empty() {
            let Some(page) = self.unfiltered_page().await? else { return Ok(None) };
            for entry in page {
                if self.is_own(&entry.key).await? {
                    own.push(entry);
                }
            }
        }
        Ok(Some(own))
    }

    async fn unfiltered_page(&mut self) -> Result<Option<Vec<Entry>>, Error> {
        let mut patience = Patience::default();
        while let Some(walk) = self.walks.last_mut() {
            match walk.page(self.view).await {
                Ok(page) if page.is_empty() => drop(self.walks.pop()),
                Ok(page) => return Ok(Some(page)),
                Err(error) => patience.wait_after(error).await?,
            }
        }
        Ok(None)
    }

    async fn is_own(&mut self, key: &[u8]) -> Result<bool, Error> {
        if !layout::is_well_formed(key) {
            return Ok(false);
        }
        for sign in layout::signs_of_nesting(key) {
            let look = || self.view.read(Read::Key(sign.clone()));
            if self.nested.contains(&sign) || !patiently(look).await?.is_empty() {
                self.nested.insert(sign);
                return Ok(false);
            }
        }
        Ok(true)
    }
}
