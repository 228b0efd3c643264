//! The data folder: private, and used by one process at a time.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use redb::{Builder, WriteTransaction, backends::FileBackend};

/// A disk that takes this much has room for a large commit.
const PROBE_BYTES: usize = 2 << 20;

pub struct Folder {
    path: PathBuf,
    /// We keep a lock of our own, because redb's lapses while the database is reopened.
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
                 replicas share a ledger only through etcd or PostgreSQL"
            ),
        }
        let folder = Self { path: path.canonicalize()?, lock };
        // A new folder is durable only once its parent is.
        if let Some(Ok(parent)) = folder.path.parent().map(File::open) {
            let _ = parent.sync_all();
        }
        Ok(folder)
    }

    pub fn database_path(&self) -> PathBuf {
        database_path(&self.path)
    }

    pub fn database(&self) -> io::Result<File> {
        File::options().read(true).write(true).open(self.database_path())
    }

    /// Builds a database under another name and then renames it, so that a crash cannot leave a
    /// file that looks as if it had been cut.
    pub fn replace_database(
        &self,
        redb: &Builder,
        fill: impl FnOnce(&WriteTransaction) -> Result<(), redb::Error>,
    ) -> Result<(), redb::Error> {
        let draft = self.path.join("ledger.draft");
        let file = open_private(&draft)?;
        file.set_len(0)?;
        let database = redb.create_with_backend(FileBackend::new(file))?;
        let txn = database.begin_write()?;
        fill(&txn)?;
        txn.commit()?;
        database.close()?;
        fs::rename(draft, self.database_path())?;
        Ok(File::open(&self.path)?.sync_all()?)
    }

    /// Keeps the present file for the operator, in place of any that was kept before.
    pub fn keep_damaged(&self) -> io::Result<()> {
        let kept = self.path.join("ledger.damaged");
        let _ = fs::remove_file(&kept);
        fs::hard_link(self.database_path(), kept)
    }

    /// Tries a write, because free blocks say nothing of a user's quota.
    pub fn has_room(&self) -> bool {
        let probe = self.path.join("ledger.probe");
        let written = open_private(&probe).and_then(|mut it| it.write_all(&vec![1; PROBE_BYTES]));
        let _ = fs::remove_file(probe);
        written.is_ok()
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // Closing the file would not unlock it while a child that has just been forked shares it.
        let _ = self.lock.unlock();
    }
}

pub fn database_path(folder: &Path) -> PathBuf {
    folder.join("ledger.redb")
}

fn open_private(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}
