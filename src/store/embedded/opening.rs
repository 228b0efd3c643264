//! Opens the database, or says why it must not be used.

use std::fs::File;
use std::io::ErrorKind;

use anyhow::{Context, bail, ensure};
use redb::{Builder, Database, DatabaseError, ReadableDatabase};

use super::damage::{catch_panic, salvage};
use super::folder::Folder;
use super::tables::{self, FORMAT};

const CACHE_BYTES: usize = 32 << 20;
const ADVICE: &str = "Restore it from a backup, or remove it to start a ledger that knows no key";

/// Puts a database on a file. Tests put a failing disk in between.
pub type Mount = Box<dyn Fn(&Builder, File) -> Result<Database, DatabaseError> + Send>;

/// Makes the file if there is none, and verifies all of it.
pub fn open(folder: &Folder, mount: &Mount) -> anyhow::Result<Database> {
    let path = folder.database_path();
    if !path.try_exists()? {
        folder.replace_database(&builder(), tables::create)?;
    }
    ensure!(path.metadata()?.len() > 0, "{path:?} is empty, so its ledger is lost. {ADVICE}");

    let database = match reopen(folder, mount) {
        Err(error) if is_damage(&error) => {
            match catch_panic(|| salvage(folder, &builder())) {
                Ok(()) => tracing::error!(
                    ?path,
                    "the file was damaged, and has been rebuilt; \
                     any value that was hit gives UNREADABLE_RECORD"
                ),
                Err(failure) if !is_damage(&failure) && matches!(failure, redb::Error::Io(_)) => {
                    bail!("{path:?} is damaged ({error}), and cannot be rebuilt: {failure}")
                }
                Err(_) => bail!("{path:?} is damaged ({error}). {ADVICE}"),
            }
            reopen(folder, mount)
        }
        opened => opened,
    };
    let database = database.with_context(|| format!("cannot use {path:?}"))?;

    match tables::format(&database.begin_read()?)? {
        Some(format) => ensure!(
            format <= FORMAT,
            "it has format {format}, from a newer Semel; this one reads up to format {FORMAT}"
        ),
        None => bail!("{path:?} holds no ledger. {ADVICE}"),
    }
    Ok(database)
}

pub fn reopen(folder: &Folder, mount: &Mount) -> Result<Database, redb::Error> {
    let file = folder.database()?;
    // redb would make a new database in an empty file.
    if file.metadata()?.len() == 0 {
        return Err(redb::Error::Corrupted("the file is empty".into()));
    }
    catch_panic(|| Ok(mount(builder().set_check_integrity_on_open(true), file)?))
}

fn builder() -> Builder {
    let mut builder = Builder::new();
    builder.set_cache_size(CACHE_BYTES);
    builder
}

fn is_damage(error: &redb::Error) -> bool {
    match error {
        redb::Error::Io(io) => {
            matches!(io.kind(), ErrorKind::InvalidData | ErrorKind::UnexpectedEof)
        }
        other => matches!(other, redb::Error::Corrupted(_)),
    }
}
