//! The key that an import leaves in its store.

use prost::Message;

use crate::{
    ledger::{Keyring, layout::IMPORT},
    store::{Entry, Error, Read, Revision, Store, Write},
};

pub const UNFINISHED: &str = "an import into this store is running or was interrupted, so the \
    store may lack keys; let `semel import` finish, or run it again";

#[derive(Clone, Copy, PartialEq, Message)]
pub struct ImportMark {
    /// The store holds only part of a ledger.
    #[prost(bool, tag = "1")]
    pub unfinished: bool,
    /// This is added to the store's revisions, so that fences go on from those of the old store.
    #[prost(int64, tag = "2")]
    pub offset: Revision,
    /// A random number, by which an import recognises its own write.
    #[prost(fixed64, tag = "3")]
    pub nonce: u64,
}

impl ImportMark {
    /// A store without the key was never imported into: it is whole, and has no offset.
    pub fn of(entry: Option<&Entry>) -> Result<Self, Error> {
        let mark = entry.map(|entry| Keyring::default().decode(entry)).transpose();
        let damaged = |_| Error::Unavailable("the mark that an import left is damaged".into());
        mark.map(Option::unwrap_or_default).map_err(damaged)
    }

    pub async fn read(store: &dyn Store) -> Result<Self, Error> {
        Self::of(store.read(Read::Key(IMPORT)).await?.first())
    }

    pub fn put(&self) -> Write {
        Write::Put { key: IMPORT, value: Keyring::default().encode(&IMPORT, self), lease: None }
    }
}
