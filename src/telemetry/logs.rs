//! Logs on standard error: readable on a terminal, JSON lines otherwise.

use std::io::{self, IsTerminal};

use anyhow::Context;
use tracing::{Metadata, level_filters::LevelFilter};
use tracing_subscriber::{Layer, Registry, filter::filter_fn, fmt};

use super::otlp::variable;

pub fn level() -> anyhow::Result<LevelFilter> {
    let level = variable("SEMEL_LOG").map(|level| level.parse()).transpose();
    Ok(level.context("SEMEL_LOG is not a log level")?.unwrap_or(LevelFilter::INFO))
}

pub fn layer(level: LevelFilter) -> impl Layer<Registry> {
    let lines = fmt::layer().with_writer(io::stderr);
    let lines = if io::stderr().is_terminal() {
        lines.boxed()
    } else {
        lines.json().flatten_event(true).with_current_span(false).with_span_list(false).boxed()
    };
    lines.with_filter(filter_fn(move |metadata| is_logged(metadata, level)))
}

pub fn is_logged(metadata: &Metadata, level: LevelFilter) -> bool {
    let level = match metadata.target() {
        "audit" => LevelFilter::INFO,
        own if own.starts_with("semel") => level,
        // Below WARN, libraries log headers and frames, which hold credentials and bodies.
        _ => level.min(LevelFilter::WARN),
    };
    metadata.is_event() && *metadata.level() <= level
}
