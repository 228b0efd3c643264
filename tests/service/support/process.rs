//! Runs the `semel` binary: the one built with the tests, or `SEMEL_TEST_BINARY`.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs,
    process::{Child, Command, ExitStatus, Stdio},
    sync::LazyLock,
    thread,
};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::eventually;

/// The library to preload. `faketime` itself would stay as the parent, and signals would miss the
/// process.
static LIBFAKETIME: LazyLock<String> = LazyLock::new(|| {
    let mut faketime = Command::new("faketime");
    faketime.args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]).stderr(Stdio::inherit());
    // A killed process leaves the library's semaphore, and `faketime` fails if it gets the same id.
    let answer = (0..100)
        .map(|_| faketime.output().expect("faketime is installed (`apt-get install faketime`)"))
        .find(|answer| answer.status.success())
        .expect("faketime runs");
    str::from_utf8(&answer.stdout).unwrap().trim().into()
});

pub fn tested_program() -> OsString {
    env::var_os("SEMEL_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_semel").into())
}

/// A command line of `semel`, which can be started any number of times.
#[derive(Clone, Debug)]
pub struct Launch {
    program: OsString,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    shell_script: Option<String>,
}

impl Launch {
    pub fn new(subcommand: &str) -> Self {
        let program = tested_program();
        Self { program, args: vec![subcommand.into()], env: Vec::new(), shell_script: None }
    }

    /// Runs another version of Semel.
    pub fn program(self, program: OsString) -> Self {
        Self { program, ..self }
    }

    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.args.push(arg.as_ref().into());
        self
    }

    pub fn flag(self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.arg(name).arg(value)
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.into(), value.as_ref().into()));
        self
    }

    /// Sets the time of day, in libfaketime's words: `+1d`, or `@2026-01-01 12:00:00` in UTC.
    pub fn clock(self, time: &str) -> Self {
        self.env("LD_PRELOAD", &*LIBFAKETIME)
            .env("FAKETIME", time)
            .env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
            .env("TZ", "UTC")
    }

    /// Has the process inherit what a shell script sets, such as limits.
    pub fn after_shell(self, script: &str) -> Self {
        Self { shell_script: Some(format!(r#"{script}; exec "$0" "$@""#)), ..self }
    }

    /// Starts the process, without the settings of whoever runs the tests.
    pub fn spawn(&self) -> Process {
        let mut command = Command::new(&self.program);
        if let Some(script) = &self.shell_script {
            command = Command::new("sh");
            command.args(["-c", script]).arg(&self.program);
        }
        for (name, _) in env::vars_os() {
            let text = name.to_string_lossy();
            if text.starts_with("SEMEL_") || text.starts_with("OTEL_") || text == "RUST_LOG" {
                command.env_remove(name);
            }
        }
        let stdout = NamedTempFile::new().unwrap();
        let stderr = NamedTempFile::new().unwrap();
        let child = command
            .args(&self.args)
            .envs(self.env.iter().cloned())
            .stdin(Stdio::null())
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap())
            .spawn()
            .expect("semel starts");
        Process { launch: self.clone(), child, stdout, stderr }
    }
}

/// A `semel` process. Dropping it kills it, and shows its output if the test is failing.
pub struct Process {
    launch: Launch,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        read(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        read(&self.stderr)
    }

    /// Both streams so far.
    pub fn output(&self) -> String {
        self.stdout() + &self.stderr()
    }

    /// Waits until either stream holds `text`.
    pub async fn prints(&self, text: &str) {
        eventually(&format!("semel prints {text:?}"), async || self.output().contains(text)).await;
    }

    pub fn signal(&self, signal: Signal) {
        let pid = Pid::from_raw(self.pid().try_into().unwrap()).unwrap();
        kill_process(pid, signal).expect("the process is running");
    }

    /// Sends SIGKILL, and returns once the process is gone.
    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits for the process to end by itself.
    pub async fn exit(&mut self) -> ExitStatus {
        eventually("semel exits", async || self.has_exited()).await;
        self.child.wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let output = self.output();
            let lines: Vec<_> = output.lines().collect();
            let last_lines = lines[lines.len().saturating_sub(100)..].join("\n");
            eprintln!("---- semel {:?}\n{last_lines}", self.launch.args);
        }
    }
}

fn read(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()
}
