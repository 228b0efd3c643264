//! The data folder: private, and used by one process at a time.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

pub struct Folder {
    path: PathBuf,
    /// Apart from redb's own lock, which lapses while the database is reopened.
    lock: File,
}

impl Folder {
    pub fn claim(path: &Path) -> Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        // A folder with other files in it, or a volume that we do not own, keeps its mode. Our
        // files are private either way.
        if fs::read_dir(path)?.next().is_none() {
            let _ = fs::set_permissions(path, Permissions::from_mode(0o700));
        }
        let lock = open_private(&path.join("ledger.lock"))?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::Error(error)) => return Err(error.into()),
            Err(TryLockError::WouldBlock) => bail!(
                "another process is already using it. Stop that one or choose another folder; \
                 replicas share a ledger only through etcd"
            ),
        }
        let folder = Self { path: path.canonicalize()?, lock };
        folder.database()?;
        // A new file is durable only once the folder that names it is.
        File::open(&folder.path)?.sync_all()?;
        if let Some(Ok(parent)) = folder.path.parent().map(File::open) {
            let _ = parent.sync_all();
        }
        Ok(folder)
    }

    pub fn database(&self) -> io::Result<File> {
        open_private(&self.path.join("ledger.redb"))
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // Closing is not enough while a child between fork and exec shares the file.
        let _ = self.lock.unlock();
    }
}

fn open_private(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}
