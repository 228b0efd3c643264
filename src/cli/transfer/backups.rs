//! A folder of exports, each named by the time at which it began.

use std::{
    fs::{self, File},
    io,
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use jiff::{Timestamp, civil::DateTime};

use super::files;

/// These names sort by time.
const NAME: &str = "semel-%Y%m%dT%H%M%SZ.export";
const LOCK: &str = "semel.lock";

/// An export that is being added to a folder.
pub struct Backup<'a> {
    folder: &'a Path,
    pub path: PathBuf,
    _lock: File,
}

impl<'a> Backup<'a> {
    /// The drafts of killed exports go first, because they may have filled the volume.
    pub fn begin(folder: &'a Path) -> Result<Self> {
        let lock = File::create(folder.join(LOCK))
            .with_context(|| format!("cannot write in the folder {folder:?}"))?;
        lock.try_lock().with_context(|| format!("another export may be writing in {folder:?}"))?;
        remove(list(folder, |path| files::drafted_for(path).is_some_and(|it| is_export(&it)))?)?;
        Ok(Self { folder, path: named_now(folder), _lock: lock })
    }

    /// This export stays even if a wrong clock gave the others later names.
    pub fn remove_all_but(self, count: NonZeroUsize) -> Result<()> {
        let mut others = list(self.folder, |path| is_export(path) && path != self.path)?;
        // Otherwise the backups of a store that has lost its data would push out every good one.
        let size = |path: &Path| path.metadata().map_or(0, |found| found.len());
        let own_size = size(&self.path);
        let larger = others.iter().rfind(|other| size(other) / 2 > own_size).cloned();
        if let Some(larger) = &larger {
            eprintln!(
                "warning: {larger:?} is over twice the size of this export, so it stays. If the \
                 store has not lost its data, you can remove that file."
            );
        }
        others.truncate(others.len().saturating_sub(count.get() - 1));
        remove(others.into_iter().filter(|other| Some(other) != larger.as_ref()))
    }
}

pub fn newest(folder: &Path) -> Result<PathBuf> {
    let newest = list(folder, is_export)?.pop();
    let newest =
        newest.with_context(|| format!("{folder:?} has no file from `semel export --keep`"))?;
    ensure!(
        newest <= named_now(folder),
        "{newest:?} is dated in the future, so it may not be the newest: name the file to import"
    );
    Ok(newest)
}

fn named_now(folder: &Path) -> PathBuf {
    folder.join(Timestamp::now().strftime(NAME).to_string())
}

fn is_export(path: &Path) -> bool {
    path.file_name().is_some_and(|name| DateTime::strptime(NAME, name.as_encoded_bytes()).is_ok())
}

/// With the oldest first.
fn list(folder: &Path, is_wanted: impl Fn(&Path) -> bool) -> Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder)
        .and_then(|entries| entries.map(|it| Ok(it?.path())).collect::<io::Result<Vec<_>>>());
    let mut paths = paths.with_context(|| format!("cannot read the folder {folder:?}"))?;
    paths.retain(|path| is_wanted(path));
    paths.sort();
    Ok(paths)
}

fn remove(paths: impl IntoIterator<Item = PathBuf>) -> Result<()> {
    paths.into_iter().try_for_each(|path| {
        fs::remove_file(&path).with_context(|| format!("cannot remove {path:?}"))
    })
}
