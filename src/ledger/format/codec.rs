//! Turns stored messages into bytes and back: a format byte, then protobuf, sealed or not.

use bytes::Bytes;
use chacha20poly1305::{
    KeyInit, XChaCha20Poly1305,
    aead::{Aead, Payload},
};
use prost::Message;

use super::keys::hash;
use crate::{ledger::Error, store::Entry};

/// This format byte is followed by protobuf.
const PLAIN: u8 = 1;
/// Plain protobuf starts with the field 2047, a CRC-32 of the store key and the other fields.
/// Version 0.1.0 writes no such field, and skips it when it reads. The field comes first so that
/// cutting a value short cannot remove it.
const CHECKSUM_TAG: [u8; 2] = [0xfd, 0x7f];
/// The format byte, the checksum's tag and the checksum.
pub const PLAIN_HEAD_BYTES: usize = 7;
/// This format byte is followed by the key's id, a random nonce and the ciphertext. The cipher
/// detects damage by itself.
const SEALED: u8 = 2;

type KeyId = [u8; 4];

/// The encryption keys. The first key seals new values, and any of them can open a value. Without
/// keys, values are written plain.
#[derive(Clone, Default)]
pub struct Keyring(Vec<(KeyId, XChaCha20Poly1305)>);

impl Keyring {
    pub fn new(keys: Vec<[u8; 32]>) -> Self {
        let with_id =
            |key: [u8; 32]| (hash([&b"key id"[..], &key]), XChaCha20Poly1305::new(&key.into()));
        Self(keys.into_iter().map(with_id).collect())
    }

    /// A sealed value opens only under the store key that it was written for.
    pub fn encode(&self, key: &[u8], message: &impl Message) -> Bytes {
        let mut plain = Vec::with_capacity(PLAIN_HEAD_BYTES + message.encoded_len());
        plain.resize(PLAIN_HEAD_BYTES, 0);
        message.encode(&mut plain).expect("a Vec grows");
        let (head, fields) = plain.split_at_mut(PLAIN_HEAD_BYTES);
        let Some((id, cipher)) = self.0.first() else {
            head.copy_from_slice(&plain_head(key, fields));
            return plain.into();
        };

        let nonce: [u8; 24] = rand::random();
        let sealed = cipher.encrypt(&nonce.into(), Payload { msg: fields, aad: key });
        [&[SEALED][..], id, &nonce, &sealed.expect("values are small")].concat().into()
    }

    pub fn decode<M: Message + Default>(&self, entry: &Entry) -> Result<M, Error> {
        match entry.value.first() {
            Some(&PLAIN) => decode_plain(entry),
            Some(&SEALED) => decode_fields(self.open(&entry.key, &entry.value[1..])?),
            _ => Err(Error::UnreadableRecord("it is damaged, or of a newer format")),
        }
    }

    fn open(&self, key: &[u8], sealed: &[u8]) -> Result<Bytes, Error> {
        let (id, rest) = sealed.split_first_chunk().ok_or(DAMAGED)?;
        let (nonce, ciphertext) = rest.split_first_chunk::<24>().ok_or(DAMAGED)?;
        let (_, cipher) = (self.0.iter().find(|(known, _)| known == id))
            .ok_or(Error::UnreadableRecord("its encryption key is not among this replica's"))?;
        let plain = cipher.decrypt(nonce.into(), Payload { msg: ciphertext, aad: key });
        plain.map(Bytes::from).map_err(|_| Error::UnreadableRecord("it does not decrypt"))
    }
}

/// What goes before these fields, when they are stored plain under this key.
pub fn plain_head(key: &[u8], fields: &[u8]) -> [u8; PLAIN_HEAD_BYTES] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key);
    hasher.update(fields);
    let [a, b, c, d] = hasher.finalize().to_le_bytes();
    [PLAIN, CHECKSUM_TAG[0], CHECKSUM_TAG[1], a, b, c, d]
}

fn decode_plain<M: Message + Default>(Entry { key, value, .. }: &Entry) -> Result<M, Error> {
    let has_tag = value[1..].starts_with(&CHECKSUM_TAG);
    let has_checksum =
        (value.split_first_chunk::<PLAIN_HEAD_BYTES>()).is_some_and(|(head, fields)| {
            head.last_chunk::<4>() == plain_head(key, fields).last_chunk()
        });
    match (has_tag, has_checksum) {
        (true, true) => decode_fields(value.slice(PLAIN_HEAD_BYTES..)),
        // Version 0.1.0 wrote only fields that we know. If there are others, this is rather a value
        // whose checksum was destroyed.
        (false, false) => Some(decode_fields::<M>(value.slice(1..))?)
            .filter(|message| 1 + message.encoded_len() == value.len())
            .ok_or(DAMAGED),
        _ => Err(DAMAGED),
    }
}

fn decode_fields<M: Message + Default>(fields: Bytes) -> Result<M, Error> {
    M::decode(fields).map_err(|_| DAMAGED)
}

pub const DAMAGED: Error = Error::UnreadableRecord("it is damaged");

#[cfg(test)]
mod tests {
    use std::fmt::Debug;

    use super::*;
    use crate::{ledger::format::stored, proto};

    const KEY: &[u8] = b"key";

    fn under(key: &'static [u8], value: impl Into<Bytes>) -> Entry {
        Entry { key: key.into(), value: value.into(), revision: 1, lease: None }
    }

    fn check<M: Message + Default + PartialEq + Debug>(message: M) {
        let keyring = Keyring::default();
        let decode = |key, value: &[u8]| keyring.decode::<M>(&under(key, value.to_vec())).ok();
        let value = keyring.encode(KEY, &message);
        assert_eq!(decode(KEY, &value).as_ref(), Some(&message));

        // This is how version 0.1.0 reads, and then how it writes.
        assert_eq!((value[0], &M::decode(&value[1..]).unwrap()), (1, &message));
        let unchecked = [vec![1], message.encode_to_vec()].concat();
        assert_eq!(decode(KEY, &unchecked).as_ref(), Some(&message));

        assert_eq!(decode(b"another key", &value), None);
        for length in 2..value.len() {
            assert_eq!(decode(KEY, &value[..length]), None, "cut to {length}");
        }
        for index in 0..value.len() {
            for change in 1..=u8::MAX {
                let mut damaged = value.to_vec();
                damaged[index] ^= change;
                assert_eq!(decode(KEY, &damaged), None, "byte {index} changed by {change}");
            }
        }
    }

    #[test]
    fn every_kind_of_value_shows_any_changed_byte_and_suits_the_first_release() {
        let response = stored::Response { packed: "1250.00".into(), length: 7, ..<_>::default() };
        check(stored::Record {
            key: "k".into(),
            response: Some(response.clone()),
            ..<_>::default()
        });
        check(response);
        check(stored::Counter { max: Some(5), claims: 2, ..<_>::default() });
        check(stored::Counter::default());
        check(stored::Claim { resource: "project".into(), ..<_>::default() });
        check(proto::Override { rule: "calls".into(), max: Some(5), ..<_>::default() });
    }
}
