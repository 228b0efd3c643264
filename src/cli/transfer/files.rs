//! The file or pipe that an export goes to, or comes from.

use std::{
    io::{self, IsTerminal},
    os::fd::AsFd,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use tokio::fs::{self, File};

const PIPE: &str = "-";
const DRAFT: &str = "partial";

pub async fn open(path: &Path) -> Result<File> {
    if path == PIPE { standard_stream(io::stdin()) } else { Ok(File::open(path).await?) }
}

/// A file is written under another name first, so that a failed export never replaces a good one.
pub struct Output {
    pub file: File,
    /// The draft's path and the final path. A pipe or a device has no draft.
    paths: Option<(PathBuf, PathBuf)>,
}

impl Output {
    pub async fn create(path: &Path) -> Result<Self> {
        if path == PIPE {
            return Ok(Self { file: standard_stream(io::stdout())?, paths: None });
        }
        Self::create_file(path).await.with_context(|| format!("cannot write {path:?}"))
    }

    async fn create_file(path: &Path) -> io::Result<Self> {
        if fs::metadata(path).await.is_ok_and(|found| !found.is_file()) {
            return Ok(Self { file: File::options().write(true).open(path).await?, paths: None });
        }
        // If the path is a link, the file that it names is replaced and the link stays.
        let path = fs::canonicalize(path).await.or_else(|_| path::absolute(path))?;
        let draft = path.with_added_extension(format!("{:08x}.{DRAFT}", rand::random::<u32>()));
        // An export holds customers' responses, so it is as private as the store.
        let file = File::options().write(true).create_new(true).mode(0o600).open(&draft).await?;
        Ok(Self { file, paths: Some((draft, path)) })
    }

    pub fn is_draft(&self) -> bool {
        self.paths.is_some()
    }

    /// Makes the file durable under its final name.
    pub async fn keep(self) -> Result<()> {
        let Some((draft, path)) = &self.paths else { return Ok(()) };
        let keeping = async {
            self.file.sync_all().await?;
            fs::rename(draft, path).await?;
            File::open(path.parent().expect("the path is absolute")).await?.sync_all().await
        };
        keeping.await.with_context(|| format!("cannot write {path:?}"))
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        if let Some((draft, _)) = &self.paths {
            let _ = std::fs::remove_file(draft);
        }
    }
}

/// If this is a draft's path, the path that it was to be kept under.
pub fn drafted_for(path: &Path) -> Option<PathBuf> {
    (path.extension()? == DRAFT).then(|| path.with_extension("").with_extension(""))
}

fn standard_stream(stream: impl AsFd + IsTerminal) -> Result<File> {
    ensure!(!stream.is_terminal(), "an export is not text: give a file, or use - with a pipe");
    Ok(std::fs::File::from(stream.as_fd().try_clone_to_owned()?).into())
}
