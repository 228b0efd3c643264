//! Runs decisions against the store.
