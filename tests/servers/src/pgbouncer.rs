//! PgBouncer in front of a server, pooling by transaction.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;
use std::process::Child;
use std::thread::sleep;
use std::time::Duration;

use crate::folder::{ServerFolder, unprivileged};
use crate::ports::free_port;
use crate::postgres::{Postgres, url_of};

/// Where Debian has it, which is not on an ordinary user's path.
const DEBIAN_PROGRAM: &str = "/usr/sbin/pgbouncer";

pub struct PgBouncer {
    port: u16,
    process: Child,
    folder: ServerFolder,
}

impl PgBouncer {
    pub fn start(server: &Postgres) -> Self {
        let (port, folder) = (free_port(), ServerFolder::new("semel-pgbouncer-", "pid"));
        // Taking the server's connections in turn shows up any reliance on a session.
        let settings = format!(
            "[databases]
semel = host=127.0.0.1 port={} user=semel
[pgbouncer]
pool_mode = transaction
server_round_robin = 1
max_client_conn = 500
auth_type = any
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
pidfile = pid
",
            server.port()
        );
        fs::write(folder.path().join("pgbouncer.ini"), settings).unwrap();
        let program = if Path::new(DEBIAN_PROGRAM).exists() { DEBIAN_PROGRAM } else { "pgbouncer" };
        let log = File::create(folder.path().join("log")).unwrap();
        let mut command = unprivileged(program, folder.path());
        command.arg("pgbouncer.ini").stdout(log.try_clone().unwrap()).stderr(log);
        let process = command.spawn().expect(
            "cannot run pgbouncer. Install it: `apt-get install pgbouncer` or `brew install pgbouncer`",
        );
        let mut pooler = Self { port, process, folder };
        while TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_err() {
            let log = fs::read_to_string(pooler.folder.path().join("log")).unwrap();
            assert!(pooler.process.try_wait().unwrap().is_none(), "PgBouncer has exited:\n{log}");
            sleep(Duration::from_millis(20));
        }
        pooler
    }

    pub fn url(&self) -> String {
        url_of(&[self.port])
    }
}

impl Drop for PgBouncer {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        let _ = fs::remove_file(self.folder.path().join("pid"));
    }
}
