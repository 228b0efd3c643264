//! Why a policy was rejected, and where.

use std::path::{Path, PathBuf};
use std::{fmt, io};

/// Displays as `path:line:column: cause`, less the parts that do not apply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PolicyError {
    path: Option<PathBuf>,
    /// Line and column, both from 1. Columns count characters.
    position: Option<(usize, usize)>,
    cause: String,
}

impl PolicyError {
    pub(super) fn unreadable(error: io::Error) -> Self {
        Self { path: None, position: None, cause: format!("cannot read the policy: {error}") }
    }

    pub(super) fn in_file(self, path: &Path) -> Self {
        Self { path: Some(path.to_owned()), ..self }
    }
}

impl fmt::Display for PolicyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(path) = &self.path {
            write!(f, "{}:", path.display())?;
        }
        if let Some((line, column)) = self.position {
            write!(f, "{line}:{column}:")?;
        }
        write!(f, " {}", self.cause)
    }
}

impl std::error::Error for PolicyError {}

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
        PolicyError { path: None, position: Some((line, column)), cause: self.cause }
    }
}

impl From<toml::de::Error> for Mistake {
    fn from(error: toml::de::Error) -> Self {
        let offset = error.span().map_or(0, |span| span.start);
        Self::new(offset, format!("invalid TOML: {}", error.message()))
    }
}
