//! JSON's tokens. Methods return `None` on a syntax error.

use super::number::Number;

pub(super) enum Scalar<'a> {
    Null,
    False,
    True,
    Number(Number<'a>),
    /// Unescaped.
    String(&'a [u8]),
}

pub(super) struct Scanner<'a> {
    rest: &'a [u8],
    /// Holds the latest string that had escapes; the others are borrowed from the text.
    unescaped: Vec<u8>,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { rest: text.as_bytes(), unescaped: Vec::new() }
    }

    /// The next token's first byte, or `None` at the end of the text.
    pub fn peek_token(&mut self) -> Option<u8> {
        self.take_while(|byte| matches!(byte, b' ' | b'\t' | b'\n' | b'\r'));
        self.rest.first().copied()
    }

    /// Takes the next token if it is `punctuation`.
    pub fn take_token(&mut self, punctuation: u8) -> bool {
        self.peek_token();
        self.take(&[punctuation])
    }

    pub fn scalar(&mut self) -> Option<Scalar<'_>> {
        match self.peek_token()? {
            b'"' => self.string().map(Scalar::String),
            b'n' => self.take(b"null").then_some(Scalar::Null),
            b'f' => self.take(b"false").then_some(Scalar::False),
            b't' => self.take(b"true").then_some(Scalar::True),
            _ => self.number().map(Scalar::Number),
        }
    }

    pub fn string(&mut self) -> Option<&[u8]> {
        let is_plain = |byte: u8| byte >= b' ' && byte != b'"' && byte != b'\\';
        self.take_token(b'"').then_some(())?;
        let plain = self.take_while(is_plain);
        if self.take(b"\"") {
            return Some(plain);
        }
        self.unescaped.clear();
        self.unescaped.extend_from_slice(plain);
        while self.take(b"\\") {
            let code_point = self.escape()?;
            push_code_point(&mut self.unescaped, code_point);
            let plain = self.take_while(is_plain);
            self.unescaped.extend_from_slice(plain);
        }
        self.take(b"\"").then_some(&self.unescaped)
    }

    /// The code point that follows a backslash.
    fn escape(&mut self) -> Option<u32> {
        let byte = match *self.rest.split_off_first()? {
            byte @ (b'"' | b'\\' | b'/') => byte,
            b'b' => 0x08,
            b'f' => 0x0c,
            b'n' => b'\n',
            b'r' => b'\r',
            b't' => b'\t',
            b'u' => return self.unicode_escape(),
            _ => return None,
        };
        Some(byte.into())
    }

    /// Joins a surrogate pair. The grammar allows a lone surrogate, which is returned as it is.
    fn unicode_escape(&mut self) -> Option<u32> {
        let (first, rest) = code_unit(self.rest)?;
        self.rest = rest;
        match (first, rest.strip_prefix(b"\\u").and_then(code_unit)) {
            (0xd800..=0xdbff, Some((second @ 0xdc00..=0xdfff, rest))) => {
                self.rest = rest;
                Some(0x10000 + ((first - 0xd800) << 10) + (second - 0xdc00))
            }
            _ => Some(first),
        }
    }

    fn number(&mut self) -> Option<Number<'a>> {
        let negative = self.take(b"-");
        let whole = self.digits().filter(|digits| !matches!(digits, [b'0', _, ..]))?;
        let mut number = Number { negative, whole, ..Number::default() };
        if self.take(b".") {
            number.fraction = self.digits()?;
        }
        if self.take(b"e") || self.take(b"E") {
            number.exponent_negative = !self.take(b"+") && self.take(b"-");
            number.exponent = self.digits()?;
        }
        Some(number)
    }

    fn digits(&mut self) -> Option<&'a [u8]> {
        Some(self.take_while(|byte| byte.is_ascii_digit())).filter(|digits| !digits.is_empty())
    }

    fn take(&mut self, expected: &[u8]) -> bool {
        self.rest.strip_prefix(expected).map(|rest| self.rest = rest).is_some()
    }

    fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> &'a [u8] {
        let length = self.rest.iter().position(|&byte| !wanted(byte)).unwrap_or(self.rest.len());
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        taken
    }
}

/// Four hex digits, and what follows them.
fn code_unit(bytes: &[u8]) -> Option<(u32, &[u8])> {
    let (digits, rest) = bytes.split_first_chunk::<4>()?;
    let append = |unit: u32, &digit: &u8| Some(unit << 4 | char::from(digit).to_digit(16)?);
    Some((digits.iter().try_fold(0, append)?, rest))
}

fn push_code_point(bytes: &mut Vec<u8>, code_point: u32) {
    match char::from_u32(code_point) {
        Some(character) => bytes.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
        // UTF-8 has no byte 0xff, so each lone surrogate stays unlike all text and all others.
        None => bytes.extend([0xff, (code_point >> 8) as u8, code_point as u8]),
    }
}
