//! An encoding that two JSON texts share only when they mean the same.
//!
//! Each value is a tag and then bytes that show their own end. An object is replaced by the digest
//! of its sorted members as soon as it closes, so no byte is sorted or hashed again by the objects
//! around it, however deep it lies.

use super::scanner::Scalar;
use crate::ledger::request::fingerprint::Digest;
use crate::ledger::request::fingerprint::hasher::{Hasher, Kind, varint};

pub(super) struct Canonical {
    encoded: Vec<u8>,
    /// The members of every open object, outermost first.
    members: Vec<Member>,
    /// For each open object, where its members begin in `members`.
    objects: Vec<usize>,
}

/// Offsets into `encoded`.
struct Member {
    name: usize,
    value: usize,
    /// Known once the object closes.
    end: usize,
}

pub(super) struct RepeatedMember;

impl Canonical {
    pub fn with_capacity(text_bytes: usize) -> Self {
        Self {
            encoded: Vec::with_capacity(text_bytes + size_of::<Digest>()),
            members: Vec::with_capacity(32),
            objects: Vec::new(),
        }
    }

    pub fn scalar(&mut self, scalar: Scalar) {
        match scalar {
            Scalar::Null => self.encoded.push(b'n'),
            Scalar::False => self.encoded.push(b'f'),
            Scalar::True => self.encoded.push(b't'),
            Scalar::Number(number) => {
                self.encoded.push(b'#');
                number.write(&mut self.encoded);
                self.encoded.push(b';');
            }
            Scalar::String(string) => {
                self.encoded.push(b'"');
                varint(string.len(), |byte| self.encoded.push(byte));
                self.encoded.extend_from_slice(string);
            }
        }
    }

    pub fn open_array(&mut self) {
        self.encoded.push(b'[');
    }

    pub fn close_array(&mut self) {
        self.encoded.push(b']');
    }

    pub fn open_object(&mut self) {
        self.encoded.push(b'{');
        self.objects.push(self.members.len());
    }

    /// Begins a member, whose value comes next.
    pub fn member(&mut self, name: &[u8]) {
        let start = self.encoded.len();
        self.encoded.extend_from_slice(name);
        let value = self.encoded.len();
        self.members.push(Member { name: start, value, end: value });
    }

    pub fn close_object(&mut self) -> Result<(), RepeatedMember> {
        let first = self.objects.pop().expect("the parser closes only what it opened");
        let members = &mut self.members[first..];
        // Each member ends where the next begins.
        let mut start = self.encoded.len();
        for member in members.iter_mut().rev() {
            member.end = start;
            start = member.name;
        }

        let name = |member: &Member| &self.encoded[member.name..member.value];
        members.sort_unstable_by_key(name);
        if members.windows(2).any(|pair| name(&pair[0]) == name(&pair[1])) {
            return Err(RepeatedMember);
        }
        let mut hasher = Hasher::new(Kind::JsonObject);
        for member in &*members {
            hasher.field(name(member));
            hasher.field(&self.encoded[member.value..member.end]);
        }

        self.members.truncate(first);
        self.encoded.truncate(start);
        self.encoded.extend_from_slice(&hasher.finish());
        Ok(())
    }

    pub fn finish(self) -> Digest {
        Hasher::digest(Kind::Json, &self.encoded)
    }
}
