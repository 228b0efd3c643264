//! Packs a response for storage, and unpacks it for a replay.

use std::{cell::RefCell, mem};

use bytes::Bytes;
use prost::Message;
use zstd::bulk::{Compressor, Decompressor};

use crate::{
    ledger::{
        Draft, Error, Keyring, RecordId,
        format::{codec::DAMAGED, keys::hash, stored},
    },
    policy::MAX_RESPONSE_BYTES,
    proto,
    store::{Entry, LeaseId},
};

/// A larger response is stored under its own key, so that reading many records stays cheap.
const MAX_INLINE_BYTES: usize = 4 << 10;
/// Room for protobuf's framing of the headers, which `max_response_bytes` does not count.
const MAX_ENCODED_BYTES: usize = MAX_RESPONSE_BYTES + (64 << 10);
/// For a shorter response, zstd's framing would cost more than compression saves.
const MIN_COMPRESSED_BYTES: usize = 128;

thread_local! {
    // Making a context costs more than packing a small response.
    static COMPRESSOR: RefCell<Compressor<'static>> =
        RefCell::new(Compressor::new(1).expect("1 is a level"));
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

/// Leaves out the body, and then the headers, if the response is over `max_bytes`.
pub fn pack(mut response: proto::Response, max_bytes: usize) -> stored::Response {
    let mut encoded = response.encode_to_vec();
    let digest = u64::from_be_bytes(hash([&encoded]));

    let fits = |response: &proto::Response| {
        let headers = response.headers.iter().map(|header| header.name.len() + header.value.len());
        headers.sum::<usize>() + response.body.len() <= max_bytes
            && response.encoded_len() <= MAX_ENCODED_BYTES
    };
    if response.body_omitted || !fits(&response) {
        response.body_omitted = true;
        response.body.clear();
        if !fits(&response) {
            response.headers.clear();
        }
        encoded = response.encode_to_vec();
    }

    let length = encoded.len();
    let compressed = (length >= MIN_COMPRESSED_BYTES)
        .then(|| COMPRESSOR.with_borrow_mut(|zstd| zstd.compress(&encoded).ok()))
        .flatten()
        .filter(|compressed| compressed.len() < length);
    stored::Response {
        digest,
        length: length as u32,
        compressed: compressed.is_some(),
        packed: compressed.unwrap_or(encoded).into(),
        apart: false,
        body_omitted: response.body_omitted,
    }
}

/// Returns what the record should keep. A large response is first written under its own key, on
/// the record's lease.
pub fn place(
    draft: &mut Draft,
    id: RecordId,
    mut response: stored::Response,
    lease: Option<LeaseId>,
) -> stored::Response {
    if response.packed.len() > MAX_INLINE_BYTES {
        draft.put(id.response_key(), &response, lease);
        response.apart = true;
        mem::take(&mut response.packed);
    }
    response
}

/// A committed response that is still packed, and may still be in the store.
#[derive(Debug)]
pub struct Saved {
    pub id: RecordId,
    pub response: stored::Response,
}

impl Saved {
    /// The key of a response that is stored apart, which must be read before unpacking.
    pub fn key_apart(&self) -> Option<Bytes> {
        self.response.apart.then(|| self.id.response_key())
    }

    pub fn unpacked_bytes(&self) -> usize {
        (self.response.length as usize).min(MAX_ENCODED_BYTES)
    }

    pub fn unpack(
        self,
        keyring: &Keyring,
        apart: Option<&Entry>,
    ) -> Result<proto::Response, Error> {
        let response = match apart {
            // Protobuf reads a value that was cut short as one with fewer fields.
            Some(entry) => Some(keyring.decode::<stored::Response>(entry)?)
                .filter(|apart| apart.length == self.response.length)
                .ok_or(DAMAGED)?,
            // The response expired or was erased after its record was read. A resend will see that.
            None if self.response.apart => return Err(Error::StoreUnavailable),
            None => self.response,
        };
        let encoded = if response.compressed {
            let capacity = (response.length as usize).min(MAX_ENCODED_BYTES);
            let unpacked =
                DECOMPRESSOR.with_borrow_mut(|zstd| zstd.decompress(&response.packed, capacity));
            unpacked.map_err(|_| DAMAGED)?.into()
        } else {
            response.packed
        };
        proto::Response::decode(encoded).map_err(|_| DAMAGED)
    }
}
