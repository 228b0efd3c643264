//! JSON (RFC 8259), checked and reduced to its meaning in one pass.

mod canonical;
mod number;
mod pointers;
mod scanner;

use canonical::Canonical;
use pointers::Pointers;
use scanner::{Scalar, Scanner};

use super::Digest;

const MAX_DEPTH: usize = 128;

pub(super) enum Reading {
    Canonical(Digest),
    /// The text is valid, but is nested too deeply or has a repeated member. Parsers disagree on
    /// what a repeated member means, so only equal bytes are safely the same.
    BytesOnly,
    Invalid,
}

/// The values that the `ignored` pointers lead to are checked, but left out of the digest.
pub(super) fn read(body: &[u8], ignored: &[Vec<String>]) -> Reading {
    let Ok(text) = str::from_utf8(body) else { return Reading::Invalid };
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let mut parser = Parser {
        scanner: Scanner::new(text),
        open: Vec::new(),
        canonical: Some(Canonical::with_capacity(text.len())),
        ignored: Pointers::new(ignored),
        set_aside: None,
    };
    match (parser.document(), parser.canonical) {
        (None, _) => Reading::Invalid,
        (Some(()), None) => Reading::BytesOnly,
        (Some(()), Some(canonical)) => Reading::Canonical(canonical.finish()),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Container {
    Array,
    Object,
}

impl Container {
    fn closer(self) -> u8 {
        match self {
            Self::Array => b']',
            Self::Object => b'}',
        }
    }
}

/// It keeps its own stack, of one byte for each level, so no nesting can overflow the thread's.
/// Its methods return `None` on a syntax error.
struct Parser<'a> {
    scanner: Scanner<'a>,
    open: Vec<Container>,
    /// This is dropped if the text has no canonical form. Only the syntax is checked after that.
    canonical: Option<Canonical>,
    ignored: Pointers<'a>,
    /// While an ignored value is read, `canonical` waits here, with the depth to take it back at.
    set_aside: Option<(usize, Canonical)>,
}

impl Parser<'_> {
    fn document(&mut self) -> Option<()> {
        self.descend()?;
        while let Some(&container) = self.open.last() {
            let depth = self.open.len();
            if let Some((_, canonical)) = self.set_aside.take_if(|(at, _)| *at == depth) {
                self.canonical = Some(canonical);
            }
            if self.scanner.take_token(b',') {
                self.begin_item(container)?;
                self.descend()?;
            } else {
                self.scanner.take_token(container.closer()).then_some(())?;
                self.close(container);
            }
        }
        self.scanner.peek_token().is_none().then_some(())
    }

    /// Opens containers until it has read a scalar, or stands before an empty container's closer.
    fn descend(&mut self) -> Option<()> {
        loop {
            let container = if self.scanner.take_token(b'[') {
                Container::Array
            } else if self.scanner.take_token(b'{') {
                Container::Object
            } else {
                return self.scalar();
            };
            self.open(container);
            if self.scanner.peek_token()? == container.closer() {
                return Some(());
            }
            self.begin_item(container)?;
        }
    }

    fn scalar(&mut self) -> Option<()> {
        let scalar = self.scanner.scalar()?;
        if let Some(canonical) = &mut self.canonical {
            canonical.scalar(scalar);
        }
        Some(())
    }

    /// Reads what comes before a value: in an object, the member's name and its colon.
    fn begin_item(&mut self, container: Container) -> Option<()> {
        let name = match container {
            Container::Object => Some(self.scanner.string()?),
            Container::Array => None,
        };
        let is_ignored = self.ignored.end_at_item(self.open.len(), name);
        match (&mut self.canonical, name) {
            (Some(canonical), Some(name)) if !is_ignored => canonical.member(name),
            // An ignored item keeps its place, so that the items after it keep their indexes.
            (Some(canonical), None) if is_ignored => canonical.scalar(Scalar::Null),
            _ => {}
        }
        if is_ignored {
            self.set_aside = self.canonical.take().map(|canonical| (self.open.len(), canonical));
        }
        (container == Container::Array || self.scanner.take_token(b':')).then_some(())
    }

    fn open(&mut self, container: Container) {
        self.open.push(container);
        self.ignored.open();
        match (&mut self.canonical, container) {
            _ if self.open.len() > MAX_DEPTH => self.canonical = None,
            (Some(canonical), Container::Array) => canonical.open_array(),
            (Some(canonical), Container::Object) => canonical.open_object(),
            (None, _) => {}
        }
    }

    fn close(&mut self, container: Container) {
        self.open.pop();
        self.ignored.close(self.open.len());
        let Some(canonical) = &mut self.canonical else { return };
        if container == Container::Array {
            canonical.close_array();
        } else if canonical.close_object().is_err() {
            self.canonical = None;
        }
    }
}
