//! A home for a server that refuses to run as root, and that may be kept in a static.

use std::ffi::OsStr;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

const NOBODY: u32 = 65534;
/// Waits for the end of its input, which comes however the test process ends. Then it stops the
/// server if that has left its id behind, and removes the folder.
const JANITOR: &str = r#"
    trap '' INT TERM HUP
    read -r _
    if read -r pid <"$1/$2"; then
        kill -QUIT "$pid"; kill -CONT "$pid" $(pgrep -P "$pid"); sleep 1
    fi
    rm -rf "$1"
"#;

pub struct ServerFolder {
    path: PathBuf,
    janitor: Child,
}

impl ServerFolder {
    /// `pid_file` is where, within the folder, the server keeps its process id while it runs.
    pub fn new(prefix: &str, pid_file: &str) -> Self {
        let path = tempfile::Builder::new().prefix(prefix).tempdir().unwrap().keep();
        chown(&path, ordinary_user(), ordinary_user()).unwrap();
        let mut janitor = Command::new("sh");
        janitor.args(["-c", JANITOR, "janitor"]).arg(&path).arg(pid_file);
        let janitor = janitor.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Self { janitor: janitor.spawn().unwrap(), path }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for ServerFolder {
    fn drop(&mut self) {
        // Waiting closes the janitor's input first.
        let _ = self.janitor.wait();
    }
}

/// The user and group that servers run as, where the tests run as root.
pub fn ordinary_user() -> Option<u32> {
    rustix::process::geteuid().is_root().then_some(NOBODY)
}

pub fn unprivileged(program: impl AsRef<OsStr>, folder: &Path) -> Command {
    let mut command = Command::new(program);
    if let Some(user) = ordinary_user() {
        command.uid(user).gid(user);
    }
    command.current_dir(folder).env("HOME", folder).stdin(Stdio::null());
    command
}
