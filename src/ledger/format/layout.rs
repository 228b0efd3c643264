//! The kinds of key that a ledger has, and how to tell them from the keys of another ledger.
//!
//! On etcd one ledger's prefix may extend another's, as `/semel/risk` does `/semel`. A key that was
//! built from a request cannot be the other ledger's, since it holds a hash. But a walk over a
//! whole kind meets the other ledger's keys, and must pass over them.

use bytes::Bytes;

use super::keys::TICKS;

pub struct Kind {
    /// The first byte of its keys.
    pub letter: u8,
    /// The length of its keys.
    length: usize,
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Callers put it there. A ledger without such keys is empty.
    Contents,
    /// It says when contents end, so it moves with them.
    Timing,
    /// It concerns one store or its running replicas, and does not move.
    Local,
}

pub const LARGE_RESPONSES: u8 = b'b';

/// An export has the kinds in this order. Holds come last, so they do not run during an import.
pub const KINDS: &[Kind] = &[
    Kind { letter: LARGE_RESPONSES, length: 49, role: Role::Contents },
    Kind { letter: b'r', length: 49, role: Role::Contents },
    Kind { letter: b'c', length: 17, role: Role::Contents },
    Kind { letter: b'l', length: 17, role: Role::Contents },
    Kind { letter: b'q', length: 33, role: Role::Contents },
    Kind { letter: b'e', length: 41, role: Role::Contents },
    Kind { letter: b'o', length: 25, role: Role::Contents },
    Kind { letter: b'w', length: 25, role: Role::Contents },
    Kind { letter: b'k', length: 1, role: Role::Timing },
    Kind { letter: b'd', length: 17, role: Role::Timing },
    Kind { letter: b'h', length: 9, role: Role::Timing },
    Kind { letter: b't', length: 26, role: Role::Local },
    Kind { letter: b'p', length: 10, role: Role::Local },
    Kind { letter: b'i', length: 1, role: Role::Local },
];

/// The key that an import leaves, to say whether it finished.
pub const IMPORT: Bytes = Bytes::from_static(b"i");

pub fn kind_of(key: &[u8]) -> Option<&'static Kind> {
    KINDS.iter().find(|kind| key.len() == kind.length && key[0] == kind.letter)
}

pub fn is_well_formed(key: &[u8]) -> bool {
    kind_of(key).is_some()
}

/// A nested ledger's name and one of its keys may together look like a key of ours. For each name
/// that would fit, this gives the key of that ledger's ticks, which exists if the ledger does.
pub fn signs_of_nesting(key: &[u8]) -> impl Iterator<Item = Bytes> {
    let is_text = |name| str::from_utf8(name).is_ok_and(|name| !name.contains(char::is_control));
    memchr::memchr_iter(b'/', key)
        .map(|slash| key.split_at(slash + 1))
        .filter(move |(name, rest)| is_well_formed(rest) && is_text(name))
        .map(|(name, _)| [name, &TICKS].concat().into())
}
