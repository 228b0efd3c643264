//! Follows files that may change while the service runs.
//!
//! It polls their content, which sees every way of changing a file: an editor's rename, a write in
//! place, or the swap of a link in a Kubernetes volume.

use std::{
    fs,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use anyhow::{Context, anyhow};
use opentelemetry::{KeyValue, global};
use tokio::sync::watch;

const POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, PartialEq)]
pub struct File {
    /// The path, for messages.
    pub name: String,
    pub text: String,
}

/// Every file, or why one could not be read.
type Content = Result<Vec<File>, String>;

/// Parses the files now, and again whenever they change. A change that fails is logged, and the
/// last good value stays. `what` names the files in logs and metrics.
pub fn follow<T: Send + Sync + 'static>(
    what: &'static str,
    paths: &[&Path],
    parse: impl Fn(&[File]) -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<watch::Receiver<T>> {
    let load = move |content: &Content| parse(content.as_ref().map_err(|why| anyhow!("{why}"))?);
    let paths: Vec<_> = paths.iter().map(PathBuf::from).collect();
    let content = read(&paths);
    let (sender, receiver) = watch::channel(load(&content)?);
    let mut changes = Changes { settled: content, unsettled: None };

    let meter = global::meter("semel");
    let reloads = meter
        .u64_counter("semel.reloads")
        .with_description("Changes to a file that were applied or rejected")
        .build();
    let stale = meter
        .u64_gauge("semel.file.rejected")
        .with_description("1 while a file is bad, and its last good content is in use")
        .build();
    let record = move |count, rejected: bool| {
        let file = KeyValue::new("file", what);
        let result = KeyValue::new("result", if rejected { "rejected" } else { "applied" });
        reloads.add(count, &[file.clone(), result]);
        stale.record(rejected.into(), &[file]);
    };
    // Prometheus sees an increase only in a series that it saw at zero.
    record(0, true);
    record(0, false);

    thread::spawn(move || {
        while !sender.is_closed() {
            thread::sleep(POLL_INTERVAL);
            match changes.observe(read(&paths)).map(&load) {
                None => {}
                Some(Ok(value)) => {
                    sender.send_replace(value);
                    record(1, false);
                    tracing::info!(file = what, "reloaded");
                }
                Some(Err(error)) => {
                    record(1, true);
                    let error = format!("{error:#}");
                    tracing::error!(file = what, error, "not reloaded: the last good one stays");
                }
            }
        }
    });
    Ok(receiver)
}

/// A file's text, without the byte-order mark that some editors add.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let text =
        fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn read(paths: &[PathBuf]) -> Content {
    let read = |path: &PathBuf| match read_text(path) {
        Ok(text) => Ok(File { name: path.display().to_string(), text }),
        Err(error) => Err(format!("{error:#}")),
    };
    paths.iter().map(read).collect()
}

struct Changes {
    settled: Content,
    unsettled: Option<Content>,
}

impl Changes {
    /// Yields new content once, when two polls in a row have seen it. A file caught half written
    /// may well be valid, and lack a namespace or a client.
    fn observe(&mut self, content: Content) -> Option<&Content> {
        let previous = self.unsettled.take();
        if content == self.settled {
            None
        } else if previous.as_ref() == Some(&content) {
            self.settled = content;
            Some(&self.settled)
        } else {
            self.unsettled = Some(content);
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn content_is_taken_once_after_it_holds_still() {
        let content = |text: &str| Ok(vec![File { name: "file".into(), text: text.into() }]);
        let mut changes = Changes { settled: content("old"), unsettled: None };
        let polls = ["old", "ne", "new", "new", "new", "ne", "new", "ne", "old", "old"];
        let taken: Vec<_> = (0..)
            .zip(polls)
            .filter_map(|(poll, text)| Some((poll, changes.observe(content(text))?.clone())))
            .collect();
        assert_eq!(taken, [(3, content("new")), (9, content("old"))]);
    }
}
