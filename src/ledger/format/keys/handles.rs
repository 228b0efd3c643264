//! The tokens, tickets and record ids that callers hold, each of which points into the store.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;

use super::{Address, Family, NamespaceId, RESPONSE, TICKET, join};
use crate::ledger::Error;

/// A random value that is new for each call, so that the call can recognise its own write.
pub type Nonce = [u8; 16];

/// Proof of one attempt.
#[derive(Clone, Copy, Debug)]
pub struct Token {
    pub address: Address,
    pub nonce: Nonce,
}

impl Token {
    pub fn parse(text: &str) -> Result<Self, Error> {
        let parse = || {
            let bytes = decode::<64>(text)?;
            let (address, nonce) = bytes.split_last_chunk()?;
            Some(Self { address: Address::from_bytes(address)?, nonce: *nonce })
        };
        parse().ok_or_else(|| Error::bad("token", "is not one that Reserve returned"))
    }

    pub fn namespace(&self) -> NamespaceId {
        self.address.family.namespace()
    }

    pub fn text(&self) -> String {
        let Address { family, endpoint } = &self.address;
        BASE64_URL_SAFE_NO_PAD.encode([&family.0[..], endpoint, &self.nonce].concat())
    }
}

/// Names one use of a key, through all its attempts.
#[derive(Clone, Copy, Debug)]
pub struct RecordId {
    pub family: Family,
    pub serial: u64,
}

impl RecordId {
    pub fn parse(text: &str) -> Result<Self, Error> {
        let parse = || {
            let bytes = decode::<48>(text)?;
            let (family, serial) = (bytes.first_chunk()?, bytes.last_chunk()?);
            Some(Self { family: Family(*family), serial: u64::from_be_bytes(*serial) })
        };
        parse().ok_or_else(|| Error::bad("record_id", "is not one that the ledger returned"))
    }

    pub fn namespace(&self) -> NamespaceId {
        self.family.namespace()
    }

    pub fn text(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(self.bytes())
    }

    /// The key of a response that is too large to be stored in its record.
    pub fn response_key(&self) -> Bytes {
        join(&[RESPONSE, &self.bytes()])
    }

    fn bytes(&self) -> Vec<u8> {
        [&self.family.0[..], &self.serial.to_be_bytes()].concat()
    }
}

/// Proof of one piece of work that has no key.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    pub namespace: NamespaceId,
    pub nonce: Nonce,
    /// The work has nothing to settle, so nothing is stored for it.
    pub is_blank: bool,
}

impl Ticket {
    pub fn parse(text: &str) -> Result<Self, Error> {
        let parse = || {
            let bytes = decode::<29>(text)?;
            let (namespace, rest) = bytes.split_first_chunk()?;
            let (nonce, rest) = rest.split_first_chunk()?;
            let (namespace, is_blank) = (NamespaceId(*namespace), rest[0] == 1);
            Some(Self { namespace, nonce: *nonce, is_blank }).filter(|it| it.bytes() == bytes)
        };
        parse().ok_or_else(|| Error::bad("ticket", "is not one that Admit or Reserve returned"))
    }

    pub fn text(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(self.bytes())
    }

    pub fn key(&self) -> Option<Bytes> {
        (!self.is_blank).then(|| join(&[TICKET, &self.namespace.0, &self.nonce]))
    }

    /// The checksum keeps a damaged ticket from passing for a blank one, and so losing its costs.
    fn bytes(&self) -> Vec<u8> {
        let mut bytes = [&self.namespace.0[..], &self.nonce, &[self.is_blank.into()]].concat();
        bytes.extend(crc32fast::hash(&bytes).to_be_bytes());
        bytes
    }
}

fn decode<const N: usize>(text: &str) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    let length = BASE64_URL_SAFE_NO_PAD.decode_slice(text, &mut bytes).ok()?;
    (length == N).then_some(bytes)
}
