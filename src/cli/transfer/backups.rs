//! A folder of exports, each named by the time at which it began.

use std::{
    fs, io,
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use jiff::{Timestamp, civil::DateTime};

use super::files;

/// These names sort by time.
const NAME: &str = "semel-%Y%m%dT%H%M%SZ.export";

pub struct Backups<'a>(pub &'a Path);

impl Backups<'_> {
    /// Returns the path for a new export. The drafts of killed exports go first, because they may
    /// have filled the volume.
    pub fn begin(&self) -> Result<PathBuf> {
        remove(self.files(|path| files::drafted_for(path).is_some_and(|it| is_export(&it)))?)?;
        Ok(self.0.join(Timestamp::now().strftime(NAME).to_string()))
    }

    /// The `latest` export stays even if a wrong clock gave the others later names.
    pub fn keep(&self, latest: &Path, count: NonZeroUsize) -> Result<()> {
        let others = self.files(|path| is_export(path) && path != latest)?;
        remove(others.into_iter().rev().skip(count.get() - 1))
    }

    pub fn newest(&self) -> Result<PathBuf> {
        let newest = self.files(is_export)?.pop();
        newest.with_context(|| format!("{:?} has no file from `semel export --keep`", self.0))
    }

    /// With the oldest first.
    fn files(&self, is_wanted: impl Fn(&Path) -> bool) -> Result<Vec<PathBuf>> {
        let paths = fs::read_dir(self.0)
            .and_then(|entries| entries.map(|it| Ok(it?.path())).collect::<io::Result<Vec<_>>>());
        let mut paths = paths.with_context(|| format!("cannot read the folder {:?}", self.0))?;
        paths.retain(|path| is_wanted(path));
        paths.sort();
        Ok(paths)
    }
}

fn remove(paths: impl IntoIterator<Item = PathBuf>) -> Result<()> {
    paths.into_iter().try_for_each(|path| {
        fs::remove_file(&path).with_context(|| format!("cannot remove {path:?}"))
    })
}

fn is_export(path: &Path) -> bool {
    path.file_name().is_some_and(|name| DateTime::strptime(NAME, name.as_encoded_bytes()).is_ok())
}
