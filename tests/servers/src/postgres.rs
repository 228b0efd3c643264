//! Real PostgreSQL servers on free loopback ports, which end with the test process.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::folder::{ServerFolder, ordinary_user, unprivileged};
use crate::pgbouncer::PgBouncer;
use crate::ports::free_port;

const PATIENCE: Duration = Duration::from_secs(60);
/// In every URL, so that tests can look for it in logs. Only the user `guarded` is asked for it.
pub const PASSWORD: &str = "open-sesame";
const ACCESS: &str = "local all all trust
host replication all 127.0.0.1/32 trust
hostssl all certified 127.0.0.1/32 cert
host all guarded 127.0.0.1/32 scram-sha-256
host all all 127.0.0.1/32 trust
";

/// The folder of PostgreSQL's programs.
static PROGRAMS: LazyLock<PathBuf> = LazyLock::new(|| {
    std::env::var_os("SEMEL_TEST_POSTGRES").map(PathBuf::from).unwrap_or_else(|| {
        let output = Command::new("pg_config").arg("--bindir").output().expect(
            "cannot run pg_config. Install PostgreSQL (`apt-get install postgresql` or `brew \
             install postgresql`), or set SEMEL_TEST_POSTGRES to the folder of its programs",
        );
        String::from_utf8(output.stdout).unwrap().trim().into()
    })
});

/// A server with a database `semel`, whose owner `semel` is no superuser.
pub struct Postgres {
    port: u16,
    process: Mutex<Option<Child>>,
    folder: ServerFolder,
}

/// The place of one ledger.
#[derive(Clone)]
pub struct Schema {
    pub server: Arc<Postgres>,
    pub url: String,
    pub name: String,
}

impl Schema {
    /// A schema that does not exist yet, on a server that all this process's tests share. With
    /// `SEMEL_TEST_PGBOUNCER` set, its URL leads through PgBouncer.
    pub fn shared() -> Self {
        static SERVER: LazyLock<Arc<Postgres>> =
            LazyLock::new(|| Postgres::start_with(&["fsync = off", "max_connections = 400"]));
        static POOLER: LazyLock<Option<PgBouncer>> = LazyLock::new(|| {
            std::env::var_os("SEMEL_TEST_PGBOUNCER").map(|_| PgBouncer::start(&SERVER))
        });
        let url = POOLER.as_ref().map_or_else(|| SERVER.url(), PgBouncer::url);
        Self { url, ..Self::on(&SERVER) }
    }

    /// Like [`Self::shared`], always through PgBouncer's transaction pooling.
    pub fn pooled() -> Self {
        static POOLER: LazyLock<PgBouncer> =
            LazyLock::new(|| PgBouncer::start(&Schema::shared().server));
        Self { url: POOLER.url(), ..Self::shared() }
    }

    pub fn on(server: &Arc<Postgres>) -> Self {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let name = format!("ledger_{}", MADE.fetch_add(1, Ordering::Relaxed));
        Self { server: server.clone(), url: server.url(), name }
    }

    /// Like [`Postgres::sql`], with this schema as the search path.
    pub fn sql(&self, script: &str) -> String {
        self.server.sql(&format!("set search_path = \"{}\"; {script}", self.name))
    }
}

impl Postgres {
    pub fn start() -> Arc<Self> {
        Self::start_with(&[])
    }

    /// Starts a server with these lines in its `postgresql.conf`, and waits until it serves.
    pub fn start_with(settings: &[&str]) -> Arc<Self> {
        let server = Self::without_data();
        let options = ["--no-sync", "--username=postgres", "--locale=C", "--encoding=UTF8"];
        run(server.program("initdb").args(options).arg(server.data()), "");
        fs::write(server.data().join("pg_hba.conf"), ACCESS).unwrap();
        server.configure(&["listen_addresses = '127.0.0.1'", "dynamic_shared_memory_type = mmap"]);
        server.configure(settings);
        server.restart();
        let setup = "set synchronous_commit = local;
            create role semel login; create database semel owner semel;";
        run(&mut server.psql("postgres"), setup);
        Arc::new(server)
    }

    /// Starts a standby of this server, and waits until it streams. It is synchronous if
    /// `synchronous_standby_names` is `*`.
    pub fn start_standby(&self) -> Arc<Self> {
        let standby = Self::without_data();
        standby.follow(self, self.port);
        Arc::new(standby)
    }

    /// Replaces this server by a new standby of `primary`, which it reaches at a port that may be
    /// a proxy's.
    pub fn follow(&self, primary: &Self, port: u16) {
        self.kill();
        let _ = fs::remove_dir_all(self.data());
        let mut backup = self.program("pg_basebackup");
        backup.args(["--host=127.0.0.1", "--username=postgres", "--port", &port.to_string()]);
        backup.args(["--no-sync", "--checkpoint=fast", "--write-recovery-conf", "--pgdata"]);
        run(backup.arg(self.data()), "");
        self.configure(&[&format!("cluster_name = 'standby_{}'", self.port)]);
        self.restart();
        primary.await_sql(&format!(
            "select true from pg_stat_replication
              where application_name = 'standby_{}' and state = 'streaming' limit 1",
            self.port
        ));
    }

    pub fn promote(&self) {
        assert_eq!(self.sql("select pg_promote()"), "t");
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self) -> String {
        url_of(&[self.port])
    }

    /// The folder of its Unix socket.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Runs SQL as a superuser, and returns its rows as `psql --no-align` prints them.
    pub fn sql(&self, script: &str) -> String {
        run(&mut self.psql("semel"), script)
    }

    /// Waits until a query gives `true`.
    pub fn await_sql(&self, query: &str) {
        let deadline = Instant::now() + PATIENCE;
        while self.sql(query) != "t" {
            assert!(Instant::now() < deadline, "never true: {query}");
            sleep(Duration::from_millis(50));
        }
    }

    /// What `pg_dump` prints for this schema.
    pub fn dump(&self, schema: &str) -> String {
        let mut dump = self.client("pg_dump", "semel");
        run(dump.args(["--inserts", "--schema", schema]), "")
    }

    /// Adds lines to `postgresql.conf`, for the next start.
    pub fn configure(&self, settings: &[&str]) {
        let path = self.data().join("postgresql.conf");
        let mut file = File::options().append(true).open(path).unwrap();
        settings.iter().for_each(|line| writeln!(file, "{line}").unwrap());
    }

    /// Puts a file that only the server may read in its data folder.
    pub fn install(&self, name: &str, contents: &str) {
        let path = self.data().join(name);
        fs::write(&path, contents).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        chown(path, ordinary_user(), ordinary_user()).unwrap();
    }

    /// Sends SIGKILL to every process that serves or writes. The data stays.
    pub fn kill(&self) {
        let Some(mut postmaster) = self.process().take() else { return };
        signal_all(&postmaster, Signal::KILL);
        // The postmaster is spared only to free the shared memory. It writes nothing as it quits.
        for signal in [Signal::QUIT, Signal::CONT] {
            let _ = kill_process(Pid::from_child(&postmaster), signal);
        }
        let _ = postmaster.wait();
    }

    /// Starts the server on its old data and port, killing it first if it runs.
    pub fn restart(&self) {
        self.kill();
        let log_path = self.folder().join("log");
        let log = File::options().create(true).append(true).open(&log_path).unwrap();
        let mut command = self.program("postgres");
        command.arg("-D").arg(self.data()).arg("-k").arg(self.folder());
        command.args(["-p", &self.port.to_string()]);
        let mut process = self.process();
        let postmaster = process.insert(command.stdout(Stdio::null()).stderr(log).spawn().unwrap());

        let deadline = Instant::now() + PATIENCE;
        while !self.client("pg_isready", "postgres").output().unwrap().status.success() {
            if postmaster.try_wait().unwrap().is_some() || Instant::now() > deadline {
                panic!("PostgreSQL did not start:\n{}", fs::read_to_string(log_path).unwrap());
            }
            sleep(Duration::from_millis(40));
        }
    }

    /// Sends SIGSTOP to every process: connections stay open, and nothing answers.
    pub fn freeze(&self) {
        signal_all(self.process().as_ref().expect("the server runs"), Signal::STOP);
    }

    pub fn thaw(&self) {
        let process = self.process();
        let postmaster = process.as_ref().expect("the server runs");
        signal_all(postmaster, Signal::CONT);
        kill_process(Pid::from_child(postmaster), Signal::CONT).unwrap();
    }

    /// A server that has its port, and waits for [`Self::follow`].
    pub fn without_data() -> Self {
        let folder = ServerFolder::new("semel-postgres-", "data/postmaster.pid");
        Self { port: free_port(), process: Mutex::default(), folder }
    }

    fn data(&self) -> PathBuf {
        self.folder().join("data")
    }

    fn process(&self) -> MutexGuard<'_, Option<Child>> {
        self.process.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn program(&self, name: &str) -> Command {
        unprivileged(PROGRAMS.join(name), self.folder())
    }

    fn client(&self, name: &str, database: &str) -> Command {
        let mut command = self.program(name);
        command.args(["--username=postgres", "--port", &self.port.to_string(), "--host"]);
        command.arg(self.folder()).args(["--dbname", database]);
        command
    }

    fn psql(&self, database: &str) -> Command {
        let mut psql = self.client("psql", database);
        psql.args(["--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "-vON_ERROR_STOP=1"]);
        psql
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The URL of the database `semel` on these loopback ports.
pub fn url_of(ports: &[u16]) -> String {
    let hosts: Vec<_> = ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
    format!("postgres://semel:{PASSWORD}@{}/semel", hosts.join(","))
}

/// Stops the postmaster, so that it starts no more processes, and signals those that it has.
fn signal_all(postmaster: &Child, signal: Signal) {
    let _ = kill_process(Pid::from_child(postmaster), Signal::STOP);
    let children = Command::new("pgrep").args(["-P", &postmaster.id().to_string()]).output();
    for pid in String::from_utf8(children.expect("pgrep runs").stdout).unwrap().lines() {
        let _ = kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap(), signal);
    }
}

fn run(command: &mut Command, input: &str) -> String {
    let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = child.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
}
