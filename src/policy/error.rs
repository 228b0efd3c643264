//! Why a policy was rejected, and where.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{line}:{column}: {cause}")]
pub struct PolicyError {
    /// Lines and columns count from 1. A column is a character, not a byte.
    line: usize,
    column: usize,
    cause: String,
}

/// A cause at a byte offset in the policy's text.
#[derive(Debug)]
pub(super) struct Mistake {
    offset: usize,
    cause: String,
}

impl Mistake {
    pub(super) fn new(offset: usize, cause: impl Into<String>) -> Self {
        Self { offset, cause: cause.into() }
    }

    pub(super) fn located_in(self, text: &str) -> PolicyError {
        let before = &text[..text.floor_char_boundary(self.offset)];
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|&character| character != '\n').count() + 1;
        PolicyError { line, column, cause: self.cause }
    }
}

impl From<toml::de::Error> for Mistake {
    fn from(error: toml::de::Error) -> Self {
        let offset = error.span().map_or(0, |span| span.start);
        Self::new(offset, format!("invalid TOML: {}", error.message()))
    }
}
