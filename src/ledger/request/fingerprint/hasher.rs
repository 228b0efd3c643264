//! SHA-256 of a list of fields. The kind of input and the length of each field are hashed too, so
//! the same bytes give another digest when they mean something else.

use sha2::{Digest as _, Sha256};

use super::Digest;

/// What is being hashed. Its number is the first byte of the hash's input.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    BodyBytes = 1,
    CallerDigest = 2,
    QueryBytes = 3,
    QueryFields = 4,
    FormFields = 5,
    Json = 6,
    JsonObject = 7,
    Multipart = 8,
}

pub(super) struct Hasher(Sha256);

impl Hasher {
    pub fn new(kind: Kind) -> Self {
        Self(Sha256::new_with_prefix([kind as u8]))
    }

    /// The digest of one field.
    pub fn digest(kind: Kind, bytes: &[u8]) -> Digest {
        let mut hasher = Self::new(kind);
        hasher.field(bytes);
        hasher.finish()
    }

    /// Adds `bytes` after their length.
    pub fn field(&mut self, bytes: &[u8]) {
        self.count(bytes.len());
        self.0.update(bytes);
    }

    pub fn count(&mut self, count: usize) {
        varint(count, |byte| self.0.update([byte]));
    }

    pub fn finish(self) -> Digest {
        let hash = self.0.finalize();
        std::array::from_fn(|index| hash[index])
    }
}

/// Writes a LEB128 integer. Most lengths take one byte, which keeps small inputs to one block.
pub(super) fn varint(mut value: usize, mut write: impl FnMut(u8)) {
    while value >= 0x80 {
        write(value as u8 | 0x80);
        value >>= 7;
    }
    write(value as u8);
}
