//! Real etcd processes on free loopback ports, removed on drop.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use tempfile::TempDir;

pub use crate::ports::free_port;

const PATIENCE: Duration = Duration::from_secs(60);

/// A cluster. Members are numbered from 0, in the order of [`Etcd::urls`].
pub struct Etcd {
    members: Vec<Member>,
    extra_flags: Vec<String>,
    dir: TempDir,
}

struct Member {
    client_url: String,
    peer_url: String,
    /// Where the other members look for `peer_url`.
    advertised_url: String,
    /// Plain HTTP even where clients use TLS.
    metrics_port: u16,
    process: Mutex<Process>,
}

#[derive(Default)]
struct Process {
    child: Option<Child>,
    frozen: bool,
}

impl Etcd {
    /// Starts one member, and waits until it serves.
    pub fn start() -> Self {
        Self::start_with(1, &[])
    }

    /// Starts a cluster, and waits until every member serves. With `--cert-file` among the flags
    /// the URLs are `https`.
    pub fn start_with(members: usize, extra_flags: &[&str]) -> Self {
        let etcd = Self::stopped(members, extra_flags);
        etcd.restart_all();
        etcd
    }

    /// A cluster that has its URLs but does not run until each member gets [`Etcd::restart`].
    pub fn stopped(members: usize, extra_flags: &[&str]) -> Self {
        let tls = extra_flags.iter().any(|flag| flag.starts_with("--cert-file"));
        let scheme = if tls { "https" } else { "http" };
        let member = |_| {
            let peer_url = format!("http://127.0.0.1:{}", free_port());
            Member {
                client_url: format!("{scheme}://127.0.0.1:{}", free_port()),
                advertised_url: peer_url.clone(),
                peer_url,
                metrics_port: free_port(),
                process: Mutex::default(),
            }
        };
        Self {
            members: (0..members).map(member).collect(),
            extra_flags: extra_flags.iter().map(|flag| flag.to_string()).collect(),
            dir: tempfile::Builder::new().prefix("semel-etcd-").tempdir().unwrap(),
        }
    }

    /// Has the others reach this member through a proxy, which is given its own peer URL. Call it
    /// before any member has run.
    pub fn put_behind(&mut self, member: usize, proxy: impl FnOnce(&str) -> String) {
        self.members[member].advertised_url = proxy(&self.members[member].peer_url);
    }

    pub fn urls(&self) -> Vec<String> {
        self.members.iter().map(|member| member.client_url.clone()).collect()
    }

    /// Sends SIGKILL. The member's data stays.
    pub fn kill(&self, member: usize) {
        if let Some(mut child) = std::mem::take(&mut *self.process(member)).child {
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    /// Starts the member on its old data and ports, killing it first if it runs. Where that makes
    /// a quorum, waits until the member knows a leader.
    pub fn restart(&self, member: usize) {
        self.kill(member);
        self.spawn(member);
        if self.running().count() > self.members.len() / 2 {
            self.await_page(member, "/metrics", "\netcd_server_has_leader 1");
        }
    }

    /// Kills the members that run, starts them all, and waits until every one serves.
    pub fn restart_all(&self) {
        let members = || 0..self.members.len();
        members().for_each(|member| self.kill(member));
        members().for_each(|member| self.spawn(member));
        members().for_each(|member| self.await_page(member, "/health", r#""health":"true""#));
    }

    /// Sends SIGSTOP: connections stay open, and nothing answers.
    pub fn freeze(&self, member: usize) {
        self.signal(member, Signal::STOP);
    }

    pub fn thaw(&self, member: usize) {
        self.signal(member, Signal::CONT);
    }

    /// Waits until exactly one running member says that it leads.
    pub fn leader(&self) -> usize {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let leaders: Vec<_> = self.running().filter(|member| self.leads(*member)).collect();
            if let [leader] = leaders[..] {
                return leader;
            }
            assert!(Instant::now() < deadline, "etcd elected no leader");
            sleep(Duration::from_millis(50));
        }
    }

    /// Whether this member says that it leads.
    pub fn leads(&self, member: usize) -> bool {
        self.page(member, "/metrics").contains("\netcd_server_is_leader 1")
    }

    fn process(&self, member: usize) -> MutexGuard<'_, Process> {
        self.members[member].process.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn running(&self) -> impl Iterator<Item = usize> {
        (0..self.members.len()).filter(|member| {
            let process = self.process(*member);
            process.child.is_some() && !process.frozen
        })
    }

    fn signal(&self, member: usize, signal: Signal) {
        let mut process = self.process(member);
        let child = process.child.as_ref().expect("the member was killed");
        let pid = Pid::from_child(child);
        kill_process(pid, signal).unwrap();
        if signal == Signal::STOP && !process.frozen {
            // Its threads run on for a moment, long enough to answer a request.
            waitpid(Some(pid), WaitOptions::UNTRACED).unwrap();
        }
        process.frozen = signal == Signal::STOP;
    }

    fn log_path(&self, member: usize) -> PathBuf {
        self.dir.path().join(format!("m{member}.log"))
    }

    fn spawn(&self, member: usize) {
        let Member { client_url, peer_url, advertised_url, metrics_port, .. } =
            &self.members[member];
        let peers = self.members.iter().enumerate();
        let peers: Vec<_> =
            peers.map(|(n, peer)| format!("m{n}={}", peer.advertised_url)).collect();
        let log = File::options().create(true).append(true).open(self.log_path(member)).unwrap();
        let program = std::env::var_os("SEMEL_TEST_ETCD").unwrap_or_else(|| "etcd".into());
        let child = Command::new(&program)
            .args(["--name", &format!("m{member}"), "--data-dir"])
            .arg(self.dir.path().join(format!("m{member}")))
            .args(["--listen-client-urls", client_url, "--advertise-client-urls", client_url])
            .args(["--listen-peer-urls", peer_url, "--initial-advertise-peer-urls", advertised_url])
            .args(["--listen-metrics-urls", &format!("http://127.0.0.1:{metrics_port}")])
            .args(["--initial-cluster", &peers.join(",")])
            .args(&self.extra_flags)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(log)
            .spawn()
            .unwrap_or_else(|error| {
                panic!(
                    "cannot run {program:?}: {error}. Install etcd (`apt-get install etcd-server` \
                     or `brew install etcd`), or set SEMEL_TEST_ETCD to its path"
                )
            });
        self.process(member).child = Some(child);
    }

    /// What the member serves at this path, or nothing if it does not answer.
    fn page(&self, member: usize, path: &str) -> String {
        let mut page = String::new();
        let address = (Ipv4Addr::LOCALHOST, self.members[member].metrics_port);
        let _ = TcpStream::connect(address).and_then(|mut stream| {
            stream.set_read_timeout(Some(Duration::from_secs(5)))?;
            stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
            stream.read_to_string(&mut page)
        });
        page
    }

    fn await_page(&self, member: usize, path: &str, wanted: &str) {
        let deadline = Instant::now() + PATIENCE;
        while !self.page(member, path).contains(wanted) {
            let exit = self.process(member).child.as_mut().and_then(|c| c.try_wait().unwrap());
            if exit.is_some() || Instant::now() > deadline {
                let log = fs::read_to_string(self.log_path(member)).unwrap_or_default();
                panic!("etcd member {member} did not start (exit: {exit:?}):\n{log}");
            }
            sleep(Duration::from_millis(40));
        }
    }
}

impl Drop for Etcd {
    fn drop(&mut self) {
        (0..self.members.len()).for_each(|member| self.kill(member));
    }
}
