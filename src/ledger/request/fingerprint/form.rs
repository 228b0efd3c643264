//! URL-encoded fields, as in forms and queries.

use percent_encoding::percent_decode;

use super::Digest;
use super::hasher::{Hasher, Kind};

/// Offsets into the decoded bytes. The value includes its `=`, so `a` and `a=` differ.
struct Field {
    name: usize,
    value: usize,
    end: usize,
}

/// Hashes the fields in order of name, and each name's values in the order they came. Fields with
/// an `ignored` name are left out.
pub(super) fn digest(kind: Kind, encoded: &[u8], ignored: &[String]) -> Digest {
    let mut decoded = Vec::with_capacity(encoded.len());
    let mut fields = Vec::new();
    for field in encoded.split(|&byte| byte == b'&').filter(|field| !field.is_empty()) {
        let (name, value) = field.split_at(memchr::memchr(b'=', field).unwrap_or(field.len()));
        fields.push(Field {
            name: decoded.len(),
            value: decode(name, &mut decoded),
            end: decode(value, &mut decoded),
        });
    }
    let is_ignored = |name: &[u8]| ignored.iter().any(|ignored| ignored.as_bytes() == name);
    fields.retain(|field| !is_ignored(&decoded[field.name..field.value]));
    fields.sort_by_key(|field| &decoded[field.name..field.value]);

    let mut hasher = Hasher::new(kind);
    for field in fields {
        hasher.field(&decoded[field.name..field.value]);
        hasher.field(&decoded[field.value..field.end]);
    }
    hasher.finish()
}

/// Decodes to bytes, because `%FE` and `%FF` would be the same as text. Returns the new length.
fn decode(encoded: &[u8], decoded: &mut Vec<u8>) -> usize {
    for (index, word) in encoded.split(|&byte| byte == b'+').enumerate() {
        if index > 0 {
            decoded.push(b' ');
        }
        decoded.extend(percent_decode(word));
    }
    decoded.len()
}
