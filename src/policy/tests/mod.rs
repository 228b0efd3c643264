//! Policies as their authors write them.

mod decimals;
mod exemptions;
mod files;
mod matching;
mod mistakes;
mod settings;
mod spellings;

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Namespace, Policy};

/// The namespace that `settings` make, under `[namespace.n]`.
fn namespace(settings: &str) -> Arc<Namespace> {
    policy(settings).namespace("n").unwrap().clone()
}

fn is_exempt(namespace: &Namespace, method: &str, path: &str) -> bool {
    namespace.exempt.surely_match(&namespace.paths.target(method, path))
}

fn policy(settings: &str) -> Policy {
    Policy::parse(&format!("[namespace.n]\n{settings}")).unwrap()
}

fn attributes(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect()
}
