//! The method and path that a key is used on.

use crate::{
    ledger::format::stored,
    policy::{KeyPer, Namespace, Target},
};

pub struct Endpoint {
    /// In upper case.
    pub method: String,
    /// The path as it was sent, without its query.
    pub path: String,
    /// The path after today's aliases, if they change it.
    pub alias: Option<String>,
}

impl Endpoint {
    /// Splits the query off `target`, and returns the query too.
    pub fn of<'a>(namespace: &Namespace, method: &str, target: &'a str) -> (Self, &'a str) {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let alias =
            Some(namespace.paths.alias(path)).filter(|alias| alias != path).map(String::from);
        (Self { method: method.to_ascii_uppercase(), path: path.to_owned(), alias }, query)
    }

    pub fn target(&self, namespace: &Namespace) -> Target<'_> {
        namespace.paths.target(&self.method, &self.path)
    }

    /// Whether the record was made on this very endpoint. The record's path is tried under the
    /// aliases of its own day and under today's, so that no change of aliases can hide it.
    pub fn matches(&self, namespace: &Namespace, record: &stored::Record) -> bool {
        let route = self.alias.as_deref().unwrap_or(&self.path);
        self.method == record.method
            && record.paths().any(|path| namespace.paths.alias(path) == route)
    }

    /// Whether the record uses its key up for this endpoint. That is also so when its path is
    /// another spelling of this one, and when keys are per scope.
    pub fn shares_key_with(&self, namespace: &Namespace, record: &stored::Record) -> bool {
        let is_respelled = || {
            let canonical = namespace.paths.canonical(&self.path);
            record.paths().any(|path| namespace.paths.canonical(path) == canonical)
        };
        namespace.key.per == KeyPer::Scope
            || self.matches(namespace, record)
            || (self.method == record.method && is_respelled())
    }
}
