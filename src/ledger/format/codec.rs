//! Turns stored messages into bytes and back: a format byte, then protobuf, sealed or not.

use bytes::Bytes;
use chacha20poly1305::{
    KeyInit, XChaCha20Poly1305,
    aead::{Aead, Payload},
};
use prost::Message;

use super::keys::hash;
use crate::{ledger::Error, store::Entry};

const PLAIN: u8 = 1;
/// Followed by the key's id, a random nonce and the ciphertext.
const SEALED: u8 = 2;

type KeyId = [u8; 4];

/// The encryption keys. The first seals and all open; with none, values are written plain.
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
        let mut plain = Vec::with_capacity(1 + message.encoded_len());
        plain.push(PLAIN);
        message.encode(&mut plain).expect("a Vec grows");
        let Some((id, cipher)) = self.0.first() else { return plain.into() };

        let nonce: [u8; 24] = rand::random();
        let sealed = cipher.encrypt(&nonce.into(), Payload { msg: &plain[1..], aad: key });
        [&[SEALED][..], id, &nonce, &sealed.expect("values are small")].concat().into()
    }

    pub fn decode<M: Message + Default>(&self, entry: &Entry) -> Result<M, Error> {
        let encoded = match entry.value.first() {
            Some(&PLAIN) => entry.value.slice(1..),
            Some(&SEALED) => self.open(&entry.key, &entry.value[1..])?,
            _ => return Err(Error::UnreadableRecord("it is damaged, or of a newer format")),
        };
        M::decode(encoded).map_err(|_| DAMAGED)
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

pub const DAMAGED: Error = Error::UnreadableRecord("it is damaged");
