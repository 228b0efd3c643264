//! What these tests share: files, certificates, tokens, and reading what a replica reports.

use std::{fs, path::PathBuf, process::Command};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, SanType};
use semel::proto::{Reservation, ReserveRequest};
use serde_json::Value;
use tempfile::TempDir;
use tonic::{Request, transport::Channel};
use tonic_health::pb::{HealthCheckRequest, health_check_response, health_client::HealthClient};

use crate::support::{Cluster, Etcd, Launch, Replica, eventually};

pub const POLICY: &str = "[namespace.default]\n[namespace.other]\n";

/// One replica on the embedded store, with more flags.
pub async fn serve(policy: &str, flags: impl FnOnce(Launch) -> Launch) -> Cluster {
    let mut cluster = Cluster::without_replicas(None, policy);
    cluster.add(flags(cluster.serve())).await;
    cluster
}

/// Leaves a record whose work may or may not have happened.
pub async fn abandon(replica: &Replica, request: &ReserveRequest) -> Reservation {
    let reservation = replica.acquire(request).await;
    replica.release(&reservation.token, false).await.unwrap();
    reservation
}

pub struct Files(TempDir);

impl Files {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path("draft"), content).unwrap();
        fs::rename(self.path("draft"), self.path(name)).unwrap();
        self.path(name)
    }
}

/// What a command left behind.
#[derive(Debug)]
pub struct Run {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub async fn of(launch: Launch) -> Self {
        let mut process = launch.spawn();
        let code = process.exit().await.code().expect("no signal");
        Self { code, stdout: process.stdout(), stderr: process.stderr() }
    }

    #[track_caller]
    pub fn text(self) -> String {
        assert_eq!(self.code, 0, "{self:?}");
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.text()).unwrap()
    }

    #[track_caller]
    pub fn fails(self, code: i32, cause: &str) {
        assert!(self.code == code && self.stderr.contains(cause), "{self:?}");
    }
}

/// A command line, split at spaces.
pub fn semel(line: &str) -> Launch {
    let mut words = line.split(' ');
    let launch = Launch::new(words.next().unwrap());
    words.fold(launch, Launch::arg)
}

/// The same, aimed at a replica.
pub fn operator(replica: &Replica, line: &str) -> Launch {
    semel(line).flag("--ledger", format!("http://{}", replica.address))
}

/// `serve` on ports that the system picks.
pub fn on_any_port(launch: Launch) -> Launch {
    launch.flag("--listen", "127.0.0.1:0").flag("--ops-listen", "127.0.0.1:0")
}

/// What `semel token` made.
pub struct Client {
    pub token: String,
    pub entry: String,
}

impl Client {
    pub async fn new(arguments: &str) -> Self {
        let made = Run::of(semel(&format!("token {arguments} --json"))).await.json();
        let [token, entry] = ["token", "entry"].map(|field| made[field].as_str().unwrap().into());
        Self { token, entry }
    }

    pub fn sends<T>(&self, message: T) -> Request<T> {
        let mut request = Request::new(message);
        let header = format!("Bearer {}", self.token).parse().unwrap();
        request.metadata_mut().insert("authorization", header);
        request
    }
}

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// In PEM.
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

impl Authority {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// Each name is an address, a DNS name or a URI.
    pub fn issue(&self, common_name: &str, names: &[&str]) -> Identity {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, common_name);
        params.subject_alt_names.extend(names.iter().map(|&name| match name.parse() {
            Ok(address) => SanType::IpAddress(address),
            Err(_) if name.contains("://") => SanType::URI(name.try_into().unwrap()),
            Err(_) => SanType::DnsName(name.try_into().unwrap()),
        }));
        let key = KeyPair::generate().unwrap();
        let certificate = params.signed_by(&key, &self.0).unwrap().pem();
        Identity { certificate, key: key.serialize_pem() }
    }
}

pub async fn is_serving(channel: Channel) -> Result<bool, tonic::Status> {
    let reply = HealthClient::new(channel).check(HealthCheckRequest::default()).await?;
    Ok(reply.get_ref().status() == health_check_response::ServingStatus::Serving)
}

/// The sum of a metric's series that have all these labels, each written as `name="value"`.
pub async fn metric(replica: &Replica, name: &str, labels: &[&str]) -> Option<f64> {
    let (_, page) = replica.ops_get("/metrics").await.unwrap();
    page.lines()
        .filter(|line| line.split(['{', ' ']).next() == Some(name))
        .filter(|line| labels.iter().all(|label| line.contains(label)))
        .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
        .reduce(|sum, value| sum + value)
}

/// Waits until so many changes to a file have been `applied` or `rejected`.
pub async fn reloads(replica: &Replica, file: &str, result: &str, count: u32) {
    let labels = [&*format!("file={file:?}"), &*format!("result={result:?}")].map(String::from);
    eventually(&format!("{file} is {result} {count} times"), async || {
        let seen = metric(replica, "semel_reloads_total", &[&labels[0], &labels[1]]).await;
        seen == Some(count.into())
    })
    .await;
}

/// Every line of the log, which must be JSON.
pub fn log(replica: &Replica) -> Vec<Value> {
    let parse = |line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"));
    replica.process.stderr().lines().map(parse).collect()
}

pub fn etcdctl(etcd: &Etcd, arguments: &[&str]) -> Vec<u8> {
    let output = Command::new("etcdctl")
        .args(["--command-timeout=60s", "--dial-timeout=60s", "--endpoints", &etcd.urls()[0]])
        .args(arguments)
        .output()
        .expect("etcdctl is installed (`apt-get install etcd-client` or `brew install etcd`)");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

pub fn contains(bytes: &[u8], text: &str) -> bool {
    memchr::memmem::find(bytes, text.as_bytes()).is_some()
}
