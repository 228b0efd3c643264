//! What a reader of the store could learn. Responses, checkpoints and labels carry marks, and are too
//! short or too random to be compressed, so a mark shows wherever its value is not sealed.

use bytes::Bytes;
use memchr::memmem;

use super::{history::Secret, world::World};
use crate::store::{Read, Store};

/// The response's number follows this.
pub const RESPONSE: &str = "secret response";
pub const CHECKPOINT: &str = "secret checkpoint";
pub const LABEL: &str = "secret label";

/// Adds to the history what can be read in a value that is in the store, or is on its way there.
pub fn search(world: &World, value: &[u8]) {
    for start in memmem::find_iter(value, "secret ") {
        let after = |mark: &str| value[start..].strip_prefix(mark.as_bytes());
        let number = after(RESPONSE).and_then(|rest| rest.first_chunk().copied());
        let secret = (number.map(|number| Secret::Response(u32::from_be_bytes(number))))
            .or(after(CHECKPOINT).map(|_| Secret::Checkpoint))
            .or(after(LABEL).map(|_| Secret::Label));
        world.state().history.readable.extend(secret.map(|secret| (world.now(), secret)));
    }
}

pub async fn search_the_store(world: &World) {
    let (start, end) = (Bytes::from_static(&[1]), Bytes::from_static(&[u8::MAX]));
    let everything = Read::Range { start, end, limit: usize::MAX, keys_only: false };
    let store: &dyn Store = &*world.store;
    store.read(everything).await.unwrap().iter().for_each(|entry| search(world, &entry.value));
}
